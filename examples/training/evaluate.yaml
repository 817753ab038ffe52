# One node, for half an hour.
apiVersion: batch/v1
kind: Job
metadata: {name: evaluate, namespace: vision}
spec:
  completionMode: Indexed
  parallelism: 1
  completions: 1
  template:
    metadata:
      annotations: {berth.dev/runtime: 30m}
    spec:
      schedulerName: berth-pack
      nodeSelector: {berth.dev/pool: gpu}
      restartPolicy: Never
      terminationGracePeriodSeconds: 0
      containers:
        - name: main
          image: busybox
          command: [sleep, "1700"]
          resources: {limits: {nvidia.com/gpu: 8}}
