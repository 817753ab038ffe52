apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: berth-spread
  - schedulerName: berth-pack
    plugins:
      score:
        disabled:
          - name: NodeResourcesFit
          - name: NodeResourcesBalancedAllocation
        enabled:
          - name: TightPack
            weight: 2
    pluginConfig:
      - name: PodTopologySpread
        args:
          defaultingType: List
