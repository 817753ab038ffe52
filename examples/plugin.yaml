# A config for the binary that plugin.rs builds.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: house
    plugins:
      multiPoint:
        enabled:
          - {name: HouseRules, weight: 10}
    pluginConfig:
      - name: HouseRules
        args:
          maxPerNode: 3
          favouriteZone: zone-b
          after: [[api, web]]
