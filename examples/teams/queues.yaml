apiVersion: v1
kind: Namespace
metadata: {name: vision}
---
apiVersion: v1
kind: Namespace
metadata: {name: speech}
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: vision}
spec:
  namespaces: [vision]
  pools:
    gpu: {guaranteed: {nvidia.com/gpu: "6"}}
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: speech}
spec:
  namespaces: [speech]
  pools:
    gpu: {guaranteed: {nvidia.com/gpu: "4"}, max: {nvidia.com/gpu: "12"}}
