# Four whole nodes in one rack, which is more than any rack has.
apiVersion: batch/v1
kind: Job
metadata: {name: large}
spec:
  completionMode: Indexed
  parallelism: 4
  completions: 4
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: large}
      annotations: {berth.dev/min-members: "4", berth.dev/topology-required: example.com/rack}
    spec:
      schedulerName: berth-pack
      restartPolicy: Never
      containers:
        - name: main
          image: train
          resources: {limits: {nvidia.com/gpu: 8}}
