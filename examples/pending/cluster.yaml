# Two nodes, and pods that each wait for a different reason.
apiVersion: v1
kind: Node
metadata:
  name: node-1
  labels: {kubernetes.io/hostname: node-1, topology.kubernetes.io/zone: a}
status:
  allocatable: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: node-2
  labels: {kubernetes.io/hostname: node-2, topology.kubernetes.io/zone: b}
status:
  allocatable: {cpu: 4, memory: 16Gi, pods: 110}
spec:
  taints: [{key: dedicated, value: db, effect: NoSchedule}]
---
apiVersion: v1
kind: Pod
metadata: {name: api}
spec:
  schedulerName: berth-pack
  nodeName: node-1
  containers: [{name: main, image: busybox, resources: {requests: {cpu: 3}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  schedulerName: berth-pack
  containers: [{name: main, image: busybox, resources: {requests: {cpu: 2}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: huge}
spec:
  schedulerName: berth-pack
  containers: [{name: main, image: busybox, resources: {requests: {cpu: 6}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: typo}
spec:
  schedulerName: berth-pak
  containers: [{name: main, image: busybox}]
