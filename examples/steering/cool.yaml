apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: berth-cool
    plugins:
      score:
        enabled: [{name: NodeFormula, weight: 2}]
    pluginConfig:
      - name: NodeFormula
        args:
          expression: -load / node.allocatable.cpu
