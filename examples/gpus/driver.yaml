# A stand-in for a node with a DRA driver, and for what that driver publishes.
apiVersion: v1
kind: Node
metadata: {name: modern}
status:
  capacity: {cpu: "32", memory: 256Gi, pods: "110"}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.example.com}
spec:
  extendedResourceName: nvidia.com/gpu
  selectors:
    - cel: {expression: device.driver == "gpu.example.com"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: modern}
spec:
  driver: gpu.example.com
  nodeName: modern
  pool: {name: modern, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-0
      attributes: {model: {string: H100}}
      capacity: {memory: {value: 80Gi}}
    - name: gpu-1
      attributes: {model: {string: L4}}
      allowMultipleAllocations: true
      capacity: {memory: {value: 24Gi}}
