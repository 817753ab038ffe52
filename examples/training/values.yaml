# Helm values: the built-in profiles. The packing one also finds gangs from the owners of pods, and knows the racks.
profiles:
  - schedulerName: berth-spread
  - schedulerName: berth-pack
    plugins:
      score:
        enabled: [{name: TightPack, weight: 2}]
        disabled: [{name: NodeResourcesFit}, {name: NodeResourcesBalancedAllocation}]
    pluginConfig:
      - name: PodTopologySpread
        args: {defaultingType: List}
      - name: Coscheduling
        args:
          inferGangs: true
          topologyLevels: [example.com/rack, kubernetes.io/hostname]
