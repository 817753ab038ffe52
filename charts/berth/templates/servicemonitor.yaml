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
      {{- if include "berth.secureMetricsPort" . }}
      scheme: https
      {{- with $monitor.authorization }}
      authorization:
        {{- toYaml . | nindent 8 }}
      {{- else }}
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      {{- end }}
      tlsConfig:
        {{- if $monitor.tlsConfig }}
        {{- toYaml $monitor.tlsConfig | nindent 8 }}
        {{- else if include "berth.metricsSecret" . }}
        serverName: {{ include "berth.serviceName" . }}.{{ .Release.Namespace }}.svc
        ca:
          secret:
            name: {{ include "berth.metricsSecret" . | quote }}
            key: ca.crt
        {{- else }}
        # Each replica signs a certificate of its own, so there is nothing to check it against.
        insecureSkipVerify: true
        {{- end }}
      {{- end }}
      {{- with $monitor.interval }}
      interval: {{ . }}
      {{- end }}
      {{- range $field := list "relabelings" "metricRelabelings" }}
      {{- with get $monitor $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}
