apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: h100}
spec:
  spec:
    devices:
      requests:
        - name: large
          exactly:
            deviceClassName: gpu.example.com
            selectors:
              - cel: {expression: 'device.attributes["gpu.example.com"].model == "H100"'}
---
apiVersion: v1
kind: Pod
metadata: {name: train}
spec:
  schedulerName: berth-pack
  resourceClaims: [{name: gpu, resourceClaimTemplateName: h100}]
  containers:
    - name: main
      image: train
      resources:
        claims: [{name: gpu}]
