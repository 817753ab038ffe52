{{- if dig "flowSchemas" "create" true .Values.AsMap -}}
{{- $account := dict "namespace" .Release.Namespace "name" (include "berth.serviceAccountName" .) -}}
{{- $subjects := list (dict "kind" "ServiceAccount" "serviceAccount" $account) -}}
# The levels and precedences are those that Kubernetes gives kube-scheduler.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "berth.name" . }}-leader-election
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 100
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        {{- toYaml $subjects | nindent 8 }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: ["*"]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  {{- include "berth.clusterMetadata" . | nindent 2 }}
spec:
  priorityLevelConfiguration:
    name: workload-high
  matchingPrecedence: 800
  distinguisherMethod:
    type: ByNamespace
  rules:
    - subjects:
        {{- toYaml $subjects | nindent 8 }}
      resourceRules:
        - apiGroups: ["*"]
          resources: ["*"]
          verbs: ["*"]
          namespaces: ["*"]
          clusterScope: true
      nonResourceRules:
        - nonResourceURLs: ["*"]
          verbs: ["*"]
{{- end }}
