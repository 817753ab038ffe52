# Generated from charts/berth by hack/manifests.
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: "berth-system"
  name: berth
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      # With a standby, a rollout needs no spare room in the cluster.
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: berth
        app.kubernetes.io/name: berth
    spec:
      serviceAccountName: berth
      priorityClassName: berth
      enableServiceLinks: false
      # Long enough to finish the binds in flight and release the lease.
      terminationGracePeriodSeconds: 30
      containers:
        - name: berth
          image: "berth:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --config-map=berth-system/berth
            - --listen=:10251
            - --ui=127.0.0.1:10252
            - --log-format=text
            - --log-level=info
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
              containerPort: 10251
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
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: berth
                    app.kubernetes.io/instance: "berth"
            - weight: 50
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: berth
                    app.kubernetes.io/instance: "berth"
      nodeSelector:
        kubernetes.io/os: linux
