# Four workers that are of use only together.
apiVersion: batch/v1
kind: Job
metadata: {name: training, namespace: speech}
spec:
  parallelism: 4
  # An eviction is no failure of the job's.
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: training}
      annotations: {berth.dev/min-members: "4"}
    spec:
      schedulerName: berth-pack
      nodeSelector: {berth.dev/pool: gpu}
      restartPolicy: Never
      terminationGracePeriodSeconds: 0
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources: {limits: {nvidia.com/gpu: 2}}
