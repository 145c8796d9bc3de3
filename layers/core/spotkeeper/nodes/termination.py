"""The go-between of the table and one cluster: departures become orders on nodes, and progress goes back.

It works on with the table down, from the nodes alone, and it clears a node away once EC2 says it is down.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from spotkeeper.aws import messages
from spotkeeper.aws.session import AwsError
from spotkeeper.capacity import notices
from spotkeeper.capacity.announcer import Milestone, describe
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import RECLAIMS, Cause, Departure
from spotkeeper.capacity.model.groups import Instance
from spotkeeper.capacity.model.notices import NOTICE_SECONDS, Notice
from spotkeeper.capacity.model.state import PoolState
from spotkeeper.capacity.policy import endings
from spotkeeper.capacity.providers import instances
from spotkeeper.drain.api import marks
from spotkeeper.drain.model.requests import DrainEvent, DrainRequest, Origin, Phase, PodReport, Progress
from spotkeeper.drain.policy import outcomes
from spotkeeper.kube import nodes
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.nodes import inventory, out_of_service
from spotkeeper.nodes.cordon import announce_cordon, cordon
from spotkeeper.telemetry import Metric, log, measure
from spotkeeper.values import Json

WORKERS = 8
EC2_SECONDS = 1.5  # between asking EC2 about instances that may be down
TABLE_PAUSE_SECONDS = 5  # a table that hangs is not asked on every turn
RECORD_SECONDS = 20  # a function cordons first and records after, so a young order may have no departure yet
ARRIVED_SECONDS = 10  # for a new node's DaemonSets to start and lift their taints


class TerminationController:
    def __init__(self, context: Context, cluster: str, unrecorded: Departure | None) -> None:
        self.context = context
        self.cluster = cluster
        self.saw_at = 0.0  # when the cluster last answered
        self.seated = False  # others have left the cluster to this execution
        self.has_deadlines = False
        self._started = context.clock.now()
        self._unrecorded = unrecorded
        self._departures: dict[str, Departure] = {}
        self._ledgers: dict[str, PoolState] = {}
        self._table_failed_at: float | None = None
        self._instances: dict[str, Instance] = {}
        self._asked_ec2_at = 0.0
        self._ready_since: dict[str, float] = {}
        self._hooked: set[str] = set()
        self._prepared: set[str] = set()
        self._saved: dict[str, tuple[Progress, float]] = {}
        self._fates: dict[str, dict[str, PodReport]] = {}  # by node and pod

    def hear(self, step: DrainEvent) -> None:
        """Called on the engine's thread."""
        known = self._fates.setdefault(step.node, {})
        if fate := outcomes.fate_after(step, known.get(step.pod)):
            known[step.pod] = fate

    def must_stay(self) -> bool:
        """Whether a node that nobody else knows of is still to be cordoned."""
        lost = self._unrecorded
        return bool(lost and not lost.cordoned_at and self.context.clock.now() < (lost.deadline or 0))

    def is_waited_on(self) -> bool:
        """While the cluster is unreachable: whether this execution is the one to keep trying."""
        self._read_table()
        now = self.context.clock.now()
        open_ = [d for d in self._departures.values() if endings.needs_drainer(d, now)]
        # Each notice has an execution. That of the newest one stays, and the rest free their concurrency.
        newest = max((departure.noticed_at for departure in open_), default=None)
        return self.must_stay() or (newest is not None and newest <= self._started)

    def has_work(self, api: Api) -> bool:
        self._departures = {}
        if self._is_busy(marks.marked_nodes(api)):
            return True
        self._read_table()
        return self._is_busy([])

    def turn(self, api: Api) -> bool:
        """Whether there is more to do."""
        marked = marks.marked_nodes(api)
        self._read_table()  # after the nodes: whoever orders a voluntary drain has written its departure
        now = self.saw_at = self.context.clock.now()
        found = {id: node for node in marked if (id := nodes.instance_id_of(node))}
        due = {id: d for id, d in self._departures.items() if d.wants_drain and not d.cleared_at}
        coming = {self._replacement(d) for d in due.values() if d.forced and not d.drained_at} - {""}
        found |= inventory.nodes_of(api, (due.keys() | coming - self._ready_since.keys()) - found.keys())
        for id in coming:
            if inventory.takes_pods(found.get(id)):
                self._ready_since.setdefault(id, now)
        self._ask_ec2(found, due, now)
        self.has_deadlines = any(d.forced and not d.drained_at for d in due.values())

        work = [partial(self._keep, api, departure, found.get(id)) for id, departure in due.items()]
        work += [partial(self._keep_orphan, api, id, node) for id, node in found.items() if id not in due]
        with ThreadPoolExecutor(WORKERS) as threads:
            list(threads.map(self._guarded, work))
        return self._is_busy(marked)

    def _is_busy(self, marked: list[Json]) -> bool:
        now = self.context.clock.now()

        def needs_us(node: Json) -> bool:
            order, progress = marks.request_of(node), marks.progress_of(node)
            if order is None:
                return False
            if order.deadline is not None and now > order.deadline + endings.GIVE_UP_SECONDS:
                return False
            return order.origin is Origin.STACK or progress is None or progress.phase is Phase.DRAINING

        return any(map(needs_us, marked)) or any(
            endings.needs_drainer(d, now) for d in self._departures.values()
        )

    def _read_table(self) -> None:
        table = self.context.table
        with self._table_may_fail() as worth_trying:
            if worth_trying:
                self._departures = {
                    id: d for id, d in table.departures().items() if d.cluster == self.cluster
                }
                pools = {d.pool for d in self._departures.values() if d.forced and not d.drained_at}
                self._ledgers = {pool: table.ledger(pool) for pool in pools}
                self._table_failed_at = None
        if self._unrecorded and self.must_stay():
            self._departures.setdefault(self._unrecorded.instance_id, self._unrecorded)

    @contextmanager
    def _table_may_fail(self) -> Iterator[bool]:
        now = self.context.clock.now
        try:
            yield self._table_failed_at is None or now() > self._table_failed_at + TABLE_PAUSE_SECONDS
        except AwsError as error:
            if self._table_failed_at is None:
                log.error("table_unreachable", cluster=self.cluster, reason=str(error))
            self._table_failed_at = now()

    def _replacement(self, departure: Departure) -> str:
        return self._ledgers.get(departure.pool, PoolState()).replaced.get(departure.instance_id, "")

    def _ask_ec2(self, found: dict[str, Json], due: dict[str, Departure], now: float) -> None:
        def may_be_down(id: str) -> bool:
            node = found.get(id)
            order, departure = node and marks.request_of(node), due.get(id)
            if not node or not order:
                return departure is not None
            removable = departure and departure.drained_at and departure.cause not in RECLAIMS
            return bool(removable) or not nodes.is_ready(node) or now >= (order.deadline or now + 1)

        self._instances = {}  # a stopped instance can be started again, so no answer is kept
        if now >= self._asked_ec2_at + EC2_SECONDS and (ids := list(filter(may_be_down, {*found, *due}))):
            self._asked_ec2_at = now
            with suppress(AwsError):
                self._instances = instances.read_instances(ids, tries=1)

    def _guarded(self, work: partial[None]) -> None:
        """One node's trouble is not another's."""
        try:
            with nodes.unless_deleted():
                work()
        except (AwsError, ClusterError) as error:
            log.warning("node_error", cluster=self.cluster, reason=str(error))

    def _keep(self, api: Api, departure: Departure, node: Json | None) -> None:
        now, id = self.context.clock.now(), departure.instance_id
        if self._cleared(api, id, node):
            self._amend(
                departure, cleared_at=now, **({} if node else {"drained_at": departure.drained_at or now})
            )
        elif node is None:
            # After a spot notice the Node may yet register, and is cordoned when it does.
            if not departure.drained_at:
                self._amend(departure, drained_at=now)
        elif (order := marks.request_of(node)) is None and departure.cordoned_at and not departure.forced:
            progress = marks.progress_of(node)
            self._amend(departure, refused=(progress and progress.reason) or "someone uncordoned the node")
        elif _must_mark(departure, order, now):
            self._mark(node, departure)
        elif order:
            self._steer(api, node, departure, order)
            self._report(departure, marks.progress_of(node) or Progress())

    def _cleared(self, api: Api, instance_id: str, node: Json | None) -> bool:
        instance = self._instances.get(instance_id)
        if instance is None or not instance.down:
            return False
        if node:
            out_of_service.clear_dead_node(api, node, terminated=instance.ending)
            log.info("node_cleared", cluster=self.cluster, node=nodes.name_of(node), instance_id=instance_id)
            if not instance.ending:  # it may be started again, and must not come back cordoned
                marks.undo(api, api.get(nodes.node_path(nodes.name_of(node))))
        return True

    def _mark(self, node: Json, departure: Departure) -> None:
        settings = notices.settings_of(self.context, departure.pool)
        first = cordon(self.context, node, departure, settings, fresh=False)
        cordoned_at = departure.cordoned_at or self.context.clock.now()
        marked = self._amend(departure, node=nodes.name_of(node), cordoned_at=cordoned_at, drained_at=None)
        if first:
            announce_cordon(self.context, marked)

    def _steer(self, api: Api, node: Json, departure: Departure, order: DrainRequest) -> None:
        id, now = departure.instance_id, self.context.clock.now()
        if order.hold_until and now < order.hold_until and id not in self._hooked:
            self._hooked.add(id)
            threading.Thread(
                target=self._prepare, args=(departure, order.hold_until - now), daemon=True
            ).start()
        ready_since = self._ready_since.get(self._replacement(departure), now)
        ledger = self._ledgers.get(departure.pool)
        relief = order.relief
        if ledger and departure.forced:
            relief = endings.relief_for(id, relief, ledger, now > ready_since + ARRIVED_SECONDS)
        wanted = replace(order, relief=relief, hold_until=None if id in self._prepared else order.hold_until)
        if wanted != order or (order.forced and not node["spec"].get("unschedulable")):
            marks.mark(api, node, wanted)

    def _prepare(self, departure: Departure, seconds: float) -> None:
        function = self.context.environment.pre_drain_function
        try:
            messages.run_function(function, describe(departure), round(seconds) + 1)
        except AwsError as error:
            log.error(
                "pre_drain_failed", pool=departure.pool, instance_id=departure.instance_id, reason=str(error)
            )
        self._prepared.add(departure.instance_id)

    def _report(self, departure: Departure, progress: Progress) -> None:
        id, now = departure.instance_id, self.context.clock.now()
        drained_at = progress.drained_at if progress.phase is Phase.DRAINED else None
        after = self._amend(
            departure, unrouted_at=progress.unrouted_at, drained_at=drained_at, cut_off=progress.cut_off
        )
        if after.drained_at and not departure.drained_at:
            self.context.announcer.announce(Milestone.DRAINED, describe(after) | {"cut_off": after.cut_off})
            measure({Metric.SECONDS_TO_EMPTY: after.drained_at - (after.drain_at or after.noticed_at)})
        if after.cut_off > departure.cut_off:
            log.error("pods_cut_off", **describe(after), count=after.cut_off)
            measure({Metric.PODS_CUT_OFF: after.cut_off - departure.cut_off})
        progress = replace(
            progress, pods=outcomes.merged(self._fates.get(after.node, {}).copy().values(), progress.pods)
        )
        saved, at = self._saved.get(id, (None, 0))
        if progress.pods and progress != saved and (progress.phase is not Phase.DRAINING or now > at + 15):
            with self._table_may_fail() as worth_trying:
                if worth_trying:
                    self.context.table.save_progress(id, progress, now)
                    self._saved[id] = (progress, now)

    def _amend(self, departure: Departure, **changes: object) -> Departure:
        id, after = departure.instance_id, replace(departure, **changes)
        if after == departure:
            return after

        def change(known: Departure | None) -> Departure | None:
            # Reconcile may have called the drain off, or started it afresh, since we read it.
            return replace(known, **changes) if known and known.drain_at == departure.drain_at else None

        with self._table_may_fail() as worth_trying:
            if worth_trying:
                self.context.table.amend(departure.pool, id, change)
        self._departures[id] = after
        if self._unrecorded and self._unrecorded.instance_id == id:
            self._unrecorded = after
        return after

    def _keep_orphan(self, api: Api, instance_id: str, node: Json) -> None:
        """A node that we marked, and that no departure asks us to drain."""
        order, now = marks.request_of(node), self.context.clock.now()
        if order is None or order.origin is not Origin.STACK or self._cleared(api, instance_id, node):
            return
        if self._table_failed_at is not None or (order.forced and now < (order.since or 0) + RECORD_SECONDS):
            return
        if order.deadline is not None and order.cause in RECLAIMS and instance_id not in self._departures:
            at = order.deadline - NOTICE_SECONDS  # its notice came while the table was down
            notice = Notice(instance_id=instance_id, cause=Cause(order.cause), at=at, deadline=order.deadline)
            if home := notices.admit_notice(self.context, notice):
                notices.record(self.context, notice, home.pool, home.cluster)
                return
        if order.deadline is None or now > order.deadline or order.cause == Cause.HOOK:
            marks.undo(api, node)
            log.info("uncordoned", cluster=self.cluster, node=nodes.name_of(node), instance_id=instance_id)


def _must_mark(departure: Departure, order: DrainRequest | None, now: float) -> bool:
    if order is None or order.origin is not Origin.STACK or not departure.cordoned_at:
        return True
    if departure.drained_at and departure.deadline is not None and departure.deadline <= now:
        return False  # word of its death, which changes nothing for an empty node
    return departure.deadline is not None and departure.deadline < (order.deadline or departure.deadline + 1)
