apiVersion: v2
name: berth
description: A small, fast secondary scheduler for Kubernetes
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [scheduler, bin-packing]
