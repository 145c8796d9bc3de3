"""Two executions of the drain function serve a cluster, however many notices come: one leads, one stands by.

The rest cordon their node and return, so a storm leaves the account's concurrency to the cordons. The
standby leads once the leader's lease is free. Each looks for new work once more after it has resigned.
While the Leases cannot be written in good time, none can be told to be the leader, and each leads.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from spotkeeper.aws.balancers import read_targets
from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import Departure
from spotkeeper.drain.model.requests import DrainEvent, EventKind
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.kube.election import Election
from spotkeeper.names import LEADER_LEASE, STANDBY_LEASE
from spotkeeper.nodes.clusters import Clusters, explain, report_unreachable
from spotkeeper.nodes.policy import needs_drainer
from spotkeeper.nodes.termination.controller import TerminationController
from spotkeeper.nodes.termination.news import TURN_SECONDS, News
from spotkeeper.telemetry import log

STANDBY_SECONDS = 1
STANDBY_WORK_SECONDS = 20  # between looks for work: a leader that has none left resigns
CALL_STANDBY_AFTER = 5  # seconds; most drains are over by then
UNREACHABLE_SECONDS = 130  # a whole notice
SHARED_OUTAGE_SECONDS = 5


class Contender:
    def __init__(
        self, context: Context, clusters: Clusters, cluster: str, unrecorded: Departure | None
    ) -> None:
        self._context, self._clusters, self._cluster = context, clusters, cluster
        self._controller = TerminationController(context, cluster, unrecorded)
        self._started = context.clock.now()
        self._elected = False  # others have left the cluster to this execution

    def serve(self) -> None:
        clock, failing_since = self._context.clock, None
        while True:
            try:
                return self._contend(self._clusters.enter(self._cluster))
            except SpotkeeperError as error:
                if failing_since is None or self._controller.saw_at > failing_since:
                    failing_since = clock.now()
                    report_unreachable(self._cluster, error)
                waited = clock.now() - failing_since
                if waited > SHARED_OUTAGE_SECONDS and not (self._elected or self._is_waited_on()):
                    return None
                if waited > UNREACHABLE_SECONDS or clock.now() > self._context.until:
                    raise ClusterError(explain(self._cluster, error)) from error
                clock.sleep_about(1)

    def election(self, api: Api, name: str) -> Election:
        return Election(api, name)

    @contextmanager
    def draining(self, api: Api) -> Iterator[Callable[[float], None]]:
        """Run the drain controller. Gives the pause between turns, which ends early on news."""
        from spotkeeper.drain.run import run_drains  # an execution that is not elected never imports it

        context, stop = self._context, threading.Event()

        def report(event: DrainEvent) -> None:
            write = log.warning if event.kind in (EventKind.ERROR, EventKind.LAST_CALL) else log.info
            where = {"cluster": self._cluster, "node": event.node}
            write("drain_step", extra=where, step=event.kind, pod=event.pod, reason=event.detail)
            self._controller.reporter.hear(event)
            if event.kind in (EventKind.DRAINED, EventKind.REFUSED, EventKind.UNROUTED):
                news.hurry()

        def run() -> None:
            try:
                run_drains(
                    api,
                    stop=stop,
                    report=report,
                    stand_ins=self._controller.stand_ins,
                    books=books,
                    read_targets=partial(read_targets, context.aws, tries=1),
                )
            finally:
                stop.set()
                news.hurry()

        def rest(seconds: float) -> None:
            end = context.clock.now() + (seconds if seconds > TURN_SECONDS else 0)  # every wait lasts that
            records = self._controller.records
            news.wait(lambda: context.clock.now() >= min(end, context.until) or records.have_changed())
            if stop.is_set():
                raise RuntimeError("the drain controller stopped")  # the standby, or a retry, takes over

        books = self._controller.losses.books = {}
        with closing(News(api)) as news:
            thread = threading.Thread(target=run)
            thread.start()
            try:
                yield rest
            finally:
                self._controller.losses.books = None
                stop.set()
                thread.join()

    def _contend(self, api: Api) -> None:
        leader, standby = self.election(api, LEADER_LEASE), self.election(api, STANDBY_LEASE)
        try:
            while self._context.clock.now() < self._context.until:
                if leader.campaign():
                    standby.resign()
                    self._lead(api, leader)
                    leader.resign()
                elif not (standby.campaign() or self._controller.records.must_stay):
                    return
                elif not self._stand_by(api, leader):
                    standby.resign()
                # A notice that came while we were leaving found the lease taken, and counts on us.
                if not self._controller.has_work(api):
                    return
        finally:
            leader.resign()
            standby.resign()
        self._context.wake_drain(self._cluster)

    def _lead(self, api: Api, election: Election) -> None:
        clock, controller, self._elected = self._context.clock, self._controller, True
        call_standby_at: float | None = clock.now() + CALL_STANDBY_AFTER
        if election.unleased:
            log.warning("lease_unwritten", cluster=self._cluster, reason=election.unleased)
        with self.draining(api) as rest:
            while clock.now() < self._context.until and election.leading:
                try:
                    if (again_in := controller.turn(api)) is None:
                        return
                except SpotkeeperError as error:
                    # The drain controller rides out a restart of the API server, so it is kept running.
                    if clock.now() > controller.saw_at + UNREACHABLE_SECONDS or not controller.saw_at:
                        raise
                    log.warning("cluster_error", cluster=self._cluster, reason=str(error))
                    again_in = TURN_SECONDS
                departures = controller.records.departures.values()
                forced = any(d.forced and not (d.drained_at or d.cleared_at) for d in departures)
                # Without the lease, a standby would lead as well, and call a standby of its own.
                wanted = forced and not election.unleased
                if wanted and call_standby_at and clock.now() > call_standby_at:
                    call_standby_at = None
                    with suppress(AwsError):
                        self._context.wake_drain(self._cluster)
                rest(min(again_in, call_standby_at - clock.now()) if wanted and call_standby_at else again_in)

    def _stand_by(self, api: Api, leader: Election) -> bool:
        """True once we lead; False when there is nothing left to stand by for."""
        clock, controller, self._elected = self._context.clock, self._controller, True
        look_at = clock.now()
        while clock.now() < self._context.until:
            if controller.records.must_stay or clock.now() >= look_at:
                if not controller.has_work(api):
                    break
                look_at = clock.now() + STANDBY_WORK_SECONDS
            if controller.records.must_stay:
                controller.turn(api)
            clock.sleep(STANDBY_SECONDS)
            if leader.campaign():
                return True
        return False

    def _is_waited_on(self) -> bool:
        """While the cluster is unreachable: whether this execution is the one to keep trying."""
        records, now = self._controller.records, self._context.clock.now()
        records.read()
        # Each notice has an execution. That of the newest one stays, and the rest free their concurrency.
        newest = max(
            (d.noticed_at for d in records.departures.values() if needs_drainer(d, now)), default=None
        )
        return records.must_stay or (newest is not None and newest <= self._started)
