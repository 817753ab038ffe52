# The teams' queues, under a parent that remembers their use.
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: research}
spec:
  fairShare: {halfLife: 24h}
  minRuntime: 30m
  pools:
    gpu: {guaranteed: {nvidia.com/gpu: "10"}}
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: vision}
spec:
  parent: research
  namespaces: [vision]
  pools:
    gpu: {guaranteed: {nvidia.com/gpu: "6"}}
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: speech}
spec:
  parent: research
  namespaces: [speech]
  pools:
    gpu: {guaranteed: {nvidia.com/gpu: "4"}, max: {nvidia.com/gpu: "12"}}
