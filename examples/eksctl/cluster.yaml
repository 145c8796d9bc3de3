# A spot node group and its on-demand twin. See docs/deploying.md#eksctl.
#
#   eksctl create cluster -f cluster.yaml
#   spotkeeper connect prod --group web --twin
#
# Put in a node role and a launch template of your own. Without them eksctl makes one of each for each group,
# and `doctor` warns that the twin differs. The stack's NodeRoleArns must have the role.
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata:
  name: prod
  region: us-east-1
accessConfig:
  authenticationMode: API_AND_CONFIG_MAP
managedNodeGroups:
  - name: web
    spot: true
    minSize: 1
    desiredCapacity: 3
    maxSize: &max 10
    instanceTypes: &types [m5.large, m5a.large, m6i.large]
    amiFamily: AmazonLinux2023
    privateNetworking: true
    labels: &labels { team: web }
    launchTemplate: &template { id: lt-0123456789abcdef0, version: "1" }
    iam: &iam { instanceRoleARN: "arn:aws:iam::123456789012:role/node" }
  - name: web-on-demand
    minSize: 0
    desiredCapacity: 0
    maxSize: *max
    instanceTypes: *types
    amiFamily: AmazonLinux2023
    privateNetworking: true
    labels: *labels
    launchTemplate: *template
    iam: *iam
