apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: berth-spot
    plugins:
      score:
        enabled: [{name: NodeFormula, weight: 10}]
    pluginConfig:
      - name: NodeFormula
        args:
          expression: 'node.labels[?"karpenter.sh/capacity-type"].orValue("") == "spot" ? 1 : 0'
