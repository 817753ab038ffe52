{{- define "berth.name" -}}
{{- $name := ternary .Release.Name (printf "%s-berth" .Release.Name) (contains "berth" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name -}}
{{- end }}

{{- define "berth.serviceName" -}}
{{- include "berth.name" . | replace "." "-" | trunc 55 | trimSuffix "-" }}-metrics
{{- end }}

{{- define "berth.adoptionName" -}}
{{- include "berth.name" . }}-adoption
{{- end }}

{{- define "berth.adoptionServiceName" -}}
{{- include "berth.name" . | replace "." "-" | trunc 54 | trimSuffix "-" }}-adoption
{{- end }}

{{/*
After "helm upgrade --reuse-values", the values that the older chart lacked are absent. So the templates read those
with "dig", which has a default.
*/}}
{{- define "berth.serviceAccountName" -}}
{{- dig "serviceAccount" "name" "" .Values.AsMap | default (include "berth.name" .) }}
{{- end }}

{{- define "berth.adoptionPort" -}}
{{- if dig "adoption" "enabled" false .Values.AsMap }}{{ dig "adoption" "port" 10253 .Values.AsMap }}{{ end }}
{{- end }}

{{- define "berth.secureMetricsPort" -}}
{{- if dig "metrics" "tls" "enabled" false .Values.AsMap }}{{ dig "metrics" "tls" "port" 10254 .Values.AsMap | int }}{{ end }}
{{- end }}

{{- define "berth.metricsSecret" -}}
{{- if include "berth.secureMetricsPort" . }}{{ dig "metrics" "tls" "secretName" "" .Values.AsMap }}{{ end }}
{{- end }}

{{- define "berth.createsPriorityClass" -}}
{{- if and (dig "priorityClass" "create" true .Values.AsMap) (not .Values.priorityClassName) }}true{{ end }}
{{- end }}

{{- define "berth.moves" -}}
{{- if or (dig "consolidation" "enabled" false .Values.AsMap) (dig "rbac" "moves" false .Values.AsMap) }}true{{ end }}
{{- end }}

{{- define "berth.selectorLabels" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "berth.ownLabels" -}}
{{ include "berth.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "berth.labels" -}}
{{ include "berth.ownLabels" . }}
{{- with include "berth.ownLabels" . | fromYaml | keys }}
{{- $own := . }}
{{- range $key, $value := $.Values.commonLabels }}
{{- if not (has $key $own) }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the root and one object's own extra labels, which outrank commonLabels. */}}
{{- define "berth.labelsWith" -}}
{{- $root := first . }}
{{- merge (include "berth.ownLabels" $root | fromYaml) (last . | default dict) ($root.Values.commonLabels | default dict) | toYaml }}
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
