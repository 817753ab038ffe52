# 1,000 nodes of 8 GPUs, and a pod with a resource claim for each GPU.
nodes: 1000
devices: 8
running: {count: 0}
backlog: {count: 8000, cpu: 100m}
