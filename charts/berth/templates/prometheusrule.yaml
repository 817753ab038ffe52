{{- $rule := .Values.metrics.prometheusRule }}
{{- if $rule.enabled -}}
{{- $selector := $rule.selector | default (printf "namespace=%q, job=%q" .Release.Namespace (include "berth.serviceName" .)) -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ include "berth.name" . }}
  labels:
    {{- merge (include "berth.labels" . | fromYaml) ($rule.labels | default dict) | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "SELECTOR" $selector | fromYaml | toYaml | nindent 2 }}
{{- end }}
