# The worst case for caches: no two pods have the same requests, labels, tolerations or node affinity.
nodes: 5000
running: {count: 10000}
backlog:
  count: 5000
  unique: true
  spec:
    tolerations:
      - {key: $app, operator: Exists}
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
            - matchExpressions:
                - {key: kubernetes.io/hostname, operator: NotIn, values: [$app]}
