# For workloads' shares of pods on spot. admit faces the internet, so it has a group that can only read.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spotkeeper-admit
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spotkeeper-admit
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spotkeeper-admit }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: spotkeeper-admit }
---
# What reconcile needs beyond rbac.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spotkeeper-shares
rules:
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [spotkeeper]
    verbs: [get, delete]
  # A stack that is deleted unregisters both of its webhooks.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [spotkeeper-guard]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spotkeeper-shares
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spotkeeper-shares }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: spotkeeper }
