{{- if include "berth.moves" . -}}
# The leader records its recent moves here, so that the limit on their rate survives a failover.
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ include "berth.name" . }}-moves
  labels:
    {{- include "berth.labels" . | nindent 4 }}
{{- end }}
