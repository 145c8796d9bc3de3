"""A drain as it is written on its Node: the order to empty it, and the progress made.

The Node is the whole record of a drain, so any process can take over from one that died.
"""

from enum import StrEnum

from spotkeeper.model.base import Value


class Origin(StrEnum):
    STACK = "stack"
    CLI = "cli"
    AGENT = "agent"


class Relief(StrEnum):
    """Whether a replacement node is to be expected."""

    COMING = "coming"  # wait for room
    NONE = "none"  # nobody is buying one: move pods at once, so that an autoscaler sees them Pending
    FAILED = "failed"  # nothing could be bought: pods with no room serve until their last call


class Order(Value):
    """Forced when it has a deadline, else voluntary."""

    cause: str
    origin: Origin
    deadline: float | None = None
    give_up_at: float | None = None  # a voluntary drain that is unfinished by then is undone
    relief: Relief = Relief.NONE
    keep_unplaced: bool = False  # with relief FAILED, pods with no room get no last call
    grace_seconds: int | None = None
    hold_until: float | None = None  # no pod is moved before this, except at its last call


class Phase(StrEnum):
    DRAINING = "draining"
    DRAINED = "drained"  # its pods are gone and their volumes detached
    REFUSED = "refused"  # a voluntary drain that was undone; `reason` says why


class PodReport(Value):
    namespace: str
    name: str
    verdict: str
    reason: str


class Progress(Value):
    phase: Phase = Phase.DRAINING
    reason: str = ""
    unrouted_at: float | None = None  # when the node was taken out of load balancers
    drained_at: float | None = None
    pods: tuple[PodReport, ...] = ()
    cut_off: int = 0  # pods stopped at their last call with nothing serving in their place
