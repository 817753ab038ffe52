# Generated from charts/berth by hack/manifests.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  namespace: "berth-system"
  name: berth
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  # A replica that is not ready must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
