# No image is published: build one with hack/image, push it, and name it here.
image:
  repository: berth
  # Defaults to the chart's appVersion.
  tag: ""
  # "sha256:...". Takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The profiles of a KubeSchedulerConfiguration. A pod picks one by its spec.schedulerName.
# Helm replaces lists whole, so repeat those you want to keep. berth reloads them without a restart.
profiles:
  - schedulerName: berth-spread
  - schedulerName: berth-pack
    plugins:
      score:
        disabled:
          - name: NodeResourcesFit
          - name: NodeResourcesBalancedAllocation
        enabled:
          - name: TightPack
            weight: 2
    pluginConfig:
      - name: PodTopologySpread
        args:
          defaultingType: List

# Other fields of the KubeSchedulerConfiguration, such as clientConnection.qps or podMaxBackoffSeconds.
# The chart names the lease itself, because its Role grants that one lease.
config: {}

# Sends the new pods of each namespace labelled berth.dev/scheduler=PROFILE to that profile, by an admission webhook.
adoption:
  enabled: false
  # The API server must be able to reach this port of berth's pods.
  port: 10253
  # How long the API server waits for berth before it leaves the pod to kube-scheduler.
  timeoutSeconds: 2

# Moves running pods so that nodes become empty. It enables the Consolidation plugin, and grants what moves need.
consolidation:
  enabled: false
  profile: berth-pack
  # The plugin's arguments.
  args:
    dryRun: false

# The prices of nodes. This becomes the "prices" argument of TightPack in the profile that consolidation.profile names.
prices: null

log:
  # text or json
  format: text
  # error, warn, info or debug
  level: info

# One replica schedules. The others keep a warm cache and wait for the lease.
replicaCount: 2

# Memory grows with the cluster, so no limit suits every one.
resources:
  requests:
    cpu: 100m
    memory: 128Mi

# A PriorityClass of the release's own, so that no workload preempts berth. berth's pods never preempt others.
priorityClass:
  create: true
  # The highest that Kubernetes allows. It cannot be changed once the class exists.
  value: 1000000000
# An existing class, such as system-cluster-critical, to use in its place.
priorityClassName: ""

# Gives berth's requests the priority levels of kube-scheduler's, in the API server's priority and fairness.
flowSchemas:
  create: true

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

nodeSelector:
  kubernetes.io/os: linux
tolerations: []
# Unless this has a podAntiAffinity, replicas prefer different nodes and zones.
affinity: {}
topologySpreadConstraints: []

# More containers in berth's pod, such as a scoring hook on 127.0.0.1. Each gets securityContext unless it has its own.
sidecars: []
# Volumes of the pod, and where berth's own container mounts them: for a hook's program, or its certificates.
extraVolumes: []
extraVolumeMounts: []

podAnnotations: {}
podLabels: {}
# Labels for every object of the chart, and for berth's pods.
commonLabels: {}

serviceAccount:
  create: true
  # Defaults to the name of the other objects.
  name: ""
  annotations: {}

rbac:
  create: true
  # Grants what moves need, for a Consolidation plugin that you enable in "profiles" yourself.
  moves: false

# Closes every port of berth's pods but those for metrics and adoption.
networkPolicy:
  enabled: false
  # The peers that may reach each port. An empty list allows all.
  metricsFrom: []
  adoptionFrom: []
  # Egress rules, which must allow the API server. An empty list leaves egress open.
  egress: []

# More objects to install. Each is a map or a string, and is rendered as a template.
extraObjects: []

# Both meet the "restricted" Pod Security Standard.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

metrics:
  # Serves /metrics and the probes over plain HTTP.
  port: 10251
  # Moves /metrics to an HTTPS port, for clients whose token may get the non-resource URL /metrics.
  tls:
    enabled: false
    port: 10254
    # A Secret with tls.crt, tls.key and ca.crt, for NAME-metrics.NAMESPACE.svc. Without one, berth signs its own.
    secretName: ""
  service:
    enabled: false
  # Needs the Prometheus Operator's CRDs. Implies the Service.
  serviceMonitor:
    enabled: false
    interval: 30s
    # Labels that your Prometheus selects ServiceMonitors by.
    labels: {}
    # As in a ServiceMonitor's endpoint.
    relabelings: []
    metricRelabelings: []
    # With metrics.tls, these replace the defaults: Prometheus's own token, and the Secret's ca.crt.
    authorization: {}
    tlsConfig: {}
  # Alerts, for the Prometheus Operator.
  prometheusRule:
    enabled: false
    labels: {}
    # PromQL label matchers for this release's metrics. The default suits the ServiceMonitor.
    selector: ""
    # Labels for every alert, such as the team that it is routed to.
    alertLabels: {}
    # The names of alerts to leave out.
    disabled: []
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# A read-only web page that shows the cluster. It listens on the pod's loopback, so only kubectl port-forward reaches it.
ui:
  enabled: true
  port: 10252

# Names every object and the lease. Defaults to the release's name, with "-berth" added unless it has "berth" in it.
fullnameOverride: ""
