# The jobs in the order of their arrival. The first takes one node for two hours.
apiVersion: batch/v1
kind: Job
metadata: {name: first}
spec:
  completionMode: Indexed
  parallelism: 1
  completions: 1
  template:
    metadata:
      annotations: {berth.dev/runtime: 2h}
    spec:
      schedulerName: berth-pack
      restartPolicy: Never
      containers:
        - name: main
          image: train
          resources: {limits: {nvidia.com/gpu: 8}}
---
# It needs both nodes.
apiVersion: batch/v1
kind: Job
metadata: {name: large}
spec:
  completionMode: Indexed
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: large}
      annotations: {berth.dev/min-members: "2", berth.dev/runtime: 8h}
    spec:
      schedulerName: berth-pack
      restartPolicy: Never
      containers:
        - name: main
          image: train
          resources: {limits: {nvidia.com/gpu: 8}}
---
# It would still run when the large job is to start.
apiVersion: batch/v1
kind: Job
metadata: {name: long}
spec:
  completionMode: Indexed
  parallelism: 1
  completions: 1
  template:
    metadata:
      annotations: {berth.dev/runtime: 3h}
    spec:
      schedulerName: berth-pack
      restartPolicy: Never
      containers:
        - name: main
          image: train
          resources: {limits: {nvidia.com/gpu: 8}}
---
# It ends before the large job is to start.
apiVersion: batch/v1
kind: Job
metadata: {name: short}
spec:
  completionMode: Indexed
  parallelism: 1
  completions: 1
  template:
    metadata:
      annotations: {berth.dev/runtime: 30m}
    spec:
      schedulerName: berth-pack
      restartPolicy: Never
      containers:
        - name: main
          image: train
          resources: {limits: {nvidia.com/gpu: 8}}
