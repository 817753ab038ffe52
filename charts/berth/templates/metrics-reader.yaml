{{- if and (include "berth.secureMetricsPort" .) (dig "rbac" "create" true .Values.AsMap) -}}
# Bind this to the service account of whatever scrapes berth.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.name" . }}-metrics-reader
  labels:
    {{- include "berth.labels" . | nindent 4 }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
{{- end }}
