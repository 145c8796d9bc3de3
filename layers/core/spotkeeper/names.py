"""Tags and labels that more than one part of spotkeeper reads or writes."""

import re

PREFIX = "spotkeeper.io/"

# On groups, and on the instances that we launch. IAM refuses changes to anything without it.
MANAGED_TAG = PREFIX + "managed"
# On instances: these say whose an instance is while it is outside its group.
POOL_TAG = PREFIX + "pool"
CLUSTER_TAG = PREFIX + "cluster"
PURCHASE_TAG = PREFIX + "purchase"
# From `connect`: a pool's twin, whose twin it is, who made it, and a process that it suspended.
TWIN_TAG = PREFIX + "twin"
TWIN_OF_TAG = PREFIX + "twin-of"
MADE_BY_TAG = PREFIX + "made-by"
SUSPENDED_TAG = PREFIX + "suspended"

HOOK = "spotkeeper-drain"  # the terminate hook that `connect` gives a group

# On nodes.
CAPACITY_TYPE_LABEL = PREFIX + "capacity-type"  # always an annotation too
# eksctl's, with its meaning: of the labels that could hold the id, cluster-autoscaler ignores only this.
INSTANCE_ID_LABEL = "alpha.eksctl.io/instance-id"
INSTANCE_ID_ANNOTATION = PREFIX + "instance-id"  # where the providerID does not say
NODE_POOL_LABEL = "karpenter.sh/nodepool"
NODE_GROUP_LABEL = "eks.amazonaws.com/nodegroup"
INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"
ZONE_LABEL = "topology.kubernetes.io/zone"
DRAINING = PREFIX + "draining"  # both a label, to select by, and the key of our taint
REQUEST_ANNOTATION = PREFIX + "drain-order"
PROGRESS_ANNOTATION = PREFIX + "drain-progress"
DEFERRAL_ANNOTATION = PREFIX + "deferral"
NEWS_ANNOTATION = PREFIX + "news-at"  # a change of it tells the drain function to read the table

# On pods: a ReplicaSet that shrinks removes those with the lowest first.
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"

# On our own Evictions, about which the guard is not asked.
OWN_EVICTION_ANNOTATION = PREFIX + "own-eviction"
GUARD_WEBHOOK = "guard.spotkeeper.io"

# The functions' Kubernetes groups, and outside EKS the secret that holds a kubeconfig for each.
KUBERNETES_GROUP = "spotkeeper"
GUARD_GROUP = "spotkeeper-guard"
ADMIT_GROUP = "spotkeeper-admit"
KUBECONFIG_SECRETS = {
    KUBERNETES_GROUP: "spotkeeper/kubeconfig/{cluster}",
    GUARD_GROUP: "spotkeeper/guard-kubeconfig/{cluster}",
    ADMIT_GROUP: "spotkeeper/admit-kubeconfig/{cluster}",
}
KUBECONFIG_SECRET = KUBECONFIG_SECRETS[KUBERNETES_GROUP]

# The namespace of placeholder pods, and their PriorityClass.
HEADROOM = "spotkeeper-headroom"

# The Leases of the two executions of the drain function that serve a cluster.
LEADER_LEASE, STANDBY_LEASE = "spotkeeper-seat-0", "spotkeeper-seat-1"

_MADE_UP_BY_EKS = re.compile(r"eks-(.+)-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def familiar(group: str) -> str:
    """A managed node group's own name, in place of its Auto Scaling group's, which has up to 104 letters."""
    return found[1] if (found := _MADE_UP_BY_EKS.fullmatch(group)) else group
