# Requests only.
nodes: 5000
running: {count: 10000}
backlog: {count: 5000}
