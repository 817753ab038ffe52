{{- $seen := dict }}
{{- range .Values.profiles }}
{{- if hasKey $seen .schedulerName }}{{ fail (printf "profiles: two profiles are named %q" .schedulerName) }}{{ end }}
{{- $_ := set $seen .schedulerName true }}
{{- end }}
{{- $lease := dict "leaderElect" true "resourceName" (include "berth.name" .) "resourceNamespace" .Release.Namespace }}
{{- $config := merge (dict "leaderElection" $lease) (.Values.config | default dict) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    {{- toYaml $config | nindent 4 }}
    profiles:
    {{- range (include "berth.profiles" . | fromJson).profiles }}
    - schedulerName: {{ toYaml .schedulerName }}
      {{- with omit . "schedulerName" }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
    {{- end }}
