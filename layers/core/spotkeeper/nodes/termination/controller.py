"""One turn over a cluster's departures and marked Nodes. For each, the first of these that applies:

- its instance is down: clear the Node away;
- it has no Node: call it drained, and cordon the Node if one registers yet;
- someone lifted a voluntary drain: record the refusal;
- it is not marked, or its deadline has moved: cordon it;
- otherwise: keep its terms true, and report its progress.

For a Node that the guard has marked, EC2 is asked whether it has had a notice. A Node that we marked and that
no departure holds is uncordoned, unless its notice was never recorded.

While every drain only waits, turns are `IDLE_SECONDS` apart, and `news` brings the next one forward.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity import notices
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import RECLAIMS, Cause, Departure
from spotkeeper.capacity.model.notices import forced_notice
from spotkeeper.drain.api import marks
from spotkeeper.drain.model.requests import Origin, Progress
from spotkeeper.kube import nodes
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.nodes import inventory, policy
from spotkeeper.nodes.cordon import announce_cordon, cordon
from spotkeeper.nodes.coverage import home_if_whole
from spotkeeper.nodes.termination.dead_nodes import DeadNodes, may_be_down
from spotkeeper.nodes.termination.losses import LossReporter
from spotkeeper.nodes.termination.news import TURN_SECONDS
from spotkeeper.nodes.termination.overrides import OverrideWarner
from spotkeeper.nodes.termination.presumptions import AGAIN_SECONDS, Presumptions
from spotkeeper.nodes.termination.records import Records
from spotkeeper.nodes.termination.reporter import ProgressReporter
from spotkeeper.nodes.termination.terms import DrainTerms
from spotkeeper.nodes.termination.waves import Waves
from spotkeeper.telemetry import log
from spotkeeper.values import NOTICE_SECONDS, Json

WORKERS = 8
WAVE_WORKERS = 32
IDLE_SECONDS = 10
RECORD_SECONDS = 20  # a function cordons first and records after, so a young request may have no departure


class TerminationController:
    def __init__(self, context: Context, cluster: str, unrecorded: Departure | None) -> None:
        self._context, self.cluster = context, cluster
        self.records = Records(context, cluster, unrecorded)
        self.reporter = ProgressReporter(context, self.records)
        self.losses = LossReporter(context, self.records)
        self._warner = OverrideWarner(context, self.records)
        self._terms = DrainTerms(context, self.records)
        self._dead = DeadNodes(context.aws, cluster)
        self._presumptions = Presumptions(context, cluster)
        self._waves = Waves(context, cluster)
        self.stand_ins: dict[str, Json] = {}  # for the drain controller, of the Nodes that cannot be marked
        self.saw_at = 0.0  # when the cluster last answered
        self._troubled = False  # in this turn

    def has_work(self, api: Api) -> bool:
        self.records.departures = {}
        if self._is_busy(marks.marked_nodes(api)):
            return True
        self.records.read()
        return self._is_busy([])

    def turn(self, api: Api) -> float | None:
        """Gives the seconds until the next turn, or None if there is no more to do."""
        self._troubled = False
        marked = marks.marked_nodes(api)
        if self.records.reachable and (steps := self._waves.steps(api, _by_instance(marked))):
            with self._context.executor(WAVE_WORKERS) as threads:
                list(threads.map(self._guarded, steps))
            marked = marks.marked_nodes(api)
        self.records.read()  # after the nodes: whoever asks for a voluntary drain has written its departure
        now = self.saw_at = self._context.clock.now()
        found = _by_instance(marked)
        self.losses.resume(set(map(nodes.name_of, marked)))
        due = {id: d for id, d in self.records.departures.items() if d.wants_drain and not d.cleared_at}
        awaited = self._terms.awaited(due.values())
        found |= inventory.nodes_of(api, (due.keys() | awaited) - found.keys())
        self._terms.see({id: found.get(id) for id in awaited}, now)
        self._dead.look(found, due, now)
        self._presumptions.ask({id: n for id, n in found.items() if id not in due and _is_guarded(n)}, now)
        work: list[Callable[[], object]]
        work = [partial(self._keep, api, departure, found.get(id)) for id, departure in due.items()]
        work += [partial(self._keep_orphan, api, id, node) for id, node in found.items() if id not in due]
        others = (d for id, d in self.records.departures.items() if id not in due)
        work += [partial(self.losses.report, departure) for departure in others]
        with self._context.executor(WORKERS) as threads:
            unwritable = {nodes.name_of(node): node for node in threads.map(self._guarded, work) if node}
        for name in self.stand_ins.keys() - unwritable.keys():
            del self.stand_ins[name]
        self.stand_ins |= unwritable | self.stand_ins  # the first of each, which says when its drain began
        if not self._is_busy(marked):
            return None
        if not (marked and self._only_waits(found, due, now)):
            return TURN_SECONDS
        return AGAIN_SECONDS if any(map(_is_guarded, marked)) else IDLE_SECONDS

    def _only_waits(self, found: Mapping[str, Json], due: Mapping[str, Departure], now: float) -> bool:
        """Whether time alone brings no work before the next idle turn."""

        def waits(id: str) -> bool:
            node, departure = found.get(id), due.get(id)
            request = marks.request_of(node) if node else None
            if may_be_down(node, departure, now + IDLE_SECONDS):
                return False
            return policy.is_in_step(departure, request, now)

        counting = any(each.is_counted(now) for each in self.records.departures.values())
        troubled = self._troubled or not self.records.reachable
        return not (troubled or counting or self._terms.is_arriving(now)) and all(map(waits, {*found, *due}))

    def _is_busy(self, marked: list[Json]) -> bool:
        now = self._context.clock.now()
        requests = (marks.request_of(node) for node in marked if marks.is_unfinished(node))
        return any(each and not policy.is_long_overdue(each.deadline, now) for each in requests) or any(
            policy.needs_drainer(departure, now) for departure in self.records.departures.values()
        )

    def _guarded(self, work: Callable[[], object]) -> Json | None:
        """One node's trouble is not another's. Gives the stand-in for a Node that cannot be marked."""
        try:
            with nodes.unless_deleted():
                work()
        except (AwsError, ClusterError) as error:
            log.warning("node_error", cluster=self.cluster, reason=str(error))
            self._troubled = True
            return error.stand_in if isinstance(error, marks.UnwritableNode) else None
        return None

    def _keep(self, api: Api, departure: Departure, node: Json | None) -> None:
        now, amend = self._context.clock.now(), partial(self.records.amend, departure)
        if self._dead.is_down(departure.instance_id):
            if node and not departure.node:
                # Should we die once the Node is deleted, only its name leads to its pods.
                departure = amend(lambda d: replace(d, node=nodes.name_of(node)))
            departure = self.losses.note_death(api, departure, node)
            amend = partial(self.records.amend, departure)
        if self._dead.clear(api, departure.instance_id, node, departure.node):
            # Another drainer may end a node the moment that it is empty, before we have seen that.
            early = now < (departure.deadline or 0) and not departure.lost.killed
            emptied_at = (marks.progress_of(node) or Progress()).drained_at if node else now
            amend(
                lambda d: replace(
                    d, cleared_at=now, drained_at=d.drained_at or emptied_at or (now if early else None)
                )
            )
        elif node is None:
            self.losses.report(amend(lambda d: replace(d, drained_at=d.drained_at or now)))
        elif (
            (request := marks.own_request_of(node)) is None and departure.cordoned_at and not departure.forced
        ):
            reason = (marks.progress_of(node) or Progress()).reason or "someone uncordoned the node"
            amend(lambda d: replace(d, refused=reason))
        elif request is None or policy.must_mark(departure, request, now):
            settings = notices.settings_of(self._context, departure.pool)
            first = cordon(self._context, api, node, departure, settings, fresh=False)
            name, at = nodes.name_of(node), departure.cordoned_at or self._context.clock.now()
            marked = amend(lambda d: replace(d, node=name, cordoned_at=at, drained_at=None))
            if first:
                announce_cordon(self._context, marked)
        else:
            wanted = self._terms.of(departure, request)
            if wanted != request or (request.forced and not node["spec"].get("unschedulable")):
                marks.mark(api, node, wanted, now)
            progress = marks.progress_of(node) or Progress()
            departure = self._warner.look(api, self.losses.report(departure), progress.overrides)
            self.reporter.report(departure, progress)

    def _keep_orphan(self, api: Api, id: str, node: Json) -> None:
        request, now = marks.request_of(node), self._context.clock.now()
        self._presumptions.settle(api, id, node)
        if request is None or request.origin is not Origin.STACK or self._dead.clear(api, id, node):
            return
        deadline = request.deadline
        if not self.records.reachable or (request.forced and now < (request.since or 0) + RECORD_SECONDS):
            return
        if deadline is not None and request.cause in RECLAIMS and id not in self.records.departures:
            # Its notice came while the table was down, unless it is over and a finalizer holds its Node.
            notice = forced_notice(id, Cause(request.cause), deadline - NOTICE_SECONDS)
            if home := notices.home_of(
                self._context, notice, partial(home_if_whole, self._context, self.cluster)
            ):
                notices.record(self._context, notice, home.pool, home.cluster)
                return
        if deadline is None or now > deadline or request.cause == Cause.HOOK:
            marks.undo(api, node)
            log.info("uncordoned", cluster=self.cluster, node=nodes.name_of(node), instance_id=id)


def _by_instance(marked: list[Json]) -> dict[str, Json]:
    return {id: node for node in marked if (id := nodes.instance_id_of(node))}


def _is_guarded(node: Json) -> bool:
    request = marks.request_of(node)
    return request is not None and request.guarded
