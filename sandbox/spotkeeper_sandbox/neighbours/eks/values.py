"""EKS's names and times."""

from dataclasses import dataclass
from typing import Literal

USER = "eks:node-manager"
NODEGROUP = "eks.amazonaws.com/nodegroup"  # a label, and the key of an upgrade's taint


@dataclass(frozen=True)
class EksTimings:
    """In seconds. The last four are from EKS's user guide, which gives no figure for the others."""

    notice_delay: float = 10  # from a spot notice to the cordon
    eviction_gap: float = 0.5  # between evictions, over all of a cluster's nodes
    eviction_retry: float = 10
    poll: float = 1  # between looks at what it waits for
    drain: float = 900
    node_creation: float = 900  # an upgrade's wait for new nodes
    after_drain: float = 60  # from an upgrade's drain to the termination
    deletion_drain: float = 300  # in place of `drain`, while the node group is being deleted


@dataclass(frozen=True)
class Update:
    """How an upgrade ended."""

    status: Literal["Successful", "Failed"]
    reason: Literal["", "PodEvictionFailure", "NodeCreationFailure"] = ""
    resources: tuple[str, ...] = ()  # the nodes that it could not drain
