# Four nodes in two zones, and the pods that run on them, cut down from a dump of a cluster.
apiVersion: v1
kind: Node
metadata:
  name: node-1
  labels: {kubernetes.io/hostname: node-1, topology.kubernetes.io/zone: a, node.kubernetes.io/instance-type: general-4}
status:
  allocatable: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: node-2
  labels: {kubernetes.io/hostname: node-2, topology.kubernetes.io/zone: a, node.kubernetes.io/instance-type: general-4}
status:
  allocatable: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: node-3
  labels: {kubernetes.io/hostname: node-3, topology.kubernetes.io/zone: b, node.kubernetes.io/instance-type: general-4}
status:
  allocatable: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: node-4
  labels: {kubernetes.io/hostname: node-4, topology.kubernetes.io/zone: b, node.kubernetes.io/instance-type: general-4}
status:
  allocatable: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-1
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
spec:
  schedulerName: berth-pack
  nodeName: node-1
  containers: [{name: web, image: web, resources: {requests: {cpu: 2, memory: 2Gi}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-2
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
spec:
  schedulerName: berth-pack
  nodeName: node-2
  containers: [{name: web, image: web, resources: {requests: {cpu: 2, memory: 2Gi}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-3
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
spec:
  schedulerName: berth-pack
  nodeName: node-2
  containers: [{name: web, image: web, resources: {requests: {cpu: 2, memory: 2Gi}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-4
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
spec:
  schedulerName: berth-pack
  nodeName: node-3
  containers: [{name: web, image: web, resources: {requests: {cpu: 2, memory: 2Gi}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-5
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
spec:
  schedulerName: berth-pack
  nodeName: node-4
  containers: [{name: web, image: web, resources: {requests: {cpu: 2, memory: 2Gi}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: web}}
---
# No controller would create this pod again.
apiVersion: v1
kind: Pod
metadata: {name: debug}
spec:
  schedulerName: berth-pack
  nodeName: node-4
  containers: [{name: shell, image: busybox, resources: {requests: {cpu: 1, memory: 1Gi}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
