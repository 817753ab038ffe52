# basic, with a formula that reads a label, the pod's requests, and a load that changes with each placement.
nodes: 5000
formula: 5*pref - load - double(node.labels.price) * pod.requests.cpu / 10
running: {count: 10000}
backlog: {count: 5000}
