apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: berth-cheap
    plugins:
      score:
        enabled: [{name: NodeAuction, weight: 10}]
    pluginConfig:
      - name: NodeAuction
        args:
          expression: double(node.labels["example.com/price"]) * (1 + load / node.allocatable.cpu)
          rackLabel: berth.dev/rack
