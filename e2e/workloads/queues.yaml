# basic, in 1,000 queues three levels deep that all have guarantees and limits. The backlog is gangs of ten.
nodes: 5000
queues: 1000
running: {count: 10000}
backlog: {count: 5000, gangSize: 10}
