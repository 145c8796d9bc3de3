"""Bringing a workload back to its share: how its pods are counted, which move, and when a move ends."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from spotkeeper.drain.model.decisions import ClusterCache
from spotkeeper.drain.policy import hand_over, verdicts
from spotkeeper.drain.policy.room import Fit, Room
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.workloads import Deployment, Workload
from spotkeeper.shares.model.revisions import Revision, Survey
from spotkeeper.shares.model.shares import SIDE_LABEL, Attempt, Declared, Share, Slot
from spotkeeper.shares.policy.slots import (
    free_ranks,
    has_own_cost,
    on_demand_target,
    ordinal_of,
    rank_of,
    side_at,
)
from spotkeeper.values import Market

LABELLING_SECONDS = 180  # a node with no market after this long is taken to have none coming
SCHEDULING_SECONDS = 60
MOVE_SECONDS = 600
MOST_AT_ONCE = 25  # of one workload: their successors must not run into the webhook's throttle
FIRST_WAIT = 120
LONGEST_WAIT = 6 * 3600


@dataclass(frozen=True)
class Move:
    """Pods to hand over, or to evict where `deployment` is None. With no pods, `note` may say why."""

    pods: Sequence[Pod] = ()
    deployment: Deployment | None = None
    note: str = ""


def report(survey: Survey, notes: Mapping[str, str]) -> list[Share]:
    """One share for each workload, its revisions summed. `notes` are by cohort."""
    workloads: dict[tuple[str, str, str], list[Revision]] = defaultdict(list)
    for cohort in survey.cohorts:
        workloads[cohort.namespace, cohort.name, cohort.kind].append(cohort)
    return [_share(workloads[key], survey, notes) for key in sorted(workloads)]


def _share(cohorts: list[Revision], survey: Survey, notes: Mapping[str, str]) -> Share:
    newest = max(
        cohorts, key=lambda cohort: cohort.replica_set.revision.zfill(20) if cohort.replica_set else ""
    )
    declared = newest.declared
    good = [(c.declared, c.replicas) for c in cohorts if isinstance(c.declared, Declared)]
    on_demand = sum(on_demand_target(*each) for each in good)
    actual = Counter(survey.market(pod.node) for cohort in cohorts for pod in cohort.pods)
    return Share(
        namespace=newest.namespace,
        kind=newest.kind,
        name=newest.name,
        spot_percent=None if isinstance(declared, str) else declared.spot_percent,
        min_on_demand=0 if isinstance(declared, str) else declared.min_on_demand,
        spot_target=sum(replicas for _, replicas in good) - on_demand,
        on_demand_target=on_demand,
        spot=actual[Market.SPOT],
        on_demand=actual[Market.ON_DEMAND],
        unknown=actual[None],
        note=declared if isinstance(declared, str) else max(notes.get(c.uid, "") for c in cohorts),
    )


def side_of(pod: Pod, survey: Survey) -> Market | None:
    """None while it is too soon to say. A node of no known market is not trusted to last."""
    host = survey.hosts.get(pod.node)
    if host is None:
        return None
    return survey.market(pod.node) or (Market.SPOT if survey.at - host.created > LABELLING_SECONDS else None)


def surplus(cohort: Revision, declared: Declared, survey: Survey) -> int:
    """On-demand pods above the target; negative for those below it."""
    on_demand = sum(survey.market(pod.node) is Market.ON_DEMAND for pod in cohort.pods)
    return on_demand - on_demand_target(declared, cohort.replicas)


def corrections(cohort: Revision, declared: Declared, survey: Survey) -> Iterator[tuple[Pod, Slot]]:
    """The pods whose side or rank is not that of where they run. A pod with a fitting rank keeps it."""
    replica_set = cohort.replica_set
    # Pods that are on their way have been promised the vacant ranks.
    if replica_set is None or (len(cohort.pods) < cohort.replicas and not replica_set.failure):
        return
    for side in Market:
        pods = [pod for pod in cohort.pods if (side_of(pod, survey) or pod.labels.get(SIDE_LABEL)) == side]
        vacant = dict.fromkeys(islice(free_ranks(declared, side), len(pods)))
        unranked = []
        for pod in sorted(pods, key=_seniority):
            rank = rank_of(pod.annotations)
            if rank in vacant:
                del vacant[rank]
            elif not has_own_cost(pod.annotations):
                unranked.append(pod)
                continue
            if pod.labels.get(SIDE_LABEL) != side:
                yield pod, Slot(side)
        yield from ((pod, Slot(side, rank)) for pod, rank in zip(unranked, vacant, strict=False))


def _seniority(pod: Pod) -> tuple[int, str]:
    return rank_of(pod.annotations) or ordinal_of(pod.name) or 0, pod.name


def hindrance(cohort: Revision, survey: Survey) -> str | None:
    """Why no pod may move now, as far as the survey alone can tell."""
    if cohort.released:
        return "pods are being handed over"
    if not survey.webhook:
        return "the webhook is off, so a successor could not be steered"
    if survey.draining:
        return "waiting for a drain to end"
    available = sum(hand_over.is_available(pod, cohort.replica_set, survey.at) for pod in cohort.pods)
    if not cohort.settled or not available == len(cohort.pods) == cohort.replicas:
        return "waiting for all of its pods to be available"
    if any(side_of(pod, survey) is None for pod in cohort.pods):
        return "waiting to learn a new node's market"
    return None


class Planner:
    """The moves of one pass, which share the cluster's room and quotas."""

    def __init__(self, survey: Survey, world: ClusterCache) -> None:
        self._survey, self._world = survey, world
        self._allowance = hand_over.Allowance()
        self._rooms = {
            side: Room(
                world, survey.marked | {name for name in survey.hosts if survey.market(name) is not side}
            )
            for side in Market
        }

    def plan(self, cohort: Revision, declared: Declared, deployment: Deployment | None) -> Move:
        workload = Workload(cohort.replica_set, deployment)
        namespace = self._world.namespace(cohort.namespace)
        if namespace is None or namespace.unreadable:
            return Move(note=f"its namespace cannot be read: {namespace.unreadable if namespace else ''}")
        if hand_over.rolling_out(workload):
            return Move(note=hand_over.ROLLING_OUT)
        drift = surplus(cohort, declared, self._survey)
        to = Market.SPOT if drift > 0 else Market.ON_DEMAND
        chosen: list[Pod] = []
        note = ""
        for pod in self._candidates(cohort, declared, to):
            claims = self._world.claims(pod) or ()
            budgets = namespace.budgets.selecting(pod.labels)
            if protection := verdicts.protection(pod, budgets):
                note = f"{pod.name} must not be disturbed: {protection}"
                continue
            obstacle = hand_over.obstacle(pod, workload, namespace, claims)
            obstacle = obstacle or self._allowance.lacking(pod, namespace)
            # A pod that must stop before its successor starts is moved only with a budget's consent.
            if obstacle and (chosen or cohort.replicas < 2 or not (budgets and budgets[0].allowed)):
                note = f"no hand-over ({obstacle}), and no disruption budget allows an eviction"
                continue
            if self._rooms[to].take(pod, verdicts.needs_with(pod, claims), not obstacle) is not Fit.YES:
                note = f"no room on {to}"
                continue
            if obstacle or deployment is None:
                return Move([pod], note=f"moving to {to}")
            self._allowance.spend(pod, namespace)
            chosen.append(pod)
            if len(chosen) == min(abs(drift), deployment.max_surge, MOST_AT_ONCE):
                break
        return Move(chosen, deployment, f"moving to {to}" if chosen else note)

    def _candidates(self, cohort: Revision, declared: Declared, to: Market) -> list[Pod]:
        """Those on unknown nodes first, then those that a scale-down would take first."""
        pods = [pod for pod in cohort.pods if side_of(pod, self._survey) is to.other]
        if cohort.replica_set is None:  # a StatefulSet's pod comes back on the side of its ordinal
            start = cohort.first_ordinal
            pods = [pod for pod in pods if side_at(declared, (ordinal_of(pod.name) or 0) - start + 1) is to]
        return sorted(
            pods, key=lambda pod: (not self._survey.market(pod.node), _seniority(pod)), reverse=True
        )


def next_attempt(last: Attempt | None, drift: int, now: float) -> Attempt | float:
    """The attempt to record, or the time before which none may be made. `now` is when the pods were read."""
    if last is None:
        return Attempt(now, drift, 1)
    if now <= last.at:  # another run has acted since
        return last.at
    wait = min(FIRST_WAIT * 2 ** min(last.failures - 1, 20), LONGEST_WAIT)
    if drift < last.drift or not last.failures or now > last.at + 2 * wait + MOVE_SECONDS:
        return Attempt(now, drift, 1)
    return last.at + wait if now < last.at + wait else Attempt(now, drift, last.failures + 1)


def moving(cohort: Revision, survey: Survey) -> list[Pod]:
    """The pods that were released for their share's sake. Once its node is marked, a pod is the drain's."""
    ours = (pod for pod in cohort.released if pod.release and pod.release.keep_until)
    return sorted((pod for pod in ours if pod.node not in survey.marked), key=lambda pod: pod.name)


def reason_to_undo(pod: Pod, cohort: Revision, deployment: Deployment | None, now: float) -> str | None:
    if pod.release is None or deployment is None or cohort.replicas < pod.release.replicas:
        return "its workload has shrunk"
    if cohort.replica_set and deployment.revision != cohort.replica_set.revision:
        return hand_over.ROLLING_OUT
    age = now - (pod.release.keep_until - move_seconds(cohort))
    if age > SCHEDULING_SECONDS and not all(each.node for each in cohort.pods):
        return "its successor found no node"
    if now > pod.release.keep_until:
        return "the move did not end in time"
    return hand_over.creation_failure(cohort.replica_set, now)


def move_seconds(cohort: Revision) -> int:
    return MOVE_SECONDS + (cohort.replica_set.min_ready_seconds if cohort.replica_set else 0)


def relieved(cohort: Revision, survey: Survey) -> list[Pod]:
    """The moving pods that the workload is whole without. Runs that overlap choose the same ones."""
    pods = moving(cohort, survey)
    lasting = (pod for pod in (*cohort.pods, *pods) if pod.node not in survey.marked)
    available = {pod.uid for pod in lasting if hand_over.is_available(pod, cohort.replica_set, survey.at)}
    spare = len(available) - cohort.replicas
    serving = [pod for pod in pods if pod.uid in available]
    return [pod for pod in pods if pod.uid not in available and spare >= 0] + serving[: max(spare, 0)]
