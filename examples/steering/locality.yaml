apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: berth-local
    plugins:
      score:
        enabled: [{name: ExternalScore, weight: 5}]
    pluginConfig:
      - name: ExternalScore
        args:
          command: [examples/steering/locality.sh, examples/steering/locality.txt]
