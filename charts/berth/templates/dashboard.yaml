{{- $dashboard := .Values.metrics.dashboard }}
{{- if $dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ include "berth.name" . }}-dashboard
  labels:
    {{- merge (include "berth.labels" . | fromYaml) ($dashboard.labels | default dict) | toYaml | nindent 4 }}
data:
  berth.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
