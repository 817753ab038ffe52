{{- if dig "rbac" "create" true .Values.AsMap -}}
# For people. Neither role is bound to anyone, and neither can write a status, which is where spending is recorded.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.name" . }}-admin
  labels:
    {{- include "berth.labels" . | nindent 4 }}
rules:
  - apiGroups: [berth.dev]
    resources: [queues, bids]
    verbs: [get, list, watch, create, update, patch, delete]
---
# Bind it in the tenant's namespace, with a RoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.name" . }}-tenant
  labels:
    {{- include "berth.labels" . | nindent 4 }}
rules:
  - apiGroups: [berth.dev]
    resources: [bids]
    verbs: [get, list, watch, create, update, patch, delete]
{{- end }}
