"""Bringing a workload back to its share: how its pods are counted, which move, and when a move ends.

- Idle: no `surplus`, a `hindrance`, or too soon after a move that did not help (`next_move`).
- Started: the move is recorded, and then its pods are released. One that cannot be is evicted, alone.
  Where Karpenter is to buy their node, the successors are pinned to the market.
- Ended: each released pod leaves its Services and is stopped once it is covered (`endings`).
- Undone: all are given back if there is a `reason_to_undo`.

The released pods are the whole record of an open move, so any run can end it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from spotkeeper.drain.model.decisions import Act, ClusterCache
from spotkeeper.drain.policy import annotations, blockers, hand_over, verdicts, withdrawal
from spotkeeper.drain.policy.balancers import CHECK_SECONDS, Balancing
from spotkeeper.drain.policy.blockers import Surroundings
from spotkeeper.drain.policy.room import Fit, Room
from spotkeeper.drain.policy.withdrawal import Step
from spotkeeper.kube.model.markets import KARPENTER_MARKET, PINNED, capacity_labels
from spotkeeper.kube.model.objects import grouped
from spotkeeper.kube.model.pods import Pod, ordinal_of
from spotkeeper.kube.model.scheduling import HOSTNAME, Node
from spotkeeper.kube.model.workloads import Admission, Claim, Deployment, Namespace, Workload
from spotkeeper.shares.model.revisions import Revision, Snapshot
from spotkeeper.shares.model.shares import SIDE_LABEL, BadShare, Declared, MoveRecord, Slot
from spotkeeper.shares.policy import slots
from spotkeeper.values import Market

LABELLING_SECONDS = 180  # a node with no market after this long is taken to have none coming
SCHEDULING_SECONDS = 60
BUYING_SECONDS = 300  # for Karpenter to bring a node
PIN_SECONDS = 15  # from a release until its successor has been admitted
MOVE_SECONDS = 600
MOST_AT_ONCE = 25  # of one workload: their successors must not run into the webhook's throttle
FIRST_WAIT = 120
LONGEST_WAIT = 6 * 3600


@dataclass(frozen=True)
class ShareMove:
    """Pods to hand over, or to evict where `deployment` is None. With no pods, `note` may say why."""

    pods: Sequence[Pod] = ()
    deployment: Deployment | None = None
    note: str | None = None
    pin: Mapping[str, str] = field(default_factory=dict)


def counted_market(pod: Pod, snapshot: Snapshot) -> Market | None:
    """None while it is too soon to say. A node of no known market is not trusted to last."""
    node = snapshot.nodes.get(pod.node)
    unlabelled = node is not None and snapshot.at - node.created > LABELLING_SECONDS
    return snapshot.market(pod.node) or (Market.SPOT if unlabelled else None)


def surplus(revision: Revision, snapshot: Snapshot) -> int | None:
    """On-demand pods above the target, and negative for those below it. None for a bad declaration."""
    if isinstance(revision.declared, BadShare):
        return None
    on_demand = sum(snapshot.market(pod.node) is Market.ON_DEMAND for pod in revision.pods)
    return on_demand - slots.on_demand_target(revision.declared, revision.replicas)


def corrections(revision: Revision, snapshot: Snapshot) -> Iterator[tuple[Pod, Slot]]:
    """The pods whose market or rank is not that of where they run. A pod with a fitting rank keeps it."""
    owner, declared = revision.replica_set, revision.declared
    if owner is None or isinstance(declared, BadShare):
        return
    if len(revision.pods) < revision.replicas and not owner.failure:
        return  # pods that are on their way have been promised the vacant ranks
    by_market = grouped(revision.pods, lambda p: counted_market(p, snapshot) or p.labels.get(SIDE_LABEL))
    for market in Market:
        pods = by_market.get(market, [])
        vacant = dict.fromkeys(islice(slots.free_ranks(declared, market), len(pods)))
        unranked = []
        for pod in sorted(pods, key=_seniority):
            rank = slots.rank_of(pod.annotations)
            if rank in vacant:
                del vacant[rank]
            elif not slots.has_own_cost(pod.annotations):
                unranked.append(pod)
                continue
            if pod.labels.get(SIDE_LABEL) != market:
                yield pod, Slot(market)
        yield from ((pod, Slot(market, rank)) for pod, rank in zip(unranked, vacant, strict=False))


def _seniority(pod: Pod) -> tuple[int, str]:
    return slots.rank_of(pod.annotations) or ordinal_of(pod.name) or 0, pod.name


def hindrance(revision: Revision, snapshot: Snapshot) -> str | None:
    """Why no pod may move now, as far as the snapshot alone can tell."""
    if revision.released:
        return "pods are being handed over"
    if not snapshot.webhook:
        return "the webhook is off, so a successor could not be steered"
    if snapshot.draining:
        return "waiting for a drain to end"
    available = sum(map(_tally(revision, snapshot).is_available, revision.pods))
    if not revision.settled or not available == len(revision.pods) == revision.replicas:
        return "waiting for all of its pods to be available"
    if any(counted_market(pod, snapshot) is None for pod in revision.pods):
        return "waiting to learn a new node's market"
    return None


class Planner:
    """The moves of one pass, which share the cluster's room and quotas."""

    def __init__(self, snapshot: Snapshot, cache: ClusterCache) -> None:
        self._snapshot, self._cache = snapshot, cache
        self._allowance = hand_over.Allowance()
        closed = {to: {name for name in snapshot.nodes if snapshot.market(name) is not to} for to in Market}
        self._rooms = {to: Room(cache, snapshot.marked | closed[to], steered=True) for to in Market}

    def plan(
        self, revision: Revision, drift: int, deployment: Deployment | None, insist: bool = False
    ) -> ShareMove:
        """`drift` is the revision's `surplus`. To `insist` is to pin successors even where there is room."""
        workload = Workload(revision.replica_set, deployment, revision.pods)
        namespace = self._cache.namespace(revision.namespace)
        if namespace is None or namespace.unreadable:
            why = namespace.unreadable if namespace else ""
            return ShareMove(note=f"its namespace cannot be read: {why}")
        if workload.rolling_out:
            return ShareMove(note=hand_over.ROLLING_OUT)
        to = Market.SPOT if drift > 0 else Market.ON_DEMAND
        chosen: list[Pod] = []
        note = pin = None
        for pod in self._candidates(revision, to):
            claims = self._cache.claims(pod) or ()
            budgets = namespace.budgets.selecting(pod.labels)
            if blocker := self._blocker(pod, workload, namespace, claims):
                note = f"{pod.name} must not be disturbed: {blocker}"
                continue
            obstacle = hand_over.obstacle(pod, workload, namespace, claims)
            obstacle = obstacle or self._allowance.lacking(pod, namespace)
            # A pod that must stop before its successor starts is moved only with a budget's consent.
            if obstacle and (chosen or revision.replicas < 2 or not (budgets and budgets[0].allowed)):
                note = f"no hand-over ({obstacle}), and no disruption budget allows an eviction"
                continue
            its_pin = {} if obstacle else pin_for(pod, self._snapshot.nodes[pod.node], to)
            constraints = verdicts.constraints_of(pod, claims)
            # admit cannot tell one successor from another, so all of a move have the same pin.
            pinning = pin or (insist and its_pin)
            if not pinning and self._rooms[to].take(pod, constraints, not obstacle) is Fit.YES:
                its_pin = {}
            elif not its_pin or (chosen and its_pin != pin):
                note = f"no room on {to}"
                continue
            pin = its_pin
            if obstacle or deployment is None:
                return ShareMove([pod], note=f"moving to {to}")
            self._allowance.spend(pod, namespace)
            chosen.append(pod)
            if len(chosen) == min(abs(drift), deployment.max_surge, MOST_AT_ONCE):
                break
        return ShareMove(chosen, deployment, f"moving to {to}" if chosen else note, pin or {})

    def _blocker(
        self, pod: Pod, workload: Workload, namespace: Namespace, claims: Sequence[Claim]
    ) -> str | None:
        node = self._snapshot.nodes.get(pod.node)
        if protected := node and annotations.node_protection(node.annotations, by_choice=True):
            return f"its node is {protected}"
        # Only a drain takes a node out of its load balancers. A long sleep outlasts their health checks.
        local = Balancing(pod, namespace, self._cache, self._snapshot.at).local
        if (route := next((each for each in local if each.lag), None)) and pod.pause < CHECK_SECONDS:
            return f"the traffic policy of {route.service.name} is Local, so its node would fail requests"
        if workload.replica_set is None:
            workload = self._cache.workload(pod) or workload
        around = Surroundings(namespace, claims, workload, self._cache.admission(pod) or Admission())
        return next((each.reason for each in blockers.of_pod(pod, around, self._snapshot.at)), None)

    def _candidates(self, revision: Revision, to: Market) -> list[Pod]:
        """Those on unknown nodes first, then those that a scale-down would take first."""
        snapshot, declared = self._snapshot, revision.declared
        pods = [pod for pod in revision.pods if counted_market(pod, snapshot) is to.other]
        # A StatefulSet's pod comes back in the market of its ordinal.
        if revision.replica_set is None and isinstance(declared, Declared):
            ranks = ((pod, (ordinal_of(pod.name) or 0) - revision.first_ordinal + 1) for pod in pods)
            pods = [pod for pod, rank in ranks if slots.market_at(declared, rank) is to]
        return sorted(pods, key=lambda pod: (not snapshot.market(pod.node), _seniority(pod)), reverse=True)


def pin_for(pod: Pod, node: Node, to: Market) -> dict[str, str]:
    """Selects a node like the pod's own on the other market. Empty where Karpenter would buy none.

    The successor stays in the pod's domain of each hard spread, which the move so leaves as it was.
    """
    keys = {rule.topology_key for rule in pod.constraints.spreads} - {HOSTNAME}
    changed = {**capacity_labels(to), KARPENTER_MARKET: to, HOSTNAME: None}
    labels = {key: value for key, value in {**node.labels, **changed}.items() if value is not None}
    if KARPENTER_MARKET not in node.labels or keys & changed.keys():
        return {}
    if not pod.constraints.selects(replace(node, labels=labels)):
        return {}
    return {key: labels[key] for key in (KARPENTER_MARKET, *sorted(keys)) if key in labels}


def stranded(revision: Revision, snapshot: Snapshot) -> list[Pod]:
    """Pinned pods that wait for a node with no old pod to stand in. Their own successors will be free."""
    waiting = [pod for pod in revision.pods if PINNED in pod.annotations and not pod.node]
    spare = len(revision.pods) - revision.replicas  # the ReplicaSet removes those itself
    return waiting[len(moving(revision, snapshot)) + max(spare, 0) :]


def next_move(last: MoveRecord | None, drift: int, now: float) -> MoveRecord | float:
    """The move to record, or the time before which none may be made. `now` is when the pods were read."""
    if last is None:
        return MoveRecord(now, drift, 1)
    if now <= last.at:  # another run has acted since
        return last.at
    wait = min(FIRST_WAIT * 2 ** min(last.failures - 1, 20), LONGEST_WAIT)
    if drift < last.drift or not last.failures or now > last.at + 2 * wait + MOVE_SECONDS:
        return MoveRecord(now, drift, 1)
    return last.at + wait if now < last.at + wait else MoveRecord(now, drift, last.failures + 1)


def moving(revision: Revision, snapshot: Snapshot) -> list[Pod]:
    """The pods that were released for their share's sake. Once its node is marked, a pod is the drain's."""
    ours = (pod for pod in revision.released if pod.release and pod.release.keep_until)
    return sorted((pod for pod in ours if pod.node not in snapshot.marked), key=lambda pod: pod.name)


def reason_to_undo(revision: Revision, snapshot: Snapshot, deployment: Deployment | None) -> str | None:
    tally, now = _tally(revision, snapshot), snapshot.at
    for pod in moving(revision, snapshot):
        if pod.release is None or deployment is None or tally.has_shrunk(pod):
            return "its workload has shrunk"
        if revision.replica_set and deployment.revision != revision.replica_set.revision:
            return hand_over.ROLLING_OUT
        age = now - (pod.release.keep_until - move_seconds(revision))
        for each in revision.pods:
            if not each.node and age > (BUYING_SECONDS if PINNED in each.annotations else SCHEDULING_SECONDS):
                return "its successor found no node"
        if now > pod.release.keep_until:
            return "the move did not end in time"
        if tally.failure:
            return tally.failure
    return None


def move_seconds(revision: Revision) -> int:
    return MOVE_SECONDS + (revision.replica_set.min_ready_seconds if revision.replica_set else 0)


def endings(
    revision: Revision, snapshot: Snapshot, cache: ClusterCache, refusals: Mapping[str, str]
) -> Iterator[tuple[Pod, Step]]:
    """The next step of each moving pod that has one. Runs that overlap choose the same ones."""
    tally = _tally(revision, snapshot)
    for pod in sorted(moving(revision, snapshot), key=tally.is_available):
        balancing = Balancing(pod, cache.namespace(pod.namespace), cache, snapshot.at)
        began = pod.release.keep_until - move_seconds(revision) if pod.release else snapshot.at
        if tally.covers(pod, unused=balancing.unused(tally.successors, insist_since=began)):
            tally.stand_down(pod)
            yield (
                pod,
                withdrawal.next_step(pod, cache, tally.peers, snapshot.at, refused=refusals.get(pod.uid)),
            )
        elif pod.withdrawn:
            yield pod, Step(Act.REJOIN)


def _tally(revision: Revision, snapshot: Snapshot) -> hand_over.Tally:
    workload = Workload(revision.replica_set, None, revision.pods)
    return hand_over.Tally(workload, snapshot.marked, snapshot.at, moving(revision, snapshot))
