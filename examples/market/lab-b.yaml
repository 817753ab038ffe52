# What a tenant writes.
apiVersion: berth.dev/v1alpha1
kind: Bid
metadata: {name: gpus, namespace: lab-b}
spec: {queue: lab-b, rate: "0.01"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: train, namespace: lab-b}
spec:
  replicas: 8
  selector:
    matchLabels: {app: train}
  template:
    metadata:
      labels: {app: train}
    spec:
      schedulerName: berth-pack
      terminationGracePeriodSeconds: 0
      containers:
        - name: main
          image: train
          resources: {limits: {nvidia.com/gpu: 1}}
