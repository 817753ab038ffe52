# Sixteen runs that need nothing of one another.
apiVersion: batch/v1
kind: Job
metadata: {name: sweep, namespace: vision}
spec:
  parallelism: 16
  # An eviction is no failure of the job's.
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    spec:
      schedulerName: berth-pack
      restartPolicy: Never
      terminationGracePeriodSeconds: 0
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources: {limits: {nvidia.com/gpu: 1}}
