"""Which of the wanted moves may start now, and what each must buy."""

from collections.abc import Iterator
from itertools import islice

from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.ratio import most_moves
from spotkeeper.capacity.model.state import Move
from spotkeeper.capacity.policy import backoff
from spotkeeper.capacity.policy.placement import WantedNode, candidates_for
from spotkeeper.capacity.policy.twin_share import room_in_twin, twin_excess
from spotkeeper.capacity.policy.under_way import is_over_limit, on_demand_after
from spotkeeper.capacity.policy.wanted_moves import evens_out, wishes
from spotkeeper.values import Market


def next_moves(pool: Pool, most: int) -> dict[str, Move]:
    """The best one. Of ratio moves, as many as are wanted and have a place."""
    found = _possible(pool)
    if (first := next(found, None)) is None:
        return {}
    drift = abs(
        twin_excess(pool) if pool.twinned else on_demand_after(pool) - pool.ratio.on_demand_target(pool.size)
    )
    if pool.twinned:
        drift = min(drift, room_in_twin(pool))
    more = min(most, drift, _room(pool)) - 1 if first[1].cause is Cause.RATIO else 0
    moves = dict([first, *(each for each in islice(found, max(0, more)) if each[1].cause is Cause.RATIO)])
    if not pool.headroom or len(moves) == 1 or not (market := first[1].market):
        return moves
    places = candidates_for(pool, [need_of(pool, id, move, market) for id, move in moves.items()], {})
    return {id: move for (id, move), found in zip(moves.items(), places, strict=True) if found}


def _possible(pool: Pool) -> Iterator[tuple[str, Move]]:
    spot_is_out = pool.backs_off(backoff.SPOT, backoff.SPOT_OUT)
    full = _under_way(pool) >= most_moves(pool.size)  # any room beyond that is for the return to spot
    for cause, id, market, zone in wishes(pool):
        if id in pool.state.moves or is_held_back(pool, id, cause):
            continue
        to_spot = cause is Cause.RATIO and market is Market.SPOT
        if spot_is_out if to_spot else full:
            continue
        if cause is Cause.SPREAD and _spread_waits(pool, id):
            continue
        move = Move(cause=cause, started_at=pool.now, market=market, zone=zone)
        if market is None or candidates_for(pool, [need_of(pool, id, move, market)], {})[0]:
            yield id, move


def _spread_waits(pool: Pool, instance_id: str) -> bool:
    unsteady = pool.backs_off(backoff.SPOT) and not is_over_limit(pool, instance_id)
    return unsteady or pool.backs_off(backoff.SPREAD)


def is_held_back(pool: Pool, instance_id: str, cause: Cause) -> bool:
    return pool.is_blocked(instance_id, cause) or pool.backs_off(backoff.node(instance_id))


def _room(pool: Pool) -> int:
    """Once the first nodes to return to spot have lasted, the rest follow a fifth of the pool at a time."""
    returning = pool.ratio.on_demand_target(pool.size) < pool.on_demand < pool.size
    quick = returning and backoff.spot_is_back(pool.state, pool.now)
    return (-(-pool.size // 5) if quick else most_moves(pool.size)) - _under_way(pool)


def _under_way(pool: Pool) -> int:
    return sum(map(pool.moving, pool.state.moves))


def lasting_hindrance(pool: Pool) -> str | None:
    """Why no move may start until somebody changes something."""
    suspended = [process for process in ("Launch", "Terminate") if pool.suspended_by_owner(process)]
    reasons = (
        (not pool.managed, "the group is not managed"),
        (pool.uninstalling, "spotkeeper is being removed"),
        (pool.problems, "a setting is wrong"),
        (pool.group.operator, f"only {pool.group.operator} may change the group"),
        (suspended, f"the group's {' and '.join(suspended)} process is suspended"),
    )
    return next((reason for applies, reason in reasons if applies), None)


def hindrance(pool: Pool) -> str | None:
    """Why no move may start now."""
    if lasting := lasting_hindrance(pool):
        return lasting
    reasons = (
        (pool.has_notice, "a notice is open"),
        (pool.deficit > 0 or pool.state.failure, "the pool is short of capacity"),
        (not pool.settled or _changing(pool), "the group is changing"),
        (_room(pool) <= 0, "other moves are under way"),
        (pool.backs_off(backoff.MOVES), "the last move failed"),
    )
    return next((reason for applies, reason in reasons if applies), None)


def _changing(pool: Pool) -> bool:
    unjoined = (s for s in pool.state.replacements.values() if not s.ready and not pool.moving(s.replaces))
    shedding = pool.gap < 0 and not pool.group.weighted  # weights can overshoot for good
    return shedding or any(unjoined) or any(m.lifecycle != "InService" for m in pool.members.values())


def need_of(pool: Pool, old: str, move: Move, market: Market) -> WantedNode:
    # Getting off failing hardware matters more than the price.
    any_market = move.cause is Cause.MAINTENANCE and pool.settings.on_demand_fallback
    away_from = pool.offering_of(old) if move.cause is Cause.SPREAD else None
    any_market |= away_from is not None and is_over_limit(pool, old)
    markets = tuple(dict.fromkeys((market, Market.ON_DEMAND))) if any_market else (market,)
    pinned = bool(move.zone) or old in pool.cache.pinned
    zone = move.zone or pool.members[old].zone
    even = move.cause is Cause.SPREAD and evens_out(pool)  # or a move for balance would bring it back
    return WantedNode(markets, old, zone, pinned, urgent=False, away_from=away_from, keeps_even=even)
