apiVersion: v1
kind: Pod
metadata: {name: train-again}
spec:
  schedulerName: berth-pack
  resourceClaims: [{name: gpu, resourceClaimTemplateName: h100}]
  containers:
    - name: main
      image: train
      resources:
        claims: [{name: gpu}]
