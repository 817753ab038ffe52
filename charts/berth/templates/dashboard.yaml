{{- $dashboard := .Values.metrics.dashboard }}
{{- if $dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ include "berth.name" . }}-dashboard
  labels:
    {{- include "berth.labelsWith" (list . $dashboard.labels) | nindent 4 }}
data:
  berth.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
