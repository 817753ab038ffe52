# One pod of an application on a host.
nodes: 5000
running: {count: 10000}
backlog:
  count: 5000
  spec:
    affinity:
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector: {matchLabels: {app: $app}}
