{{- $rule := .Values.metrics.prometheusRule }}
{{- if $rule.enabled -}}
{{- $selector := $rule.selector | default (printf "namespace=%q, job=%q" .Release.Namespace (include "berth.serviceName" .)) }}
{{- $alerts := .Files.Get "files/alerts.yaml" | replace "SELECTOR" $selector | fromYaml }}
{{- range $group := $alerts.groups }}
{{- $kept := list }}
{{- range $group.rules }}
{{- $_ := mergeOverwrite .labels ($rule.alertLabels | default dict) }}
{{- if not (has .alert ($rule.disabled | default list)) }}{{ $kept = append $kept . }}{{ end }}
{{- end }}
{{- $_ := set $group "rules" $kept }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ include "berth.name" . }}
  labels:
    {{- include "berth.labelsWith" (list . $rule.labels) | nindent 4 }}
spec:
  {{- toYaml $alerts | nindent 2 }}
{{- end }}
