"""What the engine remembers of one node between passes. None of it is needed to take a drain over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from spotkeeper.drain.api import marks
from spotkeeper.drain.api.cache import FRESH_SECONDS
from spotkeeper.drain.model.decisions import Act, DrainingPod, Verdict
from spotkeeper.drain.model.requests import DrainEvent, DrainRequest, EventKind, Phase, Progress
from spotkeeper.drain.policy.verdicts import reason_to_leave
from spotkeeper.kube import nodes
from spotkeeper.kube.model.pods import Pod
from spotkeeper.values import Json

# Until then, a gone pod's successor may be missing from what we read of its new node.
REMEMBERED_SECONDS = FRESH_SECONDS + 1
STOPS = (Act.EVICT, Act.DELETE, Act.LAST_CALL)


@dataclass(frozen=True, slots=True)
class MarkedNode:
    name: str
    raw: Json
    order: DrainRequest | None
    progress: Progress | None

    @classmethod
    def parse(cls, raw: Json) -> "MarkedNode":
        raw["metadata"].pop("managedFields", None)
        raw.get("status", {}).pop("images", None)
        return cls(nodes.name_of(raw), raw, marks.request_of(raw), marks.progress_of(raw))


@dataclass(slots=True)
class PodMemory:
    """One pod's history with us."""

    pod: Pod
    seen_at: float
    generation: int
    busy: Act | None = None
    stopped: bool = False
    hurried: bool = False
    gone_at: float | None = None
    failures: int = 0
    failed_at: float = 0
    retry_at: float = 0
    refused_by: str | None = None  # the version of the budget that refused its eviction
    trouble: str = ""
    unreleasable: str = ""
    waiting: tuple[str, float] = ("", 0)  # for what, and since when
    told: str = ""


class NodeMemory:
    def __init__(self, node: MarkedNode, order: DrainRequest, report: Callable[[DrainEvent], None]) -> None:
        self.node = node
        self.order = order
        self.traces: dict[str, PodMemory] = {}
        self.cut_off = 0  # since progress was last written
        self.called = False
        self.released_any = False
        self.had_volumes = False
        self.emptied_at: float | None = None
        self.ending: Progress | None = None  # the refusal that is being written; no pod is touched meanwhile
        self.writing = False
        self.written_at = 0.0
        self.write_after = 0.0
        self._report = report
        self._stopped_generation: dict[str, int] = {}

    @property
    def quiet(self) -> bool:
        return not self.writing and not any(trace.busy for trace in self.traces.values())

    def tell(self, kind: EventKind, pod: object = "", detail: str = "") -> None:
        self._report(DrainEvent(node=self.node.name, kind=kind, pod=str(pod), detail=detail))

    def tell_change(self, before: Progress, after: Progress) -> None:
        if after.unrouted_at and not before.unrouted_at and after.phase is not Phase.REFUSED:
            self.tell(EventKind.UNROUTED, detail="taken out of load balancers")
        if after.phase not in (before.phase, Phase.DRAINING):
            self.tell(EventKind(after.phase), detail=after.reason)

    def relay(self, progress: Progress | None) -> None:
        """Tell what another process's engine has written since we last looked."""
        known = set(self.node.progress.pods if self.node.progress else ())
        for pod in progress.pods if progress else ():
            if pod not in known and pod.verdict != Verdict.STOPPING:
                self.tell(EventKind.WAITING, f"{pod.namespace}/{pod.name}", pod.reason)

    def note_stopping(self, trace: PodMemory) -> None:
        if trace.pod.owner:
            self._stopped_generation[trace.pod.owner.uid] = trace.generation

    def tenants(self, pods: Sequence[Pod], now: float) -> list[DrainingPod]:
        for pod in pods:
            if trace := self.traces.get(pod.uid):
                trace.pod = pod
            else:
                generation = self._stopped_generation.get(pod.owner.uid, -1) + 1 if pod.owner else 0
                self.traces[pod.uid] = PodMemory(pod, now, generation)
                self.had_volumes |= bool(pod.claims or pod.scratch_claims or pod.has_device)
        for uid in self.traces.keys() - {pod.uid for pod in pods}:
            self._note_absence(self.traces[uid], now)
        return [
            DrainingPod(
                trace.pod,
                self.order,
                releasing=trace.busy is Act.RELEASE,
                evicting=trace.busy in (Act.EVICT, Act.DELETE),
                stopping=trace.stopped or trace.busy is Act.LAST_CALL,
                hurried=trace.hurried,
                gone=trace.gone_at is not None,
                generation=trace.generation,
                seen_at=trace.seen_at,
                troubled=trace.failures > 0,
                unreleasable=trace.unreleasable,
            )
            for trace in self.traces.values()
        ]

    def _note_absence(self, trace: PodMemory, now: float) -> None:
        if trace.gone_at is None:
            trace.gone_at = now
        if trace.busy:  # its eviction is to be told first
            return
        if trace.told != EventKind.GONE and (trace.stopped or not reason_to_leave(trace.pod)):
            trace.told = EventKind.GONE
            self.tell(EventKind.GONE, trace.pod)
        if now - trace.gone_at > REMEMBERED_SECONDS:
            del self.traces[trace.pod.uid]
