{{- if include "berth.createsPriorityClass" . -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "berth.clusterMetadata" . | nindent 2 }}
description: Keeps the berth scheduler from being preempted.
value: {{ dig "priorityClass" "value" 1000000000 .Values.AsMap | int }}
# Otherwise a rollout of berth on a full cluster would evict workloads.
preemptionPolicy: Never
{{- end }}
