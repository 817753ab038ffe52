{{- $adoptionPort := include "berth.adoptionPort" . -}}
{{- $securePort := include "berth.secureMetricsPort" . -}}
{{- $volumes := .Values.extraVolumes | default list -}}
{{- $mounts := .Values.extraVolumeMounts | default list -}}
{{- with include "berth.metricsSecret" . -}}
{{- $volumes = append $volumes (dict "name" "metrics-tls" "secret" (dict "secretName" .)) -}}
{{- $mounts = append $mounts (dict "name" "metrics-tls" "mountPath" "/etc/berth/metrics-tls" "readOnly" true) -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      # With a standby, a rollout needs no spare room in the cluster.
      maxUnavailable: {{ if gt (int .Values.replicaCount) 1 }}1{{ else }}0{{ end }}
  selector:
    matchLabels:
      {{- include "berth.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "berth.selectorLabels" . | fromYaml) (.Values.podLabels | default dict) (.Values.commonLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "berth.serviceAccountName" . }}
      {{- if include "berth.createsPriorityClass" . }}
      priorityClassName: {{ include "berth.name" . }}
      {{- end }}
      enableServiceLinks: false
      # Long enough to finish the binds in flight and release the lease.
      terminationGracePeriodSeconds: 30
      containers:
        - name: berth
          image: {{ include "berth.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --config-map={{ .Release.Namespace }}/{{ include "berth.name" . }}
            - --listen=:{{ .Values.metrics.port }}
            {{- if $securePort }}
            - --secure-metrics=:{{ $securePort }}
            {{- end }}
            {{- if include "berth.metricsSecret" . }}
            - --metrics-cert-dir=/etc/berth/metrics-tls
            {{- end }}
            {{- if .Values.ui.enabled }}
            - --ui=127.0.0.1:{{ .Values.ui.port }}
            {{- end }}
            {{- if $adoptionPort }}
            - --adoption=:{{ $adoptionPort }}
            - --adoption-name={{ include "berth.adoptionName" . }}
            {{- end }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
            {{- if $securePort }}
            - name: secure-metrics
              containerPort: {{ $securePort }}
            {{- end }}
            {{- if $adoptionPort }}
            - name: adoption
              containerPort: {{ $adoptionPort }}
            {{- end }}
          livenessProbe:
            httpGet:
              path: /livez
              port: metrics
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 3
          terminationMessagePolicy: FallbackToLogsOnError
          {{- range $field := list "resources" "securityContext" }}
          {{- with get $.Values $field }}
          {{- dict $field . | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
          {{- with $mounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
        {{- range .Values.sidecars }}
        {{- $sidecar := deepCopy . }}
        {{- if not (hasKey . "securityContext") }}
        {{- $_ := set $sidecar "securityContext" $.Values.securityContext }}
        {{- end }}
        {{- list $sidecar | toYaml | nindent 8 }}
        {{- end }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- $affinity := .Values.affinity | default dict }}
      affinity:
        {{- with $affinity }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if not (hasKey $affinity "podAntiAffinity") }}
        podAntiAffinity:
          {{- include "berth.antiAffinity" . | nindent 10 }}
        {{- end }}
      {{- range $field := list "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" "topologySpreadConstraints" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
