"""Another tool is draining a node, and the guard puts its evictions off while the pods are handed over.

The Node holds the `Deferral`, and a pod its own `Note`. Unless the node has a drain of ours already, it also
gets a request whose origin is the guard. That drain cordons nothing, and stops a pod only once its successor
serves: all else is left to the drainer.
"""

from enum import StrEnum

from spotkeeper.values import Value


class Drainer(StrEnum):
    KARPENTER = "karpenter"
    AUTOSCALER = "cluster-autoscaler"
    EKS = "eks"
    UNKNOWN = "another drainer"


class Deferral(Value):
    drainer: Drainer
    since: float  # the node's first refusal
    asked_at: float  # the drainer's latest eviction, to within `HEARTBEAT_SECONDS`
    presumed_deadline: float | None = None  # of a notice that we may have missed, while EC2 does not deny it
    upgrade: bool = False  # EKS's, which waits longer than its other drains do
    renewed: bool = False  # it follows one whose drainer went silent, and so is the last


class Note(Value):
    """On a pod whose eviction was put off."""

    since: float  # that of its deferral. An older one's note is void
    hurried: bool = False  # the drainer gives it less than its own grace, and so stops it itself
    let_go: str = ""  # why the guard is to pass its next eviction
    let_go_at: float = 0
