"""A drain as it is written on its Node: the request to empty it, and the progress made.

The Node is the whole record of a drain, so any process can take over from one that died. Its phases:

- DRAINING, from the mark until no pod is left to move.
- DRAINED once its pods are gone and their volumes detached. A late pod makes it DRAINING again.
- OVERDUE, for a forced drain: the deadline has passed, every last call is made, and pods are still there.
- REFUSED, and undone: a voluntary drain is blocked, uncordoned or out of time, or a killed command's lapsed.

`policy.progress` decides the phase. A second request for the node merges with the first.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from typing import Annotated

from pydantic import Field

from spotkeeper.drain.model.accounts import Account
from spotkeeper.values import Value

# A replacement counts as COMING for so long after it is Ready, while its DaemonSets lift their taints.
ARRIVED_SECONDS = 10
LAPSE_SECONDS = 30  # well beyond the time that the command itself goes on after its deadline


class Origin(StrEnum):
    STACK = "stack"
    CLI = "cli"
    AGENT = "agent"
    GUARD = "guard"  # for another tool's drain; see `deferrals`


class ReplacementStatus(StrEnum):
    """Whether a replacement node is to be expected."""

    COMING = "coming"  # wait for room
    NONE = "none"  # nobody is buying one: hand over at once, so that an autoscaler sees Pending pods
    FAILED = "failed"  # nothing could be bought: pods with no room serve until their last call


class DrainRequest(Value):
    """Forced when it has a deadline, else voluntary."""

    cause: str
    origin: Origin
    deadline: float | None = None
    give_up_at: float | None = None  # a voluntary drain that is unfinished by then is undone
    replacement: Annotated[ReplacementStatus, Field(alias="relief")] = ReplacementStatus.NONE
    keep_unplaced: bool = False  # with the replacement FAILED, pods with no room get no last call
    grace_seconds: int | None = None
    hold_until: float | None = None  # no pod is moved before this, except at its last call
    since: float | None = None  # when the node was first marked; it tells one drain from the next
    warned_at: float | None = None  # when a later request brought the deadline forward, or set the first
    by_choice: bool = False  # a voluntary drain that nobody asked for, and which must cost nothing

    @property
    def forced(self) -> bool:
        return self.deadline is not None

    @property
    def guarded(self) -> bool:
        return self.origin is Origin.GUARD

    @property
    def refusable(self) -> bool:
        """Whether the node may stay after all, as it does if one of its pods cannot go."""
        return not (self.forced or self.guarded)

    @property
    def start(self) -> float | None:
        """From when its notice and its waits count."""
        return self.warned_at or self.since

    @property
    def notice(self) -> float:
        """The seconds from the warning to the deadline."""
        return 0 if self.deadline is None or self.start is None else max(0, self.deadline - self.start)

    def lapsed(self, now: float) -> bool:
        """Left by a command that was killed. Obeyed now, it would give each pod of a live node 1 s."""
        return self.origin is Origin.CLI and self.deadline is not None and now > self.deadline + LAPSE_SECONDS

    def merged(self, new: "DrainRequest") -> "DrainRequest":
        """This request once `new` has arrived for the same node."""
        deadline = min((at for at in (self.deadline, new.deadline) if at is not None), default=None)
        # Only the stack knows whether a replacement is coming, and only it removes the node afterwards.
        terms = self if _RANK[self.origin] > _RANK[new.origin] else new
        return replace(
            terms,
            cause=self.cause if deadline == self.deadline else new.cause,
            deadline=deadline,
            give_up_at=terms.give_up_at if deadline is None else None,
            since=self.since,
            warned_at=self.warned_at if deadline == self.deadline else new.since,
            by_choice=terms.by_choice and deadline is None,
        )


_RANK = {Origin.CLI: 0, Origin.AGENT: 1, Origin.STACK: 2}


class Phase(StrEnum):
    DRAINING = "draining"
    DRAINED = "drained"
    REFUSED = "refused"
    OVERDUE = "overdue"


class PodOutcome(StrEnum):
    """What a drain has done to a pod."""

    RELEASED = "released"
    GIVEN_BACK = "given back"
    HANDED_OVER = "handed over"
    EVICTED = "evicted"
    LAST_CALL = "last call"


class PodReport(Value):
    namespace: str
    name: str
    verdict: str  # a `Verdict` or a `PodOutcome`, perhaps of a later release
    reason: str


class Override(Value):
    """A budget that holds a pod back, and when the pod's last call will override it."""

    namespace: str
    budget: str
    at: float


class Progress(Value):
    phase: Phase = Phase.DRAINING
    reason: str = ""
    unrouted_at: float | None = None  # when the node was taken out of load balancers
    drained_at: float | None = None
    pods: tuple[PodReport, ...] = ()
    overrides: tuple[Override, ...] = ()
    cut_off: int = 0  # pods stopped at their last call with nothing serving in their place
    accounts: tuple[Account, ...] = ()  # what its workloads have lost so far
    begun: bool = False  # nothing forbade the voluntary drain, so what it has changed since is no obstacle


class EventKind(StrEnum):
    WARNING = "warning"  # what a drain that was asked for is about to cost
    CORDONED = "cordoned"
    WAITING = "waiting"
    RELEASED = "released"
    GIVEN_BACK = "given-back"
    WITHDRAWN = "withdrawn"
    REJOINED = "rejoined"
    ADVICE = "advice"  # the change to a workload that would keep its pods' stops from failing requests
    EVICTED = "evicted"
    LAST_CALL = "last-call"
    LET_GO = "let-go"  # for another drainer to evict
    GONE = "gone"
    UNROUTED = "unrouted"
    DRAINED = "drained"
    REFUSED = "refused"
    OVERDUE = "overdue"
    ERROR = "error"  # a call failed, and will be made again


class DrainEvent(Value):
    """One line of a drain's timeline. `pod` is namespace/name."""

    node: str
    kind: EventKind
    pod: str = ""
    detail: str = ""


Reporter = Callable[[DrainEvent], None]
