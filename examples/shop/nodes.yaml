# Twelve nodes in two pools and three zones, as `kubectl get nodes -o yaml` would give them, cut down.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-1
      labels: {kubernetes.io/hostname: node-1, topology.kubernetes.io/zone: zone-a, berth.dev/pool: general}
    status:
      allocatable: {cpu: 8, memory: 32Gi, pods: 110}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-2
      labels: {kubernetes.io/hostname: node-2, topology.kubernetes.io/zone: zone-b, berth.dev/pool: general}
    status:
      allocatable: {cpu: 8, memory: 32Gi, pods: 110}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-3
      labels: {kubernetes.io/hostname: node-3, topology.kubernetes.io/zone: zone-c, berth.dev/pool: general}
    status:
      allocatable: {cpu: 8, memory: 32Gi, pods: 110}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-4
      labels: {kubernetes.io/hostname: node-4, topology.kubernetes.io/zone: zone-a, berth.dev/pool: general}
    status:
      allocatable: {cpu: 8, memory: 32Gi, pods: 110}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-5
      labels: {kubernetes.io/hostname: node-5, topology.kubernetes.io/zone: zone-b, berth.dev/pool: general}
    status:
      allocatable: {cpu: 8, memory: 32Gi, pods: 110}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-6
      labels: {kubernetes.io/hostname: node-6, topology.kubernetes.io/zone: zone-c, berth.dev/pool: general}
    status:
      allocatable: {cpu: 8, memory: 32Gi, pods: 110}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-7
      labels: {kubernetes.io/hostname: node-7, topology.kubernetes.io/zone: zone-a, berth.dev/pool: general}
    status:
      allocatable: {cpu: 8, memory: 32Gi, pods: 110}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-8
      labels: {kubernetes.io/hostname: node-8, topology.kubernetes.io/zone: zone-b, berth.dev/pool: general}
    status:
      allocatable: {cpu: 8, memory: 32Gi, pods: 110}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-9
      labels: {kubernetes.io/hostname: node-9, topology.kubernetes.io/zone: zone-c, berth.dev/pool: general}
    status:
      allocatable: {cpu: 8, memory: 32Gi, pods: 110}
  - apiVersion: v1
    kind: Node
    metadata:
      name: gpu-1
      labels: {kubernetes.io/hostname: gpu-1, topology.kubernetes.io/zone: zone-a, berth.dev/pool: gpu}
    status:
      allocatable: {cpu: 16, memory: 64Gi, nvidia.com/gpu: 4, pods: 110}
  - apiVersion: v1
    kind: Node
    metadata:
      name: gpu-2
      labels: {kubernetes.io/hostname: gpu-2, topology.kubernetes.io/zone: zone-b, berth.dev/pool: gpu}
    status:
      allocatable: {cpu: 16, memory: 64Gi, nvidia.com/gpu: 4, pods: 110}
  - apiVersion: v1
    kind: Node
    metadata:
      name: gpu-3
      labels: {kubernetes.io/hostname: gpu-3, topology.kubernetes.io/zone: zone-c, berth.dev/pool: gpu}
    status:
      allocatable: {cpu: 16, memory: 64Gi, nvidia.com/gpu: 4, pods: 110}
