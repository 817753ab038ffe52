# One full node, and a pod of higher priority that waits for it.
apiVersion: v1
kind: Node
metadata:
  name: node-1
  labels: {kubernetes.io/hostname: node-1, topology.kubernetes.io/zone: a}
status:
  allocatable: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Pod
metadata: {name: batch}
spec:
  schedulerName: berth-pack
  nodeName: node-1
  priority: 0
  containers: [{name: main, image: busybox, resources: {requests: {cpu: 2}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: report}
spec:
  schedulerName: berth-pack
  nodeName: node-1
  priority: 5
  containers: [{name: main, image: busybox, resources: {requests: {cpu: 2}}}]
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 9
---
apiVersion: v1
kind: Pod
metadata: {name: checkout}
spec:
  schedulerName: berth-pack
  priorityClassName: urgent
  containers: [{name: main, image: busybox, resources: {requests: {cpu: 2}}}]
