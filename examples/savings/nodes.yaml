# Stand-ins for a simulation. A real cluster has nodes of its own.
apiVersion: v1
kind: Node
metadata:
  name: node-1
  labels:
    kubernetes.io/hostname: node-1
    topology.kubernetes.io/zone: a
    node.kubernetes.io/instance-type: general-4
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-2
  labels:
    kubernetes.io/hostname: node-2
    topology.kubernetes.io/zone: b
    node.kubernetes.io/instance-type: general-4
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-3
  labels:
    kubernetes.io/hostname: node-3
    topology.kubernetes.io/zone: c
    node.kubernetes.io/instance-type: general-4
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-4
  labels:
    kubernetes.io/hostname: node-4
    topology.kubernetes.io/zone: a
    node.kubernetes.io/instance-type: general-4
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-5
  labels:
    kubernetes.io/hostname: node-5
    topology.kubernetes.io/zone: b
    node.kubernetes.io/instance-type: general-4
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-6
  labels:
    kubernetes.io/hostname: node-6
    topology.kubernetes.io/zone: c
    node.kubernetes.io/instance-type: general-4
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
