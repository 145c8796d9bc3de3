"""Whose instance a notice names, and the one record that all of its notices share.

EC2's events carry no tags, so every instance of the account arrives here. The table answers for ours
when EC2 and Auto Scaling are throttling.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from tenacity import Retrying, retry_if_exception, wait_random_exponential

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.announcer import Milestone, describe
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import Cause, Departure
from spotkeeper.capacity.model.notices import Notice
from spotkeeper.capacity.model.pool import Pool, cluster_of
from spotkeeper.capacity.model.state import PoolCache
from spotkeeper.capacity.policy import endings
from spotkeeper.capacity.providers import groups, instances
from spotkeeper.names import POOL_TAG
from spotkeeper.settings import Settings
from spotkeeper.telemetry import Metric, log, measure

PATIENCE_SECONDS = 90
ECHO_SECONDS = 600  # how long after a departure has closed its last events may still arrive

T = TypeVar("T")


@dataclass(frozen=True)
class Home:
    pool: str
    cluster: str
    settings: Settings


def admit_notice(context: Context, notice: Notice) -> Home | None:
    """The instance's pool, if we are to act on the notice."""
    if endings.is_stale(notice, context.clock.now()):
        log.warning("notice_ignored", instance_id=notice.instance_id, reason="it is too old to be true")
        return None
    home = patiently(context, lambda: _locate(context, notice))
    if home is None:
        log.debug("not_ours", instance_id=notice.instance_id)
        return None
    if home.settings.dry_run:
        would = "drain and replace it" if notice.deadline else "take note of it"
        log.info(
            "dry_run", pool=home.pool, instance_id=notice.instance_id, reason=f"{notice.cause}: would {would}"
        )
        return None
    return None if _is_echo(context, notice) else home


def settings_of(context: Context, name: str) -> Settings:
    """As reconcile last saw them, else from the group's tags. A cordon does not wait for better."""
    with suppress(AwsError):
        if (roster := context.table.roster(name)).cluster:
            return roster.settings
    with suppress(AwsError):
        if group := groups.read_group(name, tries=1):
            return Pool(group, context.clock.now()).settings
    return Settings()


def patiently(context: Context, read: Callable[[], T], seconds: float = PATIENCE_SECONDS) -> T:
    """Lambda's own retry would come a minute later."""
    until = context.clock.now() + seconds
    retrying = Retrying(
        sleep=context.clock.sleep,
        stop=lambda _: context.clock.now() > until,
        wait=wait_random_exponential(multiplier=0.4, max=5),
        retry=retry_if_exception(lambda error: isinstance(error, AwsError) and error.transient),
        reraise=True,
    )
    return retrying(read)


def _locate(context: Context, notice: Notice) -> Home | None:
    rosters: dict[str, PoolCache] = {}
    with suppress(AwsError):
        rosters = context.table.rosters()
    id = notice.instance_id
    name = notice.group or next((pool for pool, roster in rosters.items() if id in roster.markets), "")
    name = name or _ask_aws(context, id)
    if not name:
        return None
    roster = rosters.get(name)
    known = Home(name, roster.cluster, roster.settings) if roster and roster.cluster else None
    try:
        # Asked even for a known instance: the group may have been opted out, or put in a dry run, just now.
        group = groups.read_group(name, tries=1)
    except AwsError as error:
        if known:
            return known
        # Asking again for every stranger in a storm would starve our own pools of the same rate limit.
        # Should the group have been opted in this very minute, reconcile finds its notice.
        if error.busy and rosters and not roster:
            return None
        raise
    if group is None or not (pool := Pool(group, context.clock.now(), roster=roster or PoolCache())).managed:
        return None
    cluster = pool.cluster or next((cluster_of(i.tags) for i in instances.read_instances([id]).values()), "")
    return Home(name, cluster, pool.settings)


def _ask_aws(context: Context, instance_id: str) -> str:
    """EC2's tags name the pool of an instance in or out of its group. The rest is for when EC2 is busy."""
    try:
        found = instances.read_instances([instance_id], tries=1).get(instance_id)
    except AwsError:
        return _on_record(context, instance_id) or groups.group_name_of(instance_id)
    tags = found.tags if found else {}
    return tags.get("aws:autoscaling:groupName") or tags.get(POOL_TAG) or _on_record(context, instance_id)


def _on_record(context: Context, instance_id: str) -> str:
    with suppress(AwsError):
        if departure := context.table.departures().get(instance_id):
            return departure.pool
        return next(
            (pool for pool, ledger in context.table.ledgers().items() if instance_id in ledger.spares), ""
        )
    return ""


def _is_echo(context: Context, notice: Notice) -> bool:
    """Whether it is late word of a departure that is over, or of a stop that has been undone."""
    now = context.clock.now()
    if notice.cause is not Cause.HOOK and (notice.deadline is None or notice.deadline > now):
        return False
    with suppress(AwsError):
        history = context.table.history(notice.instance_id)
        if any(
            notice.at <= (past.closed_at or 0) + (0 if past.survived else ECHO_SECONDS) for past in history
        ):
            return True
    if notice.cause is not Cause.DIED:
        return False
    for _ in range(3):  # EC2's reads can lag behind its events
        instance = patiently(context, lambda: instances.read_instances([notice.instance_id]))
        if not any(found.alive for found in instance.values()):
            return False
        context.clock.sleep(2)
    return True


def record(
    context: Context,
    notice: Notice,
    pool: str,
    cluster: str,
    then: Callable[[Departure], Departure] | None = None,
) -> tuple[Departure | None, Departure | None]:
    """Fold the notice into its departure, and give that before and after."""

    def change(known: Departure | None) -> Departure | None:
        departure = endings.with_notice(known, notice, pool, cluster)
        return then(departure) if departure and then else departure

    before, after = context.table.amend(pool, notice.instance_id, change)
    if after and (before is None or before.cause is not after.cause):
        context.announcer.announce(Milestone.NOTICE, describe(after))
        if after.forced:
            measure({Metric.NOTICES: 1})
    return before, after
