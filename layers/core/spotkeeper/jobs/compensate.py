"""The compensate function: record the notice, then keep the pool whole. It never touches a cluster."""

from collections.abc import Sequence
from functools import partial

from spotkeeper.aws import messages
from spotkeeper.aws.session import AwsError
from spotkeeper.capacity import notices
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import RECLAIMS
from spotkeeper.capacity.model.groups import LaunchFailure
from spotkeeper.capacity.model.notices import Notice, read_event
from spotkeeper.capacity.model.plan import Plan
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy.steps import KEEP_WHOLE, PRESSING, is_urgent, preview
from spotkeeper.capacity.read_ahead import ReadAhead
from spotkeeper.capacity.reconciler import dry_run, reconcile_pool
from spotkeeper.capacity.unrecorded import detach_unrecorded
from spotkeeper.settings import read_settings
from spotkeeper.values import Json

TABLE_SECONDS = 8
HOLDER_SECONDS = 5  # a failed launch is recorded nowhere, so the lease's holder may be leaving unaware


def compensate(context: Context, event: object) -> None:
    news = read_event(event, context.clock.now())
    if isinstance(news, LaunchFailure):
        _fill_shortfall(context, news)
        return
    pools: dict[str, ReadAhead] = {}
    for notice in news:
        if pool := _take_in(context, notice, ahead := ReadAhead(context, notice)):
            pools.setdefault(pool, ahead)
    for pool, ahead in sorted(pools.items()):
        context.clock.retry(partial(_keep_whole, context, pool, ahead=ahead))


def _stay(pool: Pool, plans: Sequence[Plan]) -> bool:
    return is_urgent(pool, plans) and not any(plan.acts for plan in preview(pool, PRESSING))


_keep_whole = partial(reconcile_pool, steps=KEEP_WHOLE, stay=_stay, rests_unleased=True)


def _take_in(context: Context, notice: Notice, ahead: ReadAhead) -> str | None:
    """The pool that has work now."""
    with context.executor(3) as threads:
        spec, meanwhile = partial(_await_spec, context, notice), partial(ahead.begin, threads)
        home = notices.home_of(context, notice, read_spec=spec, meanwhile=meanwhile)
    if home is None:
        return None
    if ahead.record(home):
        return home.pool
    record = partial(notices.record, context, notice.under(home.settings), home.pool, home.cluster)
    try:
        context.clock.retry(record, TABLE_SECONDS)
    except AwsError as error:
        reason = f"the state table cannot be written: {error}"
        if notice.cause in RECLAIMS and detach_unrecorded(context, notice.instance_id, home, reason):
            return home.pool if ahead.may_hold_lease else None  # whoever found it taken counts on us
        context.clock.retry(record)
    return home.pool if notice.deadline is not None else None


def _await_spec(context: Context, notice: Notice, home: notices.Home) -> Json | None:
    """A SpotPool may forbid what the tags allow. Reconcile can read it from the cluster meanwhile."""
    try:
        return notices.recorded_spec(context, home, TABLE_SECONDS)
    except AwsError:
        if notice.cause in RECLAIMS:
            event = {"action": "detach", "instance_id": notice.instance_id, "pool": home.pool}
            start = partial(
                messages.start_function, context.aws, context.environment.reconcile_function, event
            )
            context.clock.retry(start)
    return notices.recorded_spec(context, home)


def _fill_shortfall(context: Context, news: LaunchFailure) -> None:
    group = context.clock.retry(partial(context.own_group, news.group))
    if group is None or not group.managed:
        return
    if read_settings(group.name, group.tags)[0].dry_run:
        listing = context.reader.listing(group.name, context.store.state(group.name))
        dry_run(context, context.reader.pool(listing, told=news), KEEP_WHOLE)
    else:
        _keep_whole(context, group.name, wait=HOLDER_SECONDS, told=news)
