# A stand-in for a node whose device plugin reports four GPUs, and a pod that asks for two.
apiVersion: v1
kind: Node
metadata: {name: classic}
status:
  capacity: {cpu: "32", memory: 256Gi, pods: "110", nvidia.com/gpu: "4"}
---
apiVersion: v1
kind: Pod
metadata: {name: batch}
spec:
  schedulerName: berth-pack
  containers:
    - name: main
      image: batch
      resources:
        limits: {cpu: "4", nvidia.com/gpu: "2"}
