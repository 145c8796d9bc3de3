"""Working on one pool under its lease: take every step, ask the plan whether to stay, and look again."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from uuid import uuid4

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.answers import Answers, NodeSource
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.holder import Holder
from spotkeeper.capacity.model.departures import Departure
from spotkeeper.capacity.model.groups import LaunchFailure
from spotkeeper.capacity.model.plan import POLL_SECONDS, Plan, Stake, Step
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.state import PoolState
from spotkeeper.capacity.policy.steps import awaited_starts, decide, is_urgent, preview
from spotkeeper.capacity.policy.swap import is_starting
from spotkeeper.capacity.providers.instances import read_instances
from spotkeeper.capacity.read_ahead import ReadAhead
from spotkeeper.capacity.store import LEASE_SECONDS
from spotkeeper.errors import LeaseHeld, SpotkeeperError
from spotkeeper.metrics import Metric
from spotkeeper.telemetry import log, measure

GLANCE_SECONDS = 0.3  # between looks at the table for a new notice
QUICK_SECONDS = 0.5  # between looks at AWS just after a change of ours
QUICK_FOR_SECONDS = 5
START_SECONDS = 2  # between later looks at an instance that is starting
POOLS_AT_ONCE = 64  # each may start 8 threads more, and Lambda allows 1,024 threads and as many sockets
ERROR_SECONDS = 60  # how long to go on trying when every pass fails

Stay = Callable[[Pool, Sequence[Plan]], bool]


class _Outcome(NamedTuple):
    pool: Pool | None
    sound: bool = True  # False if it gave up over errors, which another execution would only repeat
    starting: Sequence[str] = ()  # instances to wait for, without the lease


def reconcile_pool(
    context: Context,
    name: str,
    steps: Sequence[Step],
    stay: Stay,
    *,
    nodes: NodeSource | None = None,
    wait: float = 0,
    told: LaunchFailure | None = None,
    ahead: ReadAhead | None = None,
    rests_unleased: bool = False,
) -> Pool | None:
    """Gives the pool as it is left. None if another function is at it, or it cannot be read.

    A live holder will see whatever was recorded before this call, so it is waited for only up to `wait`.
    With `rests_unleased`, the lease is given up while instances start. A new notice then takes it at once,
    and no holder has to watch the table for one.
    """
    identity, pool = ahead.identity if ahead else uuid4().hex, None
    while True:
        reading = ahead.take_reading() if ahead else None
        if (state := reading.listing.state if reading else _acquire(context, name, identity, wait)) is None:
            break
        try:
            holder = Holder(context, name, identity, state, Answers(context, nodes), told, reading)
            pool, sound, starting = _work(context, holder, steps, stay, rests_unleased)
        except LeaseHeld:
            log.warning("lease_lost", pool=name)
            return None
        with suppress(AwsError):  # it expires by itself
            context.store.release(name, identity, context.clock.now())
        # A notice that came just now found the lease taken, and counts on us.
        news = pool is not None and _has_news(context, pool)
        if pool and starting and not news:
            _await_start(context, pool, starting, holder.changed_at)
            wait = START_SECONDS  # a holder that only visits would not stay for the swap
        elif not news or context.clock.now() >= context.until:
            if pool and (news or (sound and is_urgent(pool, preview(pool, steps)))):
                context.hand_on(name)
            break
    return pool


def dry_run(context: Context, pool: Pool, steps: Sequence[Step], nodes: NodeSource | None = None) -> None:
    """Log the plan that the pool would have, were it not in a dry run."""
    live = replace(pool, settings=pool.settings.model_copy(update={"dry_run": False}))
    answers = Answers(context, nodes)
    for step, real in zip(steps, preview(pool, steps), strict=True):
        try:
            if not real.acts and (plan := decide(step, live, answers.answer)).acts and plan.why:
                log.info("dry_run", pool=pool.name, reason=f"would {plan.why}")
        except SpotkeeperError as error:
            log.info("dry_run", pool=pool.name, reason=f"cannot tell what would be done: {error}")


def report_error(pool: str, error: Exception) -> None:
    if isinstance(error, AwsError) and error.busy:
        log.warning("aws_is_busy", pool=pool, reason=str(error))
    else:
        log.error("pool_error", pool=pool, reason=str(error), exc_info=not isinstance(error, SpotkeeperError))
        measure({Metric.POOL_ERRORS: 1})


def _acquire(context: Context, name: str, identity: str, wait: float) -> PoolState | None:
    clock, started = context.clock, context.clock.now()
    while True:
        try:
            return context.store.acquire(name, identity, clock.now())
        except LeaseHeld as held:
            holder_is_alive = held.until - LEASE_SECONDS > clock.now() - 2 * POLL_SECONDS
            if holder_is_alive and clock.now() >= started + wait:
                return None
        clock.sleep(1)


def _work(
    context: Context, holder: Holder, steps: Sequence[Step], stay: Stay, rests_unleased: bool
) -> _Outcome:
    pool, reported, worked_at = None, set[str](), context.clock.now()
    while True:
        try:
            errors = holder.run_pass(steps)
            pool = holder.pool
        except LeaseHeld:
            raise
        except SpotkeeperError as unread:
            errors = [unread]
        now = context.clock.now()
        worked_at = worked_at if errors else now
        for error in errors:
            if (cause := getattr(error, "code", "") or str(error)) not in reported:
                reported.add(cause)
                report_error(holder.name, error)
        if now >= context.until or now > worked_at + ERROR_SECONDS:
            return _Outcome(pool, sound=now <= worked_at + ERROR_SECONDS)
        retry = any(isinstance(error, AwsError) and error.transient for error in errors)
        # A step that has failed still has its work, which alone is no reason to try again at once.
        plans = preview(pool, steps) if pool else []
        plans = [plan for plan in plans if plan.stake > Stake.NONE or not (errors and plan.acts)]
        if not (retry or (pool and stay(pool, plans))):
            return _Outcome(pool)
        if rests_unleased and pool and not errors and (starting := awaited_starts(pool, plans)):
            return _Outcome(pool, starting=starting)
        _rest(context, pool, QUICK_SECONDS if now < holder.changed_at + QUICK_FOR_SECONDS else POLL_SECONDS)


def _await_start(context: Context, pool: Pool, ids: Sequence[str], changed_at: float) -> None:
    """It also ends at a notice that only the drain function has heard, and at any error."""
    clock = context.clock
    with suppress(AwsError):
        while (now := clock.now()) < context.until:
            clock.sleep(QUICK_SECONDS if now < changed_at + QUICK_FOR_SECONDS else START_SECONDS)
            found = read_instances(context.aws, ids)
            if not all(is_starting(found.get(id)) for id in ids):
                return
            if _deadlines(context.store.departures(pool.name)) != _deadlines(pool.departures):
                return


def _deadlines(departures: Mapping[str, Departure]) -> dict[str, float | None]:
    return {id: departure.deadline for id, departure in departures.items()}


def _rest(context: Context, pool: Pool | None, seconds: float) -> None:
    clock = context.clock
    until = clock.now() + seconds
    while True:
        clock.sleep(GLANCE_SECONDS)
        if clock.now() >= until - GLANCE_SECONDS / 2 or (pool and _has_news(context, pool)):
            return


def _has_news(context: Context, pool: Pool) -> bool:
    try:
        return context.store.departures(pool.name) != pool.departures
    except AwsError:
        return False
