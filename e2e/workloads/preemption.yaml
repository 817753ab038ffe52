# Every node is full, and each new pod has to evict one of a lower priority.
nodes: 5000
running: {count: 10000, cpu: "16"}
backlog: {count: 1000, cpu: "16", priority: 100}
