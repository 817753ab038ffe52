# All four nodes, for eight hours.
apiVersion: batch/v1
kind: Job
metadata: {name: scale-up, namespace: vision}
spec:
  completionMode: Indexed
  parallelism: 4
  completions: 4
  template:
    metadata:
      annotations: {berth.dev/runtime: 8h}
    spec:
      schedulerName: berth-pack
      nodeSelector: {berth.dev/pool: gpu}
      restartPolicy: Never
      terminationGracePeriodSeconds: 0
      containers:
        - name: main
          image: busybox
          command: [sleep, "28000"]
          resources: {limits: {nvidia.com/gpu: 8}}
