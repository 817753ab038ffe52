# Two pods that start together, and are too large to share a node.
apiVersion: batch/v1
kind: Job
metadata: {name: solver}
spec:
  parallelism: 2
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: solver}
      annotations: {berth.dev/min-members: "2"}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: solver
          resources: {requests: {cpu: "6", memory: 24Gi}}
