# Stand-ins for a second rack. A real cluster has nodes of its own.
apiVersion: v1
kind: Node
metadata: {name: gpu-3}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-4}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
