"""Whose instance a notice names, and the one record that all of its notices share.

EC2's events carry no tags, so every instance of the account arrives here. The table answers for ours
when EC2 and Auto Scaling are throttling.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity import drills
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import Cause, Departure, Milestone
from spotkeeper.capacity.model.groups import Group, cluster_of
from spotkeeper.capacity.model.notices import Notice
from spotkeeper.capacity.model.state import PoolCache
from spotkeeper.capacity.policy.notices import as_drill, is_stale, with_notice
from spotkeeper.capacity.providers import groups, instances
from spotkeeper.metrics import Metric
from spotkeeper.names import POOL_TAG
from spotkeeper.settings import DEFAULTS, Settings, read_settings
from spotkeeper.telemetry import log, measure
from spotkeeper.values import Json

ECHO_SECONDS = 600  # how long after a departure has closed its last events may still arrive
FRESH_SECONDS = 5  # no departure closes so soon after its notice, so a prompt cordon asks for no history


@dataclass(frozen=True)
class Home:
    pool: str
    cluster: str
    settings: Settings
    tags: Mapping[str, str] | None = None  # the group's, if the table could not say what its SpotPool adds
    group: Group | None = None  # if Auto Scaling answered

    def with_spec(self, read: "ReadSpec") -> "Home":
        if self.tags is None:
            return self
        return Home(self.pool, self.cluster, read_settings(self.pool, self.tags, read(self))[0])


@dataclass(frozen=True)
class Records:
    """What the table held of an instance a moment ago."""

    departure_item: Json
    drill: bool


ReadSpec = Callable[[Home], Json | None]
Meanwhile = Callable[[str, PoolCache], None]  # given a known pool, just before its group is read


def recorded_spec(context: Context, home: Home, seconds: float = 90) -> Json | None:
    return context.clock.retry(partial(context.store.cache, home.pool), seconds).spec


def home_of(
    context: Context,
    notice: Notice,
    or_else: Callable[[], Home | None] = lambda: None,
    read_spec: ReadSpec | None = None,
    observe: Callable[[Home], None] = lambda _: None,
    meanwhile: Meanwhile | None = None,
) -> Home | None:
    """The instance's pool, if we are to act on the notice. `or_else` places an instance of no pool.

    `read_spec` gives the pool's SpotPool where the table has not. `observe` is told of a dry run.
    """
    id = notice.instance_id
    if is_stale(notice, context.clock.now()):
        log.warning("notice_ignored", instance_id=id, reason="it is too old to be true")
        return None
    home = context.clock.retry(partial(locate, context, id, notice.group, meanwhile)) or or_else()
    if home is None:
        log.debug("not_ours", instance_id=id)
        return None
    home = home.with_spec(read_spec or partial(recorded_spec, context, seconds=0))
    if home.settings.dry_run:
        would = "drain and replace it" if notice.deadline else "take note of it"
        log.info("dry_run", pool=home.pool, instance_id=id, reason=f"{notice.cause}: would {would}")
        observe(home)
        return None
    return None if _is_echo(context, notice) else home


def settings_of(context: Context, name: str) -> Settings:
    """As reconcile last saw them, else from the group's tags. A cordon does not wait for better."""
    with suppress(AwsError):
        if (cache := context.store.cache(name)).cluster:
            return cache.settings
    with suppress(AwsError):
        if group := context.own_group(name, tries=1):
            return read_settings(name, group.tags)[0]
    return DEFAULTS


def record(
    context: Context,
    notice: Notice,
    pool: str,
    cluster: str,
    then: Callable[[Departure], Departure] | None = None,
    known: Records | None = None,
) -> Departure | None:
    """Fold the notice into its departure."""

    def change(before: Departure | None) -> Departure | None:
        departure = with_notice(before, notice, pool, cluster)
        return then(departure) if departure and then else departure

    before, after = context.store.amend(
        pool, notice.instance_id, change, known.departure_item if known else None
    )
    if after and (before is None or before.cause is not after.cause):
        context.announcer.announce(Milestone.NOTICE, after.summary)
        if after.forced:
            measure({Metric.NOTICES: 1})
        if notice.cause is Cause.SPOT and (known is None or known.drill):
            return _marked_if_drill(context, after, notice.at)
    return after


def _marked_if_drill(context: Context, departure: Departure, noticed_at: float) -> Departure:
    """Asked once for each notice, after it is on record. No work waits for an answer that does not come."""
    id, store = departure.instance_id, context.store
    with suppress(AwsError):
        if drills.is_expected(store.table, id, noticed_at):
            return store.amend(departure.pool, id, as_drill)[1] or departure
    return departure


def locate(
    context: Context, id: str, group_name: str = "", meanwhile: Meanwhile | None = None
) -> Home | None:
    caches, is_read = dict[str, PoolCache](), False
    with suppress(AwsError):
        caches, is_read = context.store.caches(), True
    listed = (pool for pool, cache in caches.items() if id in cache.markets)
    if not (name := group_name or next(listed, None) or _ask_aws(context, id)):
        return None
    cache = caches.get(name, PoolCache())
    if meanwhile and name in caches:
        meanwhile(name, cache)
    try:
        # Asked even for a known instance: the group may have been opted out, or put in a dry run, just now.
        group = context.own_group(name, tries=1)
    except AwsError as error:
        if cache.cluster:
            return Home(name, cache.cluster, cache.settings)
        # Asking again for every stranger in a storm would starve our own pools of the same rate limit.
        # Should the group have been opted in this very minute, reconcile finds its notice.
        if error.busy and caches and name not in caches:
            return None
        raise
    if group is None or not group.managed:
        return None
    if not (cluster := group.cluster or cache.cluster):
        cluster = next((cluster_of(i.tags) for i in instances.read_instances(context.aws, [id]).values()), "")
    settings = read_settings(name, group.tags, cache.spec)[0]
    return Home(name, cluster, settings, None if is_read else group.tags, group)


def _ask_aws(context: Context, instance_id: str) -> str | None:
    """EC2's tags name the pool of an instance in or out of its group. The rest is for when EC2 is busy."""
    try:
        found = instances.read_instances(context.aws, [instance_id], tries=1).get(instance_id)
    except AwsError:
        return _on_record(context, instance_id) or groups.group_name_of(context.aws, instance_id)
    tags = found.tags if found else {}
    return tags.get("aws:autoscaling:groupName") or tags.get(POOL_TAG) or _on_record(context, instance_id)


def _on_record(context: Context, instance_id: str) -> str | None:
    with suppress(AwsError):
        if departure := context.store.departures().get(instance_id):
            return departure.pool
        states = context.store.states().items()
        return next((pool for pool, state in states if instance_id in state.replacements), None)
    return None


def _is_over(context: Context, notice: Notice) -> bool:
    """Whether its departure is known to have closed. While its deadline lies ahead, only an end counts."""
    ahead = notice.cause is not Cause.HOOK and (notice.deadline or 0) > context.clock.now()
    with suppress(AwsError):
        for past in context.store.history(notice.instance_id):
            if past.survived and ahead:
                continue
            if notice.at <= (past.closed_at or 0) + (0 if past.survived else ECHO_SECONDS):
                return True
    return False


def _is_echo(context: Context, notice: Notice) -> bool:
    """Whether it is late word of a departure that is over, or of a stop that has been undone."""
    now = context.clock.now()
    if notice.cause is not Cause.HOOK and (
        notice.deadline is None or now < min(notice.deadline, notice.at + FRESH_SECONDS)
    ):
        return False
    if _is_over(context, notice):
        return True
    if notice.cause is not Cause.DIED:
        return False
    for _ in range(3):  # EC2's reads can lag behind its events
        found = context.clock.retry(partial(instances.read_instances, context.aws, [notice.instance_id]))
        if not any(instance.alive for instance in found.values()):
            return False
        context.clock.sleep(2)
    return True
