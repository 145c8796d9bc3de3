# Set the image and the provider before applying this.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: spotkeeper-agent
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: spotkeeper-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: spotkeeper-agent
    spec:
      serviceAccountName: spotkeeper-agent
      priorityClassName: system-node-critical
      # IMDSv2's token does not survive the extra hop into a pod's network where the hop limit is 1.
      hostNetwork: true
      # The node's own resolver, since the cluster's may be among the pods being drained.
      dnsPolicy: Default
      nodeSelector:
        kubernetes.io/os: linux
      # A Fargate node takes no DaemonSet's pod, which would stay Pending.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: REGISTRY/spotkeeper-agent:0.2.0
          args: [--provider, PROVIDER, --output, json] # aws, alibaba or tencent
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          resources:
            requests: {cpu: 10m, memory: 96Mi}
            limits: {memory: 384Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
