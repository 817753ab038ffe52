# The leader keeps a copy of its config here, for a replica that starts while the real one is invalid.
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ include "berth.name" . }}-last-good
  labels:
    {{- include "berth.labels" . | nindent 4 }}
