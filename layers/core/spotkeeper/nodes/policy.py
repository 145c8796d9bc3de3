"""Pure decisions about a departure's drain: its terms, and whether it still needs a drain function."""

from collections.abc import Iterable

from spotkeeper.capacity.model.departures import DRAIN_SECONDS, GIVE_UP_SECONDS, Cause, Departure, Hold
from spotkeeper.capacity.model.groups import OTHER_NODES
from spotkeeper.capacity.model.state import PoolState
from spotkeeper.drain.model.requests import DrainRequest, Origin, Override, ReplacementStatus
from spotkeeper.settings import DrainUncompensated, Settings

HELD_SECONDS = 300  # a budget that refuses for less is only waiting for a replica to start


def request_for(departure: Departure, settings: Settings) -> DrainRequest:
    bought = departure.forced and departure.cause not in (Cause.HOOK, Cause.DIED) and settings.compensate
    bought &= not departure.pool.endswith(OTHER_NODES)  # whoever runs such a node buys for Pending pods
    by_choice = not departure.forced and departure.cause not in (Cause.MAINTENANCE, Cause.NEVER_JOINED)
    return DrainRequest(
        cause=departure.cause,
        origin=Origin.STACK,
        deadline=departure.deadline,
        give_up_at=None if departure.forced else (departure.drain_at or 0) + DRAIN_SECONDS,
        by_choice=by_choice,
        # A move by choice waits for room, and is refused without it.
        replacement=ReplacementStatus.COMING if bought or by_choice else ReplacementStatus.NONE,
        keep_unplaced=settings.drain_uncompensated is DrainUncompensated.NEVER,
        grace_seconds=settings.grace_seconds,
    )


def replacement_status(
    id: str, known: ReplacementStatus, state: PoolState, arrived: bool
) -> ReplacementStatus:
    """Once the replacement has `arrived`, pods that still have no room need an autoscaler to see them."""
    if state.failure and not state.failure.covered and id in state.failure.instance_ids:
        return ReplacementStatus.FAILED
    if arrived:
        return ReplacementStatus.NONE
    return ReplacementStatus.COMING if known is ReplacementStatus.FAILED else known


def must_mark(departure: Departure, request: DrainRequest, now: float) -> bool:
    if request.origin is not Origin.STACK or not departure.cordoned_at:
        return True
    if departure.deadline is None or (departure.drained_at and departure.deadline <= now):
        return False  # word of its death changes nothing for an empty node
    return request.deadline is None or departure.deadline < request.deadline


def is_in_step(departure: Departure | None, request: DrainRequest | None, now: float) -> bool:
    """Whether a Node's drain and the table agree, and the drain waits for no pre-drain function."""
    if departure is None or request is None:
        return departure is None and (request is None or request.origin is not Origin.STACK)
    held = now < (request.hold_until or 0)
    return request.forced == departure.forced and not (held or must_mark(departure, request, now))


def holds_after(departure: Departure, overrides: Iterable[Override], now: float) -> tuple[Hold, ...]:
    """A budget is warned of once: when it has held for a while, or half of the time to its override is gone.

    A reclaim leaves nobody the time to act.
    """
    if departure.cause not in (Cause.HOOK, Cause.MAINTENANCE):
        return departure.holds
    known = {(hold.namespace, hold.budget): hold for hold in departure.holds}
    holds = {key: hold for key, hold in known.items() if hold.warned}
    for each in overrides:
        key = (each.namespace, each.budget)
        since = known[key].since if key in known else now
        halfway = ((departure.cordoned_at or now) + each.at) / 2
        warned = now >= min(since + HELD_SECONDS, halfway)
        new = Hold(namespace=each.namespace, budget=each.budget, since=since, until=each.at, warned=warned)
        holds.setdefault(key, new)
    return tuple(holds[key] for key in sorted(holds))


def is_long_overdue(deadline: float | None, now: float) -> bool:
    return deadline is not None and now > deadline + GIVE_UP_SECONDS


def needs_drainer(departure: Departure, now: float) -> bool:
    draining = departure.wants_drain and not departure.cleared_at
    return (draining and not is_long_overdue(departure.deadline, now)) or departure.is_counted(now)
