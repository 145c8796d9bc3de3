# The cluster's side of spotkeeper. See docs/deploying.md#argo-cd-and-flux.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: spotkeeper
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/spotkeeper.git # your copy of this repository
    targetRevision: COMMIT # the one that the stack is built from
    path: cluster
  destination:
    server: https://kubernetes.default.svc
  syncPolicy:
    automated: { prune: true, selfHeal: true }
