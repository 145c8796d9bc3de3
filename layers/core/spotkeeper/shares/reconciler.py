"""Keeping each workload at its share, by the moves that `policy.moves` describes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from spotkeeper.aws.table import Table
from spotkeeper.clock import Clock
from spotkeeper.drain.api import pods
from spotkeeper.drain.api.advice import advise
from spotkeeper.drain.api.balancers import TargetPoller
from spotkeeper.drain.api.budgets import BudgetRefusal
from spotkeeper.drain.api.networks import Unlistings
from spotkeeper.drain.model.decisions import Act
from spotkeeper.drain.model.targets import ReadTargets
from spotkeeper.drain.policy.withdrawal import Step
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.nodes import unless_deleted
from spotkeeper.metrics import Metric
from spotkeeper.shares import store
from spotkeeper.shares.api.revisions import (
    BlockingCache,
    mark_node,
    mark_pod,
    pin_successor,
    read_deployment,
    read_snapshot,
)
from spotkeeper.shares.model.revisions import Revision, Snapshot
from spotkeeper.shares.model.shares import MoveRecord, Pin, Share
from spotkeeper.shares.policy import moves
from spotkeeper.shares.policy.status import shares_of
from spotkeeper.telemetry import log, measure

SHORTEST_REST = 0.5
LEAST_SECONDS = 5  # a run that starts late still does some of its work
MOST_MOVING = 50  # in one cluster; no further workload starts a move above this


def read_shares(api: Api, clock: Clock) -> list[Share]:
    """Declared against actual, and why they differ. Writes nothing."""
    snapshot = read_snapshot(api, clock)
    planner = moves.Planner(snapshot, BlockingCache(api, snapshot))
    notes = {
        each.uid: moves.hindrance(each, snapshot)
        or planner.plan(each, drift, read_deployment(api, each)).note
        for each in snapshot.revisions
        if (drift := moves.surplus(each, snapshot))
    }
    return shares_of(snapshot, notes)


def keep_shares(
    api: Api, table: Table, clock: Clock, cluster: str, until: float, read_targets: ReadTargets | None = None
) -> list[Share]:
    """Follows its moves until they end or `until` comes. With none to follow it returns at once."""
    run = _ShareRun(
        api, table, clock, cluster, max(until, clock.now() + LEAST_SECONDS), TargetPoller(read_targets)
    )
    snapshot = read_snapshot(api, clock)
    for node in snapshot.nodes.values() if snapshot.webhook else ():
        if clock.now() < run.stop_at:
            with _isolated(cluster, f"node {node.name}"):
                mark_node(api, node)
    revisions = snapshot.revisions
    while busy := run.turn(snapshot):
        # Reading takes no more than a fifth of the time, however large the cluster.
        rest = max(SHORTEST_REST, 4 * snapshot.took)
        if clock.now() + rest > until:
            break
        clock.sleep(rest)
        snapshot = read_snapshot(api, clock, busy)
        revisions = [*(each for each in revisions if each.namespace not in busy), *snapshot.revisions]
    shares = shares_of(replace(snapshot, revisions=revisions), run.notes)
    _tell(cluster, shares)
    return shares


@dataclass
class _ShareRun:
    api: Api
    table: Table
    clock: Clock
    cluster: str
    stop_at: float
    poller: TargetPoller
    notes: dict[str, str | None] = field(default_factory=dict)
    moving: int = 0
    refusals: dict[str, str] = field(default_factory=dict)  # of withdrawals, by the pod's UID
    unlistings: Unlistings = field(default_factory=Unlistings)

    def turn(self, snapshot: Snapshot) -> set[str]:
        """Gives the namespaces in which a move is open."""
        cache = BlockingCache(self.api, snapshot, self.unlistings, self.poller)
        planner = moves.Planner(snapshot, cache)
        self.moving = sum(len(revision.released) for revision in snapshot.revisions)
        busy = set()
        for revision in sorted(snapshot.revisions, key=lambda revision: not revision.released):
            if self.clock.now() < self.stop_at:
                self.notes.pop(revision.uid, None)
                with _isolated(self.cluster, f"{revision.namespace}/{revision.name}"):
                    if self._keep(revision, snapshot, planner, cache):
                        busy.add(revision.namespace)
        return busy

    def _keep(
        self, revision: Revision, snapshot: Snapshot, planner: moves.Planner, cache: BlockingCache
    ) -> bool:
        if busy := bool(moves.moving(revision, snapshot)):
            self._finish(revision, snapshot, cache)
        for pod in moves.stranded(revision, snapshot):
            pods.evict(self.api, pod)  # no budget guards a pod that is Pending
        # First, because admit chooses a successor's market by these labels.
        for pod, slot in moves.corrections(revision, snapshot):
            if self.clock.now() > self.stop_at:
                return busy
            mark_pod(self.api, pod, slot)
        if drift := moves.surplus(revision, snapshot):
            if hindrance := moves.hindrance(revision, snapshot):
                self.notes[revision.uid] = hindrance
            elif self.moving < MOST_MOVING:
                return self._start(revision, drift, snapshot.at, planner)
        return busy

    def _start(self, revision: Revision, drift: int, read_at: float, planner: moves.Planner) -> bool:
        key, now = f"{self.cluster}#{revision.uid}", self.clock.now
        last = store.read_move(self.table, key)
        record = moves.next_move(last, abs(drift), read_at)
        if not isinstance(record, MoveRecord):
            wait = max(record - now(), 0)
            self.notes[revision.uid] = f"the last move has not helped; the next is in {wait:.0f} s"
            return False
        # After a move that did not help, every other try is pinned: the room may be on nodes of either kind.
        move = planner.plan(revision, drift, read_deployment(self.api, revision), record.failures % 2 == 0)
        self.notes[revision.uid] = move.note
        # Of two runs that overlap, only one gets to write this.
        if not move.pods or not store.write_move(self.table, key, replace(record, at=now()), last):
            return False
        for pod in move.pods:
            if move.deployment and revision.replica_set:
                if move.pin:
                    pin_successor(
                        self.api, pod, Pin(selector=dict(move.pin), until=now() + moves.PIN_SECONDS)
                    )
                keep_until = now() + moves.move_seconds(revision)
                pods.release(self.api, pod, revision.replica_set, move.deployment, keep_until)
            else:
                pods.evict(self.api, pod)
            self.moving += 1
            log.info("share_move", extra={"cluster": self.cluster, "pod": str(pod), "reason": move.note})
        return True

    def _finish(self, revision: Revision, snapshot: Snapshot, cache: BlockingCache) -> None:
        moving = moves.moving(revision, snapshot)
        if why := moves.reason_to_undo(revision, snapshot, read_deployment(self.api, revision)):
            for pod in moving:
                pods.give_back(self.api, pod)
                log.info("share_move_undone", extra={"cluster": self.cluster, "pod": str(pod), "reason": why})
            return
        with suppress(BudgetRefusal):  # the budget may not have counted the successor yet
            endings = moves.endings(revision, snapshot, cache, self.refusals)
            stopped = sum(self._end(pod, step, cache) for pod, step in endings)
            # Clear the record of a move that reached the target, so that the next drift need not wait.
            if stopped == len(moving) and moves.surplus(revision, snapshot) == 0:
                key, cleared = f"{self.cluster}#{revision.uid}", MoveRecord(self.clock.now(), 0, 0)
                store.write_move(self.table, key, cleared, store.read_move(self.table, key))

    def _end(self, pod: Pod, step: Step, cache: BlockingCache) -> bool:
        """True if the pod was stopped."""
        namespace = cache.namespace(pod.namespace)
        budgets = namespace.budgets.selecting(pod.labels) if namespace else []
        if step.act is Act.WITHDRAW:
            try:
                pods.withdraw(self.api, pod, step.labels, self.clock.now(), budgets)
            except ClusterError as error:
                if error.transient:
                    raise
                self.refusals[pod.uid] = str(error)  # the next turn sees whether another run was quicker
        elif step.act is Act.REJOIN:
            pods.rejoin(self.api, pod)
        elif step.act is Act.EVICT:
            booked = pod.withdrawn or any(pod.name in each.disrupted for each in budgets)
            (pods.evict_booked if booked else pods.evict)(self.api, pod)
        if step.advice:
            advise(self.api, pod, step.advice)
        return step.act is Act.EVICT


@contextmanager
def _isolated(cluster: str, subject: str) -> Iterator[None]:
    """One workload's trouble never stops the others, unless the cluster itself is out of reach."""
    try:
        with unless_deleted():
            yield
    except SpotkeeperError as error:
        if isinstance(error, ClusterError) and error.unreachable:
            raise
        log.warning("share_error", extra={"cluster": cluster, "reason": f"{subject}: {error}"})


def _tell(cluster: str, shares: list[Share]) -> None:
    for share in shares:
        if share.note:
            where = {"cluster": cluster, "workload": f"{share.namespace}/{share.name}"}
            log.info("share_not_met", extra={**where, "reason": share.note})
    if declared := [share for share in shares if share.spot_percent is not None]:
        target, actual = sum(share.spot_target for share in declared), sum(share.spot for share in declared)
        measure({Metric.SPOT_PODS_TARGET: target, Metric.SPOT_PODS_ACTUAL: actual}, cluster=cluster)
