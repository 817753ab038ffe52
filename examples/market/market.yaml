# What an admin writes: a market in GPUs, and two labs with a budget each.
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: gpus}
spec:
  market:
    interval: 36s                  # a hundredth of an hour
    slot: {nvidia.com/gpu: "1"}
    grace: 5s
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: lab-a}
spec: {parent: gpus, namespaces: [lab-a], budget: "500"}
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: lab-b}
spec: {parent: gpus, namespaces: [lab-b], budget: "500"}
---
apiVersion: v1
kind: Namespace
metadata: {name: lab-a}
---
apiVersion: v1
kind: Namespace
metadata: {name: lab-b}
