"""The compensate function: record the notice, then keep the pool whole. It never touches a cluster."""

from functools import partial

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity import buying, notices, shortage, swapping
from spotkeeper.capacity.announcer import Milestone
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.hooks import Hooks
from spotkeeper.capacity.model.departures import RECLAIMS
from spotkeeper.capacity.model.groups import LaunchFailure
from spotkeeper.capacity.model.notices import LaunchFailed, Notice, read_event
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy import endings
from spotkeeper.capacity.policy.status import awaits_reconcile, is_urgent
from spotkeeper.capacity.providers import groups, instances
from spotkeeper.capacity.reconciler import Step, Tending, tend
from spotkeeper.telemetry import Metric, log, measure

TABLE_SECONDS = 8
LATE_SECONDS = 3  # an event that has not reached us by now is being held up
HOLDER_SECONDS = 5  # a failed launch is recorded nowhere, so the lease's holder may be leaving unaware


def compensate(context: Context, event: object) -> None:
    news = read_event(event, context.clock.now())
    if isinstance(news, LaunchFailed):
        _fill_shortfall(context, news)
        return
    pools = {pool for notice in news if (pool := _take_in(context, notice))}
    for pool in sorted(pools):
        notices.patiently(context, partial(tend, context, pool, capacity_steps(), _is_ours))


def _is_ours(pool: Pool) -> bool:
    return is_urgent(pool) and not awaits_reconcile(pool)


def capacity_steps() -> list[Step]:
    """In the order of their urgency. Reconcile takes the same steps, to finish what was left half done."""
    return [
        _notice_what_was_missed,
        buying.finish_purchases,
        buying.buy,
        swapping.leave_to_group,
        swapping.swap_members,
        swapping.put_back,
        shortage.review_lending,
        shortage.watch_the_group,
        Hooks(),
        _fetch_the_rest_of_the_wave,
        swapping.note_replacements,
    ]


def _take_in(context: Context, notice: Notice) -> str:
    """The pool that has work now, or ""."""
    if (home := notices.admit_notice(context, notice)) is None:
        return ""
    record = partial(notices.record, context, notice, home.pool, home.cluster)
    try:
        notices.patiently(context, record, TABLE_SECONDS)
    except AwsError as error:
        if _without_the_table(context, notice, home, error):
            return ""
        notices.patiently(context, record)
    return home.pool if notice.deadline is not None else ""


def _without_the_table(context: Context, notice: Notice, home: notices.Home, error: AwsError) -> bool:
    """With nowhere to write an intent we buy nothing. Detaching needs none, and makes the group buy."""
    if notice.cause not in RECLAIMS:
        return False
    group = groups.read_group(home.pool)
    pool = Pool(group, context.clock.now()) if group else None
    id, reason = notice.instance_id, f"the state table cannot be written: {error}"
    if not pool or not pool.acting or not pool.settings.compensate or id not in pool.members:
        return True
    harmless = not (pool.group.eks_managed or pool.group.capacity_rebalance or pool.group.load_balanced)
    if harmless and swapping.tag_as_ours(home.pool, home.cluster, [id]):
        groups.detach(home.pool, [id], decrement=False)
        log.error("left_to_group", pool=home.pool, instance_ids=[id], reason=reason)
        measure({Metric.POOL_ERRORS: 1})
        return True
    detail = {"pool": home.pool, "cluster": home.cluster, "instance_id": id, "reason": reason}
    context.announcer.announce(Milestone.COMPENSATION_FAILED, detail)
    measure({Metric.COMPENSATION_FAILED: 1}, pool=home.pool)
    return False


def _fill_shortfall(context: Context, news: LaunchFailed) -> None:
    group = notices.patiently(context, lambda: groups.read_group(news.group))
    if group is None or not (pool := Pool(group, context.clock.now())).managed:
        return
    if pool.settings.dry_run:
        log.info("dry_run", pool=pool.name, reason="a launch failed: would fill the shortfall on-demand")
        return
    failure = LaunchFailure(at=news.at, message=news.message)
    tend(context, news.group, capacity_steps(), _is_ours, wait=HOLDER_SECONDS, told_of_failure=failure)


def _notice_what_was_missed(tending: Tending) -> None:
    context, pool = tending.context, tending.pool
    missed = endings.missed_notices(pool)
    for notice in missed:
        tending.note(notices.record(context, notice, pool.name, pool.cluster)[1])
    overdue = [d for d in pool.departures.values() if endings.forced_by_window(d, pool.now) != d]
    for departure in overdue:
        amended = context.table.amend(
            pool.name,
            departure.instance_id,
            lambda known: known and endings.forced_by_window(known, pool.now),
        )
        tending.note(amended[1])
    if missed or overdue:
        context.wake_drain(pool.cluster)


def _fetch_the_rest_of_the_wave(tending: Tending) -> None:
    """At its concurrency limit Lambda lets a wave through a few events at a time, over minutes."""
    context, pool = tending.context, tending.pool
    if not endings.is_in_a_wave(pool):
        return
    late = endings.unheard_reclaims(pool, instances.marked_for_reclaim(), LATE_SECONDS)
    for notice in late:
        tending.note(notices.record(context, notice, pool.name, pool.cluster)[1])
    if late:
        context.wake_drain(pool.cluster)
