# Generated from charts/berth by hack/manifests.
# The leader keeps a copy of its config here, for a replica that starts while the real one is invalid.
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: "berth-system"
  name: berth-last-good
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.1.0"
