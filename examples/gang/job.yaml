# Four pods of 4 GPUs that start together or not at all.
apiVersion: batch/v1
kind: Job
metadata: {name: training}
spec:
  completionMode: Indexed
  parallelism: 4
  completions: 4
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: training}
      annotations: {berth.dev/min-members: "4"}
    spec:
      schedulerName: berth-pack
      restartPolicy: Never
      containers:
        - name: main
          image: train
          resources: {limits: {nvidia.com/gpu: 4}}
