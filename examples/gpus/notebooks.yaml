apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: small}
spec:
  spec:
    devices:
      requests:
        - name: share
          exactly:
            deviceClassName: gpu.example.com
            capacity:
              requests: {memory: 6Gi}
---
apiVersion: v1
kind: Pod
metadata: {name: notebook-1}
spec:
  schedulerName: berth-pack
  resourceClaims: [{name: gpu, resourceClaimTemplateName: small}]
  containers:
    - name: main
      image: notebook
      resources:
        claims: [{name: gpu}]
---
apiVersion: v1
kind: Pod
metadata: {name: notebook-2}
spec:
  schedulerName: berth-pack
  resourceClaims: [{name: gpu, resourceClaimTemplateName: small}]
  containers:
    - name: main
      image: notebook
      resources:
        claims: [{name: gpu}]
