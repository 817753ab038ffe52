# The pods of an application would rather share a host.
nodes: 5000
running: {count: 10000}
backlog:
  count: 5000
  spec:
    affinity:
      podAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 1
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {app: $app}}
