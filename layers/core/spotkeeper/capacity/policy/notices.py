"""Folding notices into departures, and finding those whose events were lost."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from spotkeeper.capacity.model.actions import Amend, Record, WakeDrain
from spotkeeper.capacity.model.departures import RECLAIMS, Cause, Departure
from spotkeeper.capacity.model.notices import Notice, forced_notice
from spotkeeper.capacity.model.plan import DONE, Action, Plan
from spotkeeper.capacity.model.pool import DOUBT_SECONDS, Pool
from spotkeeper.capacity.model.questions import Reclaims
from spotkeeper.values import NOTICE_SECONDS

STALE_SECONDS = 600  # a reclaim notice this old cannot be true of an instance that still runs
WAVE_SECONDS = 45
LATE_SECONDS = 3  # an event that has not reached us by now is being held up
FORCE_AHEAD_SECONDS = 1800  # of a maintenance window
SHORTEST_FORCED_SECONDS = 300


def record_missed_notices(pool: Pool) -> Plan:
    """What the world shows, where the event was lost or is yet to come."""
    actions: list[Action] = [Record(notice=notice) for notice in _missed(pool)]
    force = partial(_forced_by_window, pool.now)
    actions += [Amend(id=id, change=force) for id, d in pool.departures.items() if force(d) is not d]
    return _and_drain(pool, actions)


def record_rest_of_wave(pool: Pool) -> Plan:
    """At its concurrency limit Lambda lets a wave through a few events at a time, over minutes."""
    return _record_unheard(pool, LATE_SECONDS) if is_in_wave(pool) else DONE


def is_in_wave(pool: Pool) -> bool:
    fresh = (d for d in pool.departures.values() if pool.now < d.noticed_at + WAVE_SECONDS)
    causes = [departure.cause for departure in fresh]
    # Capacity Rebalance calls the hook at a notice, and the hook's event does not tell of the two minutes.
    hooked = pool.group.capacity_rebalance and Cause.HOOK in causes
    return hooked or causes.count(Cause.SPOT) > 1


def record_notices_in_doubt(pool: Pool) -> Plan:
    """An instance that we may have attached is no member. With the table down, its notice would detach it."""
    override = pool.state.desired_override
    if not override or pool.now < override.at + DOUBT_SECONDS or pool.members.keys() >= {*override.attaching}:
        return DONE
    return _record_unheard(pool, 0)


def _record_unheard(pool: Pool, older_than: float) -> Plan:
    found = unheard_reclaims(pool, pool.ask(Reclaims()), older_than)
    return _and_drain(pool, [Record(notice=notice) for notice in found])


def _and_drain(pool: Pool, actions: list[Action]) -> Plan:
    if not actions:
        return DONE
    return Plan(actions=[*actions, WakeDrain(cluster=pool.cluster)], why="drain the nodes that are leaving")


def is_stale(notice: Notice, now: float) -> bool:
    return notice.cause in RECLAIMS and now > notice.at + STALE_SECONDS


def with_notice(known: Departure | None, notice: Notice, pool: str, cluster: str) -> Departure | None:
    """The same, whatever the order of an instance's events and however often they come."""
    if known is None:
        if notice.withdrawn:
            return None
        id, cause = notice.instance_id, notice.cause
        known = Departure(instance_id=id, pool=pool, cluster=cluster, cause=cause, noticed_at=notice.at)
        if notice.warm:
            known = replace(known, drained_at=notice.at, cleared_at=notice.at)
    if _outranks(notice, known):
        known = replace(known, cause=notice.cause, noticed_at=notice.at)
    if notice.cause is Cause.MAINTENANCE and not known.forced:
        known = replace(known, window=None if notice.withdrawn else notice.window)
    if known.drill and notice.cause in RECLAIMS and notice.at > (known.deadline or notice.at):
        known = replace(known, drill=False)  # the instance outlived its drill, and this one is real
    if notice.deadline is not None:
        known = replace(known, deadline=min(notice.deadline, known.deadline or notice.deadline), refused="")
    hook_waiting = known.hook_waiting or bool(notice.group)
    return replace(known, hook_waiting=hook_waiting, cluster=known.cluster or cluster)


def as_drill(known: Departure | None) -> Departure | None:
    return known and replace(known, drill=True)


def _outranks(notice: Notice, known: Departure) -> bool:
    if known.drain_at and known.drained_at and notice.cause in (Cause.HOOK, Cause.DIED):
        return False  # the echo of our own termination
    ranks = (Cause.REBALANCE, Cause.MAINTENANCE, Cause.DIED, Cause.HOOK, *RECLAIMS)
    theirs = ranks.index(known.cause) if known.cause in ranks else 0.5
    return ranks.index(notice.cause) > theirs and not (known.forced and notice.deadline is None)


def _missed(pool: Pool) -> list[Notice]:
    found = []
    for id, member in pool.group.members.items() if pool.acting else ():
        instance, departure = pool.instances.get(id), pool.departures.get(id)
        if instance is None or (departure and departure.forced) or member.retained:
            continue
        if instance.alive and (member.lifecycle.startswith("Terminating") or member.held):
            found.append(forced_notice(id, Cause.HOOK, pool.now).under(pool.settings))
        elif instance.ending and id in pool.members:
            found.append(forced_notice(id, Cause.DIED, pool.now))
    # One that was only queued to leave, and that the group has ended, still has a Node to be cleared.
    queued = (id for id, d in pool.departures.items() if not d.wants_drain and id not in pool.members)
    ended = (id for id in queued if pool.acting and id in pool.instances and pool.instances[id].ending)
    return found + [forced_notice(id, Cause.DIED, pool.now) for id in ended]


def unheard_reclaims(pool: Pool, reclaims: Mapping[str, float], older_than: float = 0) -> list[Notice]:
    """Spot notices that EC2 has on record and we do not."""
    return [
        forced_notice(id, Cause.SPOT, at)
        for id, at in reclaims.items()
        if pool.acting and at + older_than <= pool.now < at + NOTICE_SECONDS and _is_unwarned(pool, id)
    ]


def _is_unwarned(pool: Pool, instance_id: str) -> bool:
    if (departure := pool.departures.get(instance_id)) and departure.cause is Cause.HOOK:
        return pool.is_alive(instance_id) and not departure.hook_completed_at
    ours = instance_id in pool.group.members or instance_id in pool.state.replacements
    return ours and not pool.doomed(instance_id)


def _forced_by_window(now: float, departure: Departure) -> Departure:
    if departure.forced or departure.window is None or now < departure.window - FORCE_AHEAD_SECONDS:
        return departure
    return replace(departure, deadline=max(departure.window - 60, now + SHORTEST_FORCED_SECONDS), refused="")
