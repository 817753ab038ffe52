# What each team's namespace needs. These are vision's.
apiVersion: v1
kind: ResourceQuota
metadata: {name: no-system-priority, namespace: vision}
spec:
  hard: {pods: "0"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: read-queue-vision}
rules:
  - {apiGroups: [berth.dev], resources: [queues], resourceNames: [vision], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: read-queue-vision}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: read-queue-vision}
subjects:
  # Add the team's own group from your identity provider.
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts:vision"}
