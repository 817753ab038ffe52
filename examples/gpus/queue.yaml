apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: research}
spec:
  namespaces: [default]
  pools:
    default:
      guaranteed: {deviceclass.resource.kubernetes.io/gpu.example.com: "2"}
      max: {deviceclass.resource.kubernetes.io/gpu.example.com: "5"}
