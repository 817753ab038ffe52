# basic, but each pod that is already there has 20 kB of env, and as many again have finished.
nodes: 5000
running: {count: 10000, envKilobytes: 20}
finished: {count: 10000, envKilobytes: 20}
backlog: {count: 5000}
relist: true
