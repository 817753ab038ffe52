# Pods that fit nowhere wait ahead of the backlog, while a node and a running pod come and go ten times a second.
nodes: 5000
running: {count: 10000}
unschedulable: {count: 1000, cpu: "64"}
backlog: {count: 5000}
churnPerSecond: 10
