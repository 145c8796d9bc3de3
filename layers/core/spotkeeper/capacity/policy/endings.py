"""A departure from its first notice to its last word."""

from collections.abc import Mapping
from dataclasses import replace

from spotkeeper.capacity.model.departures import RECLAIMS, Cause, Departure
from spotkeeper.capacity.model.notices import HOOK_SECONDS, NOTICE_SECONDS, Notice
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.state import PoolState
from spotkeeper.capacity.policy.moves import DRAIN_SECONDS, QUEUED, is_asked_for
from spotkeeper.drain.model.requests import DrainRequest, Origin, ReplacementStatus
from spotkeeper.settings import DrainUncompensated, Settings

STALE_SECONDS = 600  # a reclaim notice this old cannot be true of an instance that still runs
WAVE_SECONDS = 45
OUTLIVED_SECONDS = 30
GIVE_UP_SECONDS = 300  # on clearing a dead node from a cluster that cannot be reached
FORCE_AHEAD_SECONDS = 1800  # of a maintenance window
SHORTEST_FORCED_SECONDS = 300
QUEUED_SECONDS = 3600  # how long a wish to move a healthy node stands


def is_stale(notice: Notice, now: float) -> bool:
    return notice.cause in RECLAIMS and now > notice.at + STALE_SECONDS


def with_notice(known: Departure | None, notice: Notice, pool: str, cluster: str) -> Departure | None:
    """The same, whatever the order of an instance's events and however often they come."""
    if known is None:
        if notice.withdrawn:
            return None
        known = Departure(
            instance_id=notice.instance_id,
            pool=pool,
            cluster=cluster,
            cause=notice.cause,
            noticed_at=notice.at,
        )
        if notice.warm:
            known = replace(known, drained_at=notice.at, cleared_at=notice.at)
    if _outranks(notice, known):
        known = replace(known, cause=notice.cause, noticed_at=notice.at)
    if notice.cause is Cause.MAINTENANCE and not known.forced:
        known = replace(known, window=None if notice.withdrawn else notice.window)
    if notice.deadline is not None:
        known = replace(known, deadline=min(notice.deadline, known.deadline or notice.deadline), refused="")
    return replace(
        known, hook_waiting=known.hook_waiting or bool(notice.group), cluster=known.cluster or cluster
    )


def _outranks(notice: Notice, known: Departure) -> bool:
    if known.drain_at and known.drained_at and notice.cause in (Cause.HOOK, Cause.DIED):
        return False  # the echo of our own termination
    ranks = (Cause.REBALANCE, Cause.MAINTENANCE, Cause.DIED, Cause.HOOK, *RECLAIMS)
    theirs = ranks.index(known.cause) if known.cause in ranks else 0.5
    return ranks.index(notice.cause) > theirs and not (known.forced and notice.deadline is None)


def missed_notices(pool: Pool) -> list[Notice]:
    """What the world shows, where the event was lost or is yet to come."""
    found = []
    for id, member in pool.group.members.items() if pool.acting else ():
        instance, departure = pool.instances.get(id), pool.departures.get(id)
        if instance is None or (departure and departure.forced) or member.retained:
            continue
        if instance.alive and (member.lifecycle.startswith("Terminating") or _waits(member.lifecycle)):
            found.append(
                Notice(instance_id=id, cause=Cause.HOOK, at=pool.now, deadline=pool.now + HOOK_SECONDS)
            )
        elif instance.ending and id in pool.members:
            found.append(Notice(instance_id=id, cause=Cause.DIED, at=pool.now, deadline=pool.now))
    return found


def unheard_reclaims(pool: Pool, reclaims: Mapping[str, float], older_than: float = 0) -> list[Notice]:
    """Spot notices that EC2 has on record and we do not."""
    return [
        Notice(instance_id=id, cause=Cause.SPOT, at=at, deadline=at + NOTICE_SECONDS)
        for id, at in reclaims.items()
        if pool.acting and (id in pool.members or id in pool.ledger.spares) and not pool.doomed(id)
        if at + older_than <= pool.now < at + NOTICE_SECONDS
    ]


def is_in_a_wave(pool: Pool) -> bool:
    fresh = (d for d in pool.departures.values() if pool.now < d.noticed_at + WAVE_SECONDS)
    return sum(departure.cause is Cause.SPOT for departure in fresh) > 1


def forced_by_window(departure: Departure, now: float) -> Departure:
    if departure.forced or departure.window is None or now < departure.window - FORCE_AHEAD_SECONDS:
        return departure
    return replace(departure, deadline=max(departure.window - 60, now + SHORTEST_FORCED_SECONDS), refused="")


def order_for(departure: Departure, settings: Settings) -> DrainRequest:
    bought = departure.cause not in (Cause.HOOK, Cause.DIED) and settings.compensate
    return DrainRequest(
        cause=departure.cause,
        origin=Origin.STACK,
        deadline=departure.deadline,
        give_up_at=None if departure.forced else (departure.drain_at or 0) + DRAIN_SECONDS,
        # A voluntary drain waits for room, and is refused without it.
        relief=ReplacementStatus.COMING if bought or not departure.forced else ReplacementStatus.NONE,
        keep_unplaced=settings.drain_uncompensated is DrainUncompensated.NEVER,
        grace_seconds=settings.grace_seconds,
    )


def relief_for(
    instance_id: str, standing: ReplacementStatus, ledger: PoolState, arrived: bool
) -> ReplacementStatus:
    """Once the replacement has `arrived`, pods that still have no room need an autoscaler to see them."""
    if ledger.failure and not ledger.failure.covered and instance_id in ledger.failure.instance_ids:
        return ReplacementStatus.FAILED
    if arrived:
        return ReplacementStatus.NONE
    return ReplacementStatus.COMING if standing is ReplacementStatus.FAILED else standing


def needs_drainer(departure: Departure, now: float) -> bool:
    long_overdue = departure.deadline is not None and now > departure.deadline + GIVE_UP_SECONDS
    return departure.wants_drain and not departure.cleared_at and not long_overdue


def _waits(lifecycle: str) -> bool:
    return lifecycle in ("Terminating:Wait", "Warmed:Pending:Wait", "Warmed:Terminating:Wait")


def held_by_hook(pool: Pool) -> list[Departure]:
    listed = pool.group.members
    return [
        departure
        for id, departure in pool.departures.items()
        if not departure.hook_completed_at
        if departure.hook_waiting or (id in listed and _waits(listed[id].lifecycle))
    ]


def is_past_saving(pool: Pool, departure: Departure) -> bool:
    instance = pool.instances.get(departure.instance_id)
    overdue = departure.deadline is not None and pool.now >= departure.deadline
    return overdue or bool(departure.cleared_at) or (instance is not None and not instance.alive)


def is_ours_to_end(pool: Pool, departure: Departure) -> bool:
    """Whether the instance would run, or lie stopped, for ever if we did not terminate it."""
    id = departure.instance_id
    instance, member = pool.instances.get(id), pool.group.members.get(id)
    if instance is None or instance.ending or not departure.forced:
        return False
    if member and (member.lifecycle != "InService" or not pool.managed):
        return False
    condemned = departure.cause in (*RECLAIMS, Cause.MAINTENANCE) and not departure.hook_waiting
    return condemned or (not member and (id in pool.ledger.removed or id in pool.ledger.moves))


def outlived(pool: Pool) -> list[str]:
    """Doomed instances to terminate now."""

    def due(departure: Departure) -> bool:
        id = departure.instance_id
        answered = id in pool.ledger.replaced or id in pool.ledger.removed or not pool.we_can_buy
        done_early = departure.cause is Cause.MAINTENANCE and answered and bool(departure.drained_at)
        return done_early or pool.now >= (departure.deadline or 0) + OUTLIVED_SECONDS

    return [id for id, d in pool.departures.items() if is_ours_to_end(pool, d) and due(d)]


def outcome(pool: Pool, departure: Departure) -> str | None:
    """None while it is open; "" for one that ends with nothing to tell."""
    id = departure.instance_id
    instance = pool.instances.get(id)
    gone = instance.down if instance else pool.now > departure.noticed_at + GIVE_UP_SECONDS
    if not departure.forced and id not in pool.ledger.removed and not gone:
        return _outcome_unmoved(pool, departure)
    if not gone:
        return _outcome_alive(pool, departure)
    counted = id in pool.members and instance is not None and instance.ending
    if counted or is_ours_to_end(pool, departure) or departure in held_by_hook(pool):
        return None
    since = departure.deadline or pool.ledger.removed.get(id, 0)
    if departure.wants_drain and not departure.cleared_at and pool.now < since + GIVE_UP_SECONDS:
        return None
    return _summary(departure)


def _outcome_unmoved(pool: Pool, departure: Departure) -> str | None:
    id = departure.instance_id
    if id in pool.ledger.moves:
        return None
    if departure.cause not in QUEUED:
        return f"left as it was: {departure.refused or 'the move was called off'}"
    lapsed = departure.cause is not Cause.MAINTENANCE and pool.now > departure.noticed_at + QUEUED_SECONDS
    return None if pool.acting and id in pool.members and is_asked_for(pool, id) and not lapsed else ""


def _outcome_alive(pool: Pool, departure: Departure) -> str | None:
    instance = pool.instances.get(departure.instance_id)
    if instance is None or not instance.alive or is_ours_to_end(pool, departure):
        return None
    member = pool.group.members.get(departure.instance_id)
    if departure.hook_completed_at and not member:
        return "kept in the warm pool" if pool.now > departure.hook_completed_at + 120 else None
    if member and member.lifecycle.startswith("Terminating"):
        return "retained by its group" if member.retained else None
    return "still running" if departure.deadline and pool.now > departure.deadline + 60 else None


def missed_deadline(departure: Departure) -> bool:
    """Whether pods were still on the node when a notice that gave us time ran out."""
    deadline = departure.deadline
    if departure.cause is Cause.DIED or deadline is None or deadline <= departure.noticed_at:
        return False
    return departure.drained_at is None or departure.drained_at > deadline + 2


def _summary(departure: Departure) -> str:
    if missed_deadline(departure):
        parts = ["not emptied by its deadline"]
    elif departure.cause is Cause.DIED:
        parts = ["went down with no notice"]
    else:
        parts = [f"drained in {max(0, (departure.drained_at or 0) - departure.noticed_at):.0f} s"]
    if departure.cut_off:
        parts.append(f"{departure.cut_off} pods stopped with no successor")
    if departure.replacement:
        parts.append(f"replaced by {departure.replacement}")
    elif departure.failure:
        parts.append(f"not replaced: {departure.failure}")
    return "; ".join(parts)
