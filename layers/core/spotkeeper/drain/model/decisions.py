"""What one pass of a drain is given, and what it decides."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from math import inf
from typing import Protocol

from spotkeeper.drain.model.deferrals import Deferral
from spotkeeper.drain.model.occupancy import RoomCache
from spotkeeper.drain.model.requests import DrainRequest
from spotkeeper.drain.model.targets import Targets
from spotkeeper.kube.model.networks import Policies, Service
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.scheduling import Node, Taint
from spotkeeper.kube.model.selectors import Labels
from spotkeeper.kube.model.webhooks import Webhook
from spotkeeper.kube.model.workloads import Admission, Budget, Claim, Namespace, Workload


class Verdict(StrEnum):
    HAND_OVER = "hand-over"
    EVICT = "evict"
    STOPPING = "stopping"
    LEAVE = "leave"
    KEPT = "kept"  # for the drainer that the guard has put off to evict, or not
    RETURNED = "returned"  # it was put back on the node, and moving it again would go round for ever
    ABANDONED = "abandoned"  # it was told to stop, and no kubelet removes it


HOLDING = (Verdict.HAND_OVER, Verdict.EVICT, Verdict.STOPPING)  # of pods that keep a node from being drained


class Act(StrEnum):
    RELEASE = "release"
    GIVE_BACK = "give-back"
    WITHDRAW = "withdraw"  # from its Services
    REJOIN = "rejoin"
    EVICT = "evict"
    ASK = "ask"  # an eviction that its budget will refuse: an operator may act on the request
    DELETE = "delete"  # one that its ReplicaSet would have deleted, or that is shutting down too slowly
    LAST_CALL = "last-call"
    LET_GO = "let-go"  # the guard is to pass its next eviction
    PROTECT = "protect"  # for longer from Karpenter


_EVICTIONS = (Act.EVICT, Act.DELETE)
STOPS = (*_EVICTIONS, Act.LAST_CALL)


class Pause(StrEnum):
    """Reasons to wait that pass in a moment, and are not worth a line of the timeline."""

    READING = "reading the cluster"
    QUEUED = "waiting its turn"


class Wait(Enum):
    """What leaves it open whether a pod can go."""

    READING = auto()
    ROOM = auto()
    SCHEDULING = auto()  # of its successor
    SUCCESSOR = auto()
    BUDGET = auto()


@dataclass(frozen=True, slots=True)
class DrainingPod:
    """A pod on a marked node, with what we did to it that a watch may not show yet."""

    pod: Pod
    request: DrainRequest
    seen_at: float = 0
    generation: int = 0  # how many pods of its owner came to this node in a row, each after we stopped one
    busy: Act | None = None  # asked for, and not answered yet
    stopped: bool = False
    hurried: bool = False  # we have cut its grace to the time left
    gone_at: float | None = None  # only just now: its successor may not be in any count yet
    failures: int = 0  # of our latest calls about it, in a row
    unreleasable: str | None = None  # why the API server refused to release it, or to take it back
    unwithdrawable: str | None = None  # why the API server refused to withdraw it
    call_seconds: int = 0  # how long the API server would take over its last call
    kubelet_gone: bool = False
    unrouted_at: float | None = None  # when its node was taken out of load balancers
    node_broken: bool = False  # its kubelet has long reported the node as not Ready
    by_karpenter: bool = False  # its node is Karpenter's
    karpenter_buys: bool = False  # for its node's pods, since it has tainted the node
    deferral: Deferral | None = None  # in a drain for the guard
    closing: tuple[Taint, ...] = ()  # then, the taints by which the drainer has closed its node

    @property
    def evicting(self) -> bool:
        return self.busy in _EVICTIONS

    @property
    def leaving(self) -> bool:
        return self.busy in STOPS or self.stopped or self.gone_at is not None or not self.pod.live

    @property
    def released(self) -> bool:
        return self.busy is Act.RELEASE or self.pod.release is not None

    @property
    def withdrawn(self) -> bool:
        return self.busy is Act.WITHDRAW or bool(self.pod.withdrawn)


@dataclass(frozen=True, slots=True)
class Advice:
    """Why a pod's stop may fail requests, and the change to its workload that would prevent it."""

    cause: str
    fix: str

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}"


@dataclass(slots=True)
class Decision:
    draining: DrainingPod
    verdict: Verdict = Verdict.EVICT
    reason: str = Pause.READING
    act: Act | None = None
    last_call: float = inf
    queued_at: float = inf  # its last call comes then at the latest, since so many others must follow it
    due: float = inf  # from then it waits only for its budget
    due_alone: float = inf  # the same, if no successor is on its way
    turn_at: float = inf  # it must be evicted by then, if others of its budget are to follow in time
    budget: Budget | None = None
    covered: bool = False  # its workload is whole without it
    unplaced: bool = False  # no node is known to have room for it
    exposed: bool = False  # it takes requests, through a Service or a host port
    node_bound: bool = False  # it takes some that reach it only through its own node
    unroutes: bool = False  # and it is time for that node to leave its load balancers
    waits_for: Wait | None = None
    over_budget: bool = False  # only its budget holds it back
    available: int | None = None  # with a release: the replicas that its workload has now
    dispensable: bool = False  # it is released, and need serve no longer
    withdrawal: Labels | None = None  # the labels to change
    overriding: bool = False  # the withdrawal does not ask its budget
    protected_until: float = 0  # from Karpenter
    as_daemon: bool = False  # its release is to make cluster-autoscaler take it for a DaemonSet's
    advice: Advice | None = None
    refusal: str | None = None  # why its voluntary drain must be undone

    @property
    def pod(self) -> Pod:
        return self.draining.pod

    @property
    def request(self) -> DrainRequest:
        return self.draining.request

    @property
    def booked(self) -> bool:
        """Whether its budget has allowed its disruption already."""
        return self.budget is not None and (self.draining.withdrawn or self.pod.name in self.budget.disrupted)

    @property
    def stops_at(self) -> float:
        """Unless its budget holds it, or it is covered sooner."""
        return min(self.due, self.queued_at)

    @property
    def since(self) -> float:
        return self.request.start or self.draining.seen_at

    def choose(self, act: Act | None, reason: str) -> None:
        self.act, self.reason = act, reason

    def wait(self, reason: str, waits_for: Wait | None = None, unplaced: bool = False) -> None:
        self.act, self.reason, self.waits_for = None, reason, waits_for
        self.unplaced |= unplaced


class ClusterCache(RoomCache, Protocol):
    """The cluster as far as it has been read. None means not yet: asking is what gets a thing read."""

    def namespace(self, name: str) -> Namespace | None: ...

    def workload(self, pod: Pod) -> Workload | None: ...

    def admission(self, pod: Pod) -> Admission | None: ...

    def webhooks(self) -> Sequence[Webhook] | None: ...

    def spot_nodes(self) -> Sequence[Node] | None: ...

    def claims(self, pod: Pod) -> Sequence[Claim] | None: ...

    def balanced(self) -> Sequence[Service] | None:
        """The Services of all namespaces that have node ports."""

    def targets(self, balancer: str, now: float) -> Targets | None:
        """None where they cannot be read, and not merely while they are unread."""

    def policies(self) -> Policies | None: ...

    def unlisted_since(self, pod: Pod, services: Collection[str], now: float) -> float | None:
        """Since when no EndpointSlice of these Services has listed the withdrawn pod."""
