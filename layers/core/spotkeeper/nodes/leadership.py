"""Two executions of the drain function serve a cluster, however many notices come: one works, one stands by.

The rest cordon their node and return, so a storm leaves the account's concurrency to the cordons.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import Departure
from spotkeeper.drain.model.requests import DrainEvent, EventKind
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.kube.lease import Lease
from spotkeeper.nodes import access
from spotkeeper.nodes.termination import TerminationController
from spotkeeper.telemetry import log

TURN_SECONDS = 0.5
STANDBY_SECONDS = 1
CALL_STANDBY_AFTER = 5  # seconds; most drains are over by then
UNREACHABLE_SECONDS = 130  # a whole notice
SHARED_OUTAGE_SECONDS = 5


def serve(context: Context, cluster: str, unrecorded: Departure | None = None) -> None:
    """`unrecorded` is a departure that the table would not take, and that only this execution knows of."""
    clock, failing_since = context.clock, None
    steward = TerminationController(context, cluster, unrecorded)
    while True:
        try:
            _take_a_seat(context, steward, access.enter(cluster))
        except SpotkeeperError as error:
            if failing_since is None or steward.saw_at > failing_since:
                failing_since = clock.now()
                access.report_unreachable(cluster, error)
            waited = clock.now() - failing_since
            if waited > SHARED_OUTAGE_SECONDS and not (steward.seated or steward.is_waited_on()):
                return
            if waited > UNREACHABLE_SECONDS or clock.now() > context.until:
                raise ClusterError(access.explain(cluster, error)) from error
            clock.sleep_about(1)
        else:
            return


def _take_a_seat(context: Context, steward: TerminationController, api: Api) -> None:
    working, standby = Lease(api, "spotkeeper-seat-0"), Lease(api, "spotkeeper-seat-1")
    try:
        while context.clock.now() < context.until:
            if working.acquire():
                standby.release()
                steward.seated = True
                _work(context, steward, api, working)
                working.release()
            elif standby.acquire() or steward.must_stay():
                steward.seated = True
                if not _stand_by(context, steward, api, working):
                    standby.release()
            else:
                return
            # A notice that came while we were leaving found the seat taken, and counts on us.
            if not steward.has_work(api):
                return
    finally:
        working.release()
        standby.release()
    context.wake_drain(steward.cluster)


def _work(context: Context, steward: TerminationController, api: Api, seat: Lease) -> None:
    clock = context.clock
    call_standby_at: float | None = clock.now() + CALL_STANDBY_AFTER
    with _draining(api, steward) as rest:
        while clock.now() < context.until and seat.held:
            try:
                if not steward.turn(api):
                    return
            except SpotkeeperError as error:
                # The engine rides out a restart of the API server by itself, so it is kept running.
                if clock.now() > steward.saw_at + UNREACHABLE_SECONDS or not steward.saw_at:
                    raise
                log.warning("cluster_error", cluster=steward.cluster, reason=str(error))
            if call_standby_at and clock.now() > call_standby_at and steward.has_deadlines:
                call_standby_at = None
                with suppress(AwsError):
                    context.wake_drain(steward.cluster)
            rest(TURN_SECONDS)


def _stand_by(context: Context, steward: TerminationController, api: Api, seat: Lease) -> bool:
    """True once the working seat is ours; False when there is nothing left to stand by for."""
    while context.clock.now() < context.until and steward.has_work(api):
        if steward.must_stay():
            steward.turn(api)
        context.clock.sleep(STANDBY_SECONDS)
        if seat.acquire():
            return True
    return False


@contextmanager
def _draining(api: Api, steward: TerminationController) -> Iterator[Callable[[float], None]]:
    """Run the engine. Gives a pause that ends early when a node's drain does."""
    from spotkeeper.drain.run import run_drains  # an execution that gets no seat never imports it

    stop, news = threading.Event(), threading.Event()

    def report(step: DrainEvent) -> None:
        write = log.warning if step.kind in (EventKind.ERROR, EventKind.LAST_CALL) else log.info
        where = {"cluster": steward.cluster, "node": step.node}
        write("drain_step", extra=where, step=step.kind, pod=step.pod, reason=step.detail)
        steward.hear(step)
        if step.kind in (EventKind.DRAINED, EventKind.REFUSED, EventKind.UNROUTED):
            news.set()

    def rest(seconds: float) -> None:
        if not engine.is_alive():
            raise RuntimeError("the drain engine stopped")  # the standby, or Lambda's retry, takes over
        news.wait(seconds)
        news.clear()

    engine = threading.Thread(target=run_drains, args=(api,), kwargs={"stop": stop, "report": report})
    engine.start()
    try:
        yield rest
    finally:
        stop.set()
        engine.join()
