{{- $monitor := .Values.metrics.serviceMonitor }}
{{- if $monitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ include "berth.name" . }}
  labels:
    {{- include "berth.labelsWith" (list . $monitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "berth.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: metrics
      path: /metrics
      {{- with $monitor.interval }}
      interval: {{ . }}
      {{- end }}
      {{- range $field := list "relabelings" "metricRelabelings" }}
      {{- with get $monitor $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}
