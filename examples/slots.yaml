# A config for the binary that slots.rs builds.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: slots
    plugins:
      multiPoint:
        enabled:
          - {name: Slots}
    pluginConfig:
      - name: Slots
        args:
          perNode: 2
