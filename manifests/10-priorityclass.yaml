# Generated from charts/berth by hack/manifests.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: berth
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.1.0"
description: Keeps the berth scheduler from being preempted.
value: 1000000000
# Otherwise a rollout of berth on a full cluster would evict workloads.
preemptionPolicy: Never
