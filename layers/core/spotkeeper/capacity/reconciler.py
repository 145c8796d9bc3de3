"""Working on one pool under its lease: look, take each step that is due, and look again."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import Departure
from spotkeeper.capacity.model.groups import Group, LaunchConfig, LaunchFailure
from spotkeeper.capacity.model.pool import Pool, Strategy
from spotkeeper.capacity.model.state import PoolState
from spotkeeper.capacity.policy.observe import observe
from spotkeeper.capacity.policy.status import is_urgent
from spotkeeper.capacity.providers import fleet, groups, instances
from spotkeeper.capacity.store import LEASE_SECONDS, LeaseHeld
from spotkeeper.errors import SpotkeeperError
from spotkeeper.telemetry import Metric, log, measure

GLANCE_SECONDS = 0.3  # between looks at the table for a new notice
QUICK_SECONDS = 0.5  # between looks at AWS just after a change of ours
SLOW_SECONDS = 3
LAUNCHPAD_SECONDS = 30
ERROR_SECONDS = 60  # how long to go on trying when every pass fails


class Tending:
    """The lease holder's hands. `pool` always shows what it has written."""

    def __init__(self, context: Context, name: str, ledger: PoolState, holder: str) -> None:
        self.context = context
        self.name = name
        self.holder = holder
        self.pool = Pool(Group(name=name), context.clock.now(), ledger)
        self.told_of_failure: LaunchFailure | None = None
        self.has_looked = False
        self.changed_at = self.pool.now
        self._saved_at = self.pool.now
        self._launchpad_at = 0.0

    @property
    def ledger(self) -> PoolState:
        return self.pool.ledger

    def save(self, ledger: PoolState) -> None:
        now = self.context.clock.now()
        if ledger != self.ledger:
            self.changed_at = now
        elif now < self._saved_at + 2:
            return
        self.context.table.save(self.name, self.holder, ledger, now)
        self.pool, self._saved_at = replace(self.pool, ledger=ledger), now

    def amend(self, instance_id: str, **changes: object) -> None:
        table = self.context.table
        self.note(table.amend(self.name, instance_id, lambda known: known and replace(known, **changes))[1])

    def note(self, departure: Departure | None) -> None:
        if departure:
            departures = {**self.pool.departures, departure.instance_id: departure}
            self.pool = replace(self.pool, departures=departures)

    def look(self) -> None:
        table, now = self.context.table, self.context.clock.now()
        with ThreadPoolExecutor() as threads:
            departures, roster = (
                threads.submit(table.departures, self.name),
                threads.submit(table.roster, self.name),
            )
            group = groups.read_group(self.name) or Group(name=self.name, deleting=True)
            pool = Pool(group, now, self.ledger, roster.result(), departures.result())
            launchpad = threads.submit(self._launchpad, pool)
            found = instances.read_instances(worth_describing(pool))
            pool = replace(pool, instances=found, launchpad=launchpad.result())
        self.pool, self.has_looked = with_launch_failure(pool, self.told_of_failure), True
        self.save(observe(self.pool))

    def _launchpad(self, pool: Pool) -> LaunchConfig:
        same = (pool.group.options, pool.group.subnets) == (self.pool.group.options, self.pool.group.subnets)
        if not pool.managed or (same and pool.now < self._launchpad_at + LAUNCHPAD_SECONDS):
            return self.pool.launchpad
        launchpad, self._launchpad_at = fleet.read_launchpad(pool.group), pool.now
        return launchpad


def worth_describing(pool: Pool) -> set[str]:
    """A member's market never changes, so EC2 is asked only about the new, the bought and the leaving."""
    unusual = {id for id, m in pool.group.members.items() if id not in pool.roster.markets or not m.counts}
    return {*unusual, *pool.departures, *pool.ledger.spares, *pool.ledger.moves}


def with_launch_failure(pool: Pool, told: LaunchFailure | None = None) -> Pool:
    group_launches = len(pool.members) < pool.size or pool.buyer[0] is not Strategy.WE
    if not pool.managed or pool.deficit <= 0 or not group_launches:
        return pool
    failures = filter(None, (told, groups.last_launch_failure(pool.name)))
    return replace(pool, launch_failure=max(failures, key=lambda failure: failure.at, default=None))


Step = Callable[[Tending], object]


def tend(
    context: Context,
    name: str,
    steps: Sequence[Step],
    stay: Callable[[Pool], bool],
    *,
    wait: float = 0,
    told_of_failure: LaunchFailure | None = None,
) -> Pool | None:
    """Take the steps until the pool no longer asks us to `stay`. None if another function is at it.

    A live holder will see whatever was recorded before this call, so it is waited for only up to `wait`.
    """
    holder, pool = uuid4().hex, None
    while (ledger := _acquire(context, name, holder, wait)) is not None:
        tending = Tending(context, name, ledger, holder)
        tending.told_of_failure = told_of_failure
        try:
            sound = _work(tending, steps, stay)
        except LeaseHeld:
            log.warning("lease_lost", pool=name)
            return None
        pool = tending.pool if tending.has_looked else None
        with suppress(AwsError):  # it expires by itself
            context.table.release(name, holder)
        # A notice that came just now found the lease taken, and counts on us.
        news = pool is not None and _has_news(context, pool)
        if not news or context.clock.now() >= context.until:
            if pool and (news or (sound and is_urgent(pool))):
                context.hand_on(name)
            break
    return pool


def _acquire(context: Context, name: str, holder: str, wait: float) -> PoolState | None:
    clock, started = context.clock, context.clock.now()
    while True:
        try:
            return context.table.acquire(name, holder, clock.now())
        except LeaseHeld as held:
            holder_is_alive = held.until - LEASE_SECONDS > clock.now() - 2 * SLOW_SECONDS
            if holder_is_alive and clock.now() >= started + wait:
                return None
        clock.sleep(1)


def _work(tending: Tending, steps: Sequence[Step], stay: Callable[[Pool], bool]) -> bool:
    """False if it gave up over errors, which another execution would only repeat."""
    context, reported, worked_at = tending.context, set[str](), tending.context.clock.now()
    while True:
        errors = _pass(tending, steps)
        now = context.clock.now()
        worked_at = worked_at if errors else now
        for error in errors:
            if (cause := getattr(error, "code", "") or str(error)) not in reported:
                reported.add(cause)
                report_error(tending.name, error)
        passing = any(isinstance(error, AwsError) and error.transient for error in errors)
        if now >= context.until or now > worked_at + ERROR_SECONDS:
            return now <= worked_at + ERROR_SECONDS
        if not (passing or (tending.has_looked and stay(tending.pool))):
            return tending.has_looked
        _rest(tending, QUICK_SECONDS if now < tending.changed_at + 5 else SLOW_SECONDS)


def _pass(tending: Tending, steps: Sequence[Step]) -> list[SpotkeeperError]:
    """One step's trouble does not hold up the next."""
    errors: list[SpotkeeperError] = []
    for step in (Tending.look, *steps):
        try:
            step(tending)
        except LeaseHeld:
            raise
        except SpotkeeperError as error:
            errors.append(error)
            if step is Tending.look:
                break
    return errors


def report_error(pool: str, error: Exception) -> None:
    if isinstance(error, AwsError) and error.busy:
        log.warning("aws_is_busy", pool=pool, reason=str(error))
    else:
        log.error("pool_error", pool=pool, reason=str(error), exc_info=not isinstance(error, SpotkeeperError))
        measure({Metric.POOL_ERRORS: 1})


def _rest(tending: Tending, seconds: float) -> None:
    clock = tending.context.clock
    until = clock.now() + seconds
    while True:
        clock.sleep(GLANCE_SECONDS)
        if clock.now() >= until - GLANCE_SECONDS / 2 or _has_news(tending.context, tending.pool):
            return


def _has_news(context: Context, pool: Pool) -> bool:
    try:
        return context.table.departures(pool.name) != pool.departures
    except AwsError:
        return False
