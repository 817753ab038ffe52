# Four nodes in two racks, their measured load, and a pod to place.
apiVersion: v1
kind: Node
metadata:
  name: a-1
  labels: {berth.dev/rack: a, karpenter.sh/capacity-type: spot, example.com/price: "0.1"}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: a-2
  labels: {berth.dev/rack: a, karpenter.sh/capacity-type: on-demand, example.com/price: "0.9"}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: b-1
  labels: {berth.dev/rack: b, karpenter.sh/capacity-type: spot, example.com/price: "0.2"}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: b-2
  labels: {berth.dev/rack: b, karpenter.sh/capacity-type: on-demand, example.com/price: "0.3"}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: metrics.k8s.io/v1beta1
kind: NodeMetrics
metadata: {name: a-1}
timestamp: "2030-01-01T00:00:00Z"
usage: {cpu: 7200m, memory: 4Gi}
---
apiVersion: metrics.k8s.io/v1beta1
kind: NodeMetrics
metadata: {name: a-2}
timestamp: "2030-01-01T00:00:00Z"
usage: {cpu: 400m, memory: 4Gi}
---
apiVersion: metrics.k8s.io/v1beta1
kind: NodeMetrics
metadata: {name: b-1}
timestamp: "2030-01-01T00:00:00Z"
usage: {cpu: 2500m, memory: 4Gi}
---
apiVersion: metrics.k8s.io/v1beta1
kind: NodeMetrics
metadata: {name: b-2}
timestamp: "2030-01-01T00:00:00Z"
usage: {cpu: 1500m, memory: 4Gi}
---
apiVersion: v1
kind: Pod
metadata: {name: census-report}
spec:
  containers:
    - name: main
      image: report
      resources: {requests: {cpu: "1", memory: 4Gi}}
