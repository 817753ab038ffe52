{{- define "berth.name" -}}
{{- $name := ternary .Release.Name (printf "%s-berth" .Release.Name) (contains "berth" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name -}}
{{- end }}

{{- define "berth.serviceName" -}}
{{- include "berth.name" . | replace "." "-" | trunc 55 | trimSuffix "-" }}-metrics
{{- end }}

{{- define "berth.selectorLabels" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "berth.labels" -}}
{{ include "berth.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "berth.clusterMetadata" -}}
name: {{ include "berth.name" . }}
labels:
  {{- include "berth.labels" . | nindent 2 }}
{{- end }}

{{- define "berth.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
{{ include "berth.clusterMetadata" . }}
{{- end }}

{{- define "berth.image" -}}
{{- with .Values.image -}}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ end -}}
{{- end -}}
{{- end }}

{{/* Anti-affinity, because a soft topology spread over two keys does nothing on nodes that have no zone. */}}
{{- define "berth.antiAffinity" -}}
preferredDuringSchedulingIgnoredDuringExecution:
  {{- range $key, $weight := dict "kubernetes.io/hostname" 100 "topology.kubernetes.io/zone" 50 }}
  - weight: {{ $weight }}
    podAffinityTerm:
      topologyKey: {{ $key }}
      labelSelector:
        matchLabels:
          {{- include "berth.selectorLabels" $ | nindent 10 }}
  {{- end }}
{{- end }}
