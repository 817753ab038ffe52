# A large cluster whose pods have env, probes, volumes and annotations.
nodes: 5000
realistic: true
running: {count: 50000}
backlog: {count: 3000}
relist: true
