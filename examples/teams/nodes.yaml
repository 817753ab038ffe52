# Stand-ins for a simulation. A real cluster has nodes of its own.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  labels: {berth.dev/pool: gpu}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  labels: {berth.dev/pool: gpu}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
