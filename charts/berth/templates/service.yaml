{{- if or .Values.metrics.service.enabled .Values.metrics.serviceMonitor.enabled -}}
apiVersion: v1
kind: Service
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ include "berth.serviceName" . }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  # Each replica has its own metrics, and those of one that is not ready matter most.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "berth.selectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      {{- with include "berth.secureMetricsPort" . }}
      port: {{ . }}
      targetPort: secure-metrics
      {{- else }}
      port: {{ .Values.metrics.port }}
      targetPort: metrics
      {{- end }}
{{- end }}
