# Neither Deployment names a scheduler.
apiVersion: v1
kind: Namespace
metadata: {name: store}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: store}
spec:
  replicas: 12
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: main
          image: nginx
          resources: {requests: {cpu: 750m, memory: 1Gi}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web, namespace: store}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: web}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: sessions, namespace: store}
spec:
  selector:
    matchLabels: {app: sessions}
  template:
    metadata:
      labels: {app: sessions}
      annotations: {karpenter.sh/do-not-disrupt: "true"}
    spec:
      nodeSelector: {kubernetes.io/hostname: node-1}
      containers:
        - name: main
          image: redis
          resources: {requests: {cpu: 500m, memory: 1Gi}}
