# A queue with a limit, and a pod that asks for more than that.
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: reports}
spec:
  namespaces: [reports]
  pools:
    default: {max: {cpu: 500m}}
---
apiVersion: v1
kind: Pod
metadata: {name: monthly, namespace: reports}
spec:
  schedulerName: berth-pack
  containers: [{name: main, image: busybox, resources: {requests: {cpu: 1}}}]
