"""What the controller remembers of one node between passes. None of it is needed to take a drain over."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from spotkeeper.drain.api import marks
from spotkeeper.drain.api.surveys import FRESH_SECONDS
from spotkeeper.drain.controller.books import Book
from spotkeeper.drain.model.decisions import DrainingPod, Verdict
from spotkeeper.drain.model.deferrals import Deferral, Drainer
from spotkeeper.drain.model.requests import DrainEvent, DrainRequest, EventKind, Phase, Progress, Reporter
from spotkeeper.drain.policy.deferrals import closing_taints, drainer_of
from spotkeeper.drain.policy.verdicts import reason_to_leave
from spotkeeper.kube import nodes
from spotkeeper.kube.model.pods import Pod
from spotkeeper.names import NODE_POOL_LABEL
from spotkeeper.values import Json

# Until then, a gone pod's successor may be missing from what we read of its new node.
REMEMBERED_SECONDS = FRESH_SECONDS + 1


@dataclass(frozen=True, slots=True)
class MarkedNode:
    name: str
    raw: Json
    request: DrainRequest | None
    progress: Progress | None
    deferral: Deferral | None  # where the drain is for the guard

    @classmethod
    def parse(cls, raw: Json) -> Self:
        raw["metadata"].pop("managedFields", None)
        raw.get("status", {}).pop("images", None)
        request = marks.request_of(raw)
        deferral = marks.deferral_of(raw) if request and request.guarded else None
        return cls(nodes.name_of(raw), raw, request, marks.progress_of(raw), deferral)

    def traits(self, now: float) -> Json:
        """The fields that its `DrainingPod`s take from it, where they are set."""
        gone = nodes.is_kubelet_gone(self.raw)
        found = {
            "kubelet_gone": gone,
            "node_broken": not gone and nodes.is_broken(self.raw, now),
            "unrouted_at": self.progress and self.progress.unrouted_at,
            "by_karpenter": NODE_POOL_LABEL in self.raw["metadata"].get("labels", {}),
            "karpenter_buys": drainer_of(self.raw, user="") is Drainer.KARPENTER,
            "deferral": self.deferral,
            "closing": self.deferral and closing_taints(self.raw),
        }
        return {name: value for name, value in found.items() if value}


@dataclass(slots=True)
class PodMemory:
    """What the decisions see of one pod, and what only its retries and its timeline need."""

    node: "NodeMemory"
    draining: DrainingPod
    tried_at: float = 0  # when the first of its latest calls that failed in a row was made
    failed_at: float = 0
    retry_at: float = 0
    ask_at: float = 0
    refused_by: str | None = None  # the version of the budget that refused its eviction
    trouble: str | None = None
    waiting: tuple[str, float] | None = None  # for what, and since when
    told_wait: str | None = None
    told_gone: bool = False


@dataclass(eq=False)
class NodeMemory:
    node: MarkedNode
    request: DrainRequest
    report: Reporter
    pods: dict[str, PodMemory] = field(default_factory=dict)
    stopped_generation: dict[str, int] = field(default_factory=dict)  # by owner
    advised: set[str | None] = field(default_factory=set)  # by owner
    cut_off: int = 0  # since progress was last written
    book: Book | None = None
    begun: bool = False  # nothing forbade its voluntary drain
    called: bool = False
    released_any: bool = False
    had_volumes: bool = False
    emptied_at: float | None = None
    ending: Progress | None = None  # the refusal that is being written; no pod is touched meanwhile
    writing: bool = False
    written_at: float = 0
    unrecorded: tuple[Progress, float] | None = None  # an outcome that its Node has not taken, and since when
    write_seconds: float = 0
    write_after: float = 0

    @property
    def quiet(self) -> bool:
        return not self.writing and not any(known.draining.busy for known in self.pods.values())

    def tell(self, kind: EventKind, pod: object = "", detail: str = "") -> None:
        self.report(DrainEvent(node=self.node.name, kind=kind, pod=str(pod), detail=detail))

    def tell_change(self, before: Progress, after: Progress) -> None:
        if after.unrouted_at and not before.unrouted_at and after.phase is not Phase.REFUSED:
            self.tell(EventKind.UNROUTED, detail="taken out of load balancers")
        if after.phase not in (before.phase, Phase.DRAINING):
            self.tell(EventKind(after.phase), detail=after.reason)

    def relay(self, progress: Progress | None) -> None:
        """Tell what another process's controller has written since we last looked."""
        known = set(self.node.progress.pods if self.node.progress else ())
        for pod in progress.pods if progress else ():
            if pod not in known and pod.verdict != Verdict.STOPPING:
                self.tell(EventKind.WAITING, f"{pod.namespace}/{pod.name}", pod.reason)

    def observe(self, pods: Sequence[Pod], now: float) -> list[DrainingPod]:
        """Take in the pods that are on the node. Gives them, and those that have only just gone."""
        for pod in pods:
            if (known := self.pods.get(pod.uid)) is None:
                generation = self.stopped_generation.get(pod.owner.uid, -1) + 1 if pod.owner else 0
                self.pods[pod.uid] = PodMemory(self, DrainingPod(pod, self.request, now, generation))
                self.had_volumes |= bool(pod.claims or pod.scratch_claims or pod.has_device)
            elif known.draining.pod is not pod or known.draining.request is not self.request:
                known.draining = replace(known.draining, pod=pod, request=self.request)
        for uid in self.pods.keys() - {pod.uid for pod in pods}:
            self._note_absence(self.pods[uid], now)
        return [known.draining for known in self.pods.values()]

    def _note_absence(self, known: PodMemory, now: float) -> None:
        gone_at = known.draining.gone_at or now
        draining = known.draining = replace(known.draining, request=self.request, gone_at=gone_at)
        if draining.busy:  # its eviction is to be told first
            return
        if not known.told_gone and (draining.stopped or not reason_to_leave(draining.pod)):
            known.told_gone = True
            self.tell(EventKind.GONE, draining.pod)
        if now - gone_at > REMEMBERED_SECONDS:
            del self.pods[draining.pod.uid]
