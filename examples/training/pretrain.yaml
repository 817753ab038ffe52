# Two whole nodes in one rack, for two hours.
apiVersion: batch/v1
kind: Job
metadata: {name: pretrain, namespace: vision}
spec:
  completionMode: Indexed
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations: {berth.dev/topology-required: example.com/rack, berth.dev/runtime: 2h}
    spec:
      schedulerName: berth-pack
      nodeSelector: {berth.dev/pool: gpu}
      restartPolicy: Never
      terminationGracePeriodSeconds: 0
      containers:
        - name: main
          image: busybox
          command: [sleep, "7000"]
          resources: {limits: {nvidia.com/gpu: 8}}
