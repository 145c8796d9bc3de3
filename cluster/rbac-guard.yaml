# The guard faces the internet, so it has a group of its own, which can stop no pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spotkeeper-guard
rules:
  # Read what an eviction is about, and note on both that it was put off.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, patch]
  # See that a drain is at work.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [spotkeeper-drain]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spotkeeper-guard
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spotkeeper-guard }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: spotkeeper-guard }
