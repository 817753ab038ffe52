# Generated from charts/berth by hack/manifests.
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: "berth-system"
  name: berth
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.1.0"
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection:
      leaderElect: true
      resourceName: berth
      resourceNamespace: berth-system
    profiles:
    - schedulerName: berth-spread
    - schedulerName: berth-pack
      pluginConfig:
      - args:
          defaultingType: List
        name: PodTopologySpread
      plugins:
        score:
          disabled:
          - name: NodeResourcesFit
          - name: NodeResourcesBalancedAllocation
          enabled:
          - name: TightPack
            weight: 2
