# Two whole nodes in one rack.
apiVersion: batch/v1
kind: Job
metadata: {name: small}
spec:
  completionMode: Indexed
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: small}
      annotations: {berth.dev/min-members: "2", berth.dev/topology-required: example.com/rack}
    spec:
      schedulerName: berth-pack
      restartPolicy: Never
      containers:
        - name: main
          image: train
          resources: {limits: {nvidia.com/gpu: 8}}
