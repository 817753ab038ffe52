{{- $port := include "berth.adoptionPort" . }}
{{- if $port -}}
# berth keeps its certificate here. The chart sets no data and no caBundle, so an upgrade leaves both alone.
apiVersion: v1
kind: Secret
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ include "berth.adoptionName" . }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ include "berth.adoptionServiceName" . }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "berth.selectorLabels" . | nindent 4 }}
  ports:
    - name: adoption
      port: {{ $port }}
      targetPort: adoption
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "berth.adoptionName" . }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
webhooks:
  - name: adoption.berth.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # If berth does not answer, the pod is created as it is and goes to kube-scheduler.
    failurePolicy: Ignore
    timeoutSeconds: {{ dig "adoption" "timeoutSeconds" 2 .Values.AsMap }}
    # A later webhook may add something that berth does not support, and berth then gives the pod back.
    reinvocationPolicy: IfNeeded
    clientConfig:
      service:
        namespace: {{ .Release.Namespace | quote }}
        name: {{ include "berth.adoptionServiceName" . }}
        port: {{ $port }}
        path: /adopt
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
        scope: Namespaced
    # berth applies the rules below too. They are here so that these pods never wait for it.
    namespaceSelector:
      matchExpressions:
        - {key: berth.dev/scheduler, operator: Exists}
        - {key: berth.dev/scheduler, operator: NotIn, values: [""]}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [berth]}
    matchConditions:
      - name: has-no-node
        expression: '!has(object.spec.nodeName)'
      - name: adoptable-or-adopted
        expression: >-
          has(object.metadata.annotations) && 'berth.dev/adopted' in object.metadata.annotations ||
          object.spec.schedulerName == 'default-scheduler' &&
          object.metadata.?labels[?'berth.dev/adopt'].orValue('') != 'false'
{{- end }}
