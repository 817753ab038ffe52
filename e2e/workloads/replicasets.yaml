# Each application is a ReplicaSet, so the default spreading applies.
nodes: 5000
running: {count: 10000}
backlog: {count: 5000, replicaSets: true}
