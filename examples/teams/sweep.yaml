# Sixteen workers that need nothing of one another.
apiVersion: apps/v1
kind: Deployment
metadata: {name: sweep, namespace: vision}
spec:
  replicas: 16
  selector:
    matchLabels: {app: sweep}
  template:
    metadata:
      labels: {app: sweep}
    spec:
      schedulerName: berth-pack
      nodeSelector: {berth.dev/pool: gpu}
      terminationGracePeriodSeconds: 0
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources: {limits: {nvidia.com/gpu: 1}}
