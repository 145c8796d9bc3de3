"""Voluntary moves: launch, node Ready, drain, remove that named instance. Or undo all of it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.ratio import most_moves
from spotkeeper.capacity.model.state import Move, PoolState, Replacement
from spotkeeper.capacity.policy import backoff, overrides
from spotkeeper.capacity.policy.launches import ladders
from spotkeeper.capacity.policy.placement import Need, spread, usable_zones
from spotkeeper.settings import OnRebalance, Placement
from spotkeeper.values import Market

JOIN_SECONDS = 600  # from purchase to a Ready node
DRAIN_SECONDS = 900
QUEUED = (Cause.MAINTENANCE, Cause.REBALANCE, Cause.FALLBACK_OVER)  # asked for by a departure
SHRINKING = (Cause.SIZE, Cause.FALLBACK_OVER)


def node_key(instance_id: str) -> str:
    return f"node/{instance_id}"


def hindrance(pool: Pool) -> str:
    """Why no move may start now, or ""."""
    suspended = [process for process in ("Launch", "Terminate") if pool.suspended_by_owner(process)]
    moving = sum(pool.moving(id) for id in pool.ledger.moves)
    reasons = (
        (not pool.managed, "the group is not managed"),
        (pool.now < pool.ledger.closing_until, "spotkeeper is being removed"),
        (pool.problems, "a setting is wrong"),
        (pool.group.operator, f"only {pool.group.operator} may change the group"),
        (suspended, f"the group's {' and '.join(suspended)} process is suspended"),
        (pool.has_notice, "a notice is open"),
        (pool.deficit > 0 or pool.ledger.failure, "the pool is short of capacity"),
        (not pool.settled or _changing(pool), "the group is changing"),
        (moving >= most_moves(pool.size), "other moves are under way"),
        (backoff.barred(pool.ledger.strikes, backoff.MOVES, pool.now), "the last move failed"),
    )
    return next((reason for applies, reason in reasons if applies), "")


def _changing(pool: Pool) -> bool:
    unjoined = (s for s in pool.ledger.spares.values() if not s.ready and not pool.moving(s.replaces))
    shedding = pool.gap < 0 and not pool.group.weighted  # weights can overshoot for good
    return shedding or any(unjoined) or any(m.lifecycle != "InService" for m in pool.members.values())


def declared_size(pool: Pool) -> int:
    size = pool.settings.size
    return pool.size if size is None else max(pool.group.min_size, min(size, pool.group.max_size))


def wanted_moves(pool: Pool) -> Iterator[tuple[str, Move]]:
    """The moves that bring the pool nearer to what is declared, best first. Take one, then ask again."""
    for cause, instance_id, market, zone in (*_queued(pool), *_for_size(pool), *_for_mix(pool)):
        if instance_id in pool.ledger.moves or backoff.barred(
            pool.ledger.strikes, node_key(instance_id), pool.now
        ):
            continue
        move = Move(cause=cause, started_at=pool.now, market=market, zone=zone)
        if market is None or ladders(pool, pool.ground, [need_of(pool, instance_id, move, market)])[0]:
            yield instance_id, move


def need_of(pool: Pool, old: str, move: Move, market: Market) -> Need:
    # Getting off failing hardware matters more than the price.
    any_market = move.cause is Cause.MAINTENANCE and pool.settings.on_demand_fallback
    markets = tuple(dict.fromkeys((market, Market.ON_DEMAND))) if any_market else (market,)
    pinned = bool(move.zone) or old in pool.roster.pinned
    return Need(markets, old, move.zone or pool.members[old].zone, pinned, urgent=False)


_Wish = tuple[Cause, str, Market | None, str]


def _queued(pool: Pool) -> Iterator[_Wish]:
    for departure in sorted(pool.departures.values(), key=lambda d: (d.window or pool.now, d.instance_id)):
        id, cause = departure.instance_id, departure.cause
        if cause in QUEUED and id in pool.staying and is_asked_for(pool, id):
            # Where we cannot buy, the node's pods go to the room that there is, and the group replaces it.
            buys = pool.we_can_buy and cause is not Cause.FALLBACK_OVER
            yield cause, id, pool.market_of(id) if buys else None, ""


def is_asked_for(pool: Pool, instance_id: str) -> bool:
    departure = pool.departures.get(instance_id)
    if departure is None:
        return False
    if departure.cause is Cause.REBALANCE:
        return pool.settings.on_rebalance is OnRebalance.REPLACE and not pool.group.capacity_rebalance
    if departure.cause is Cause.FALLBACK_OVER:
        return pool.size > pool.group.min_size
    return departure.window is not None


def _for_size(pool: Pool) -> Iterator[_Wish]:
    leaving = sum(move.cause in SHRINKING for id, move in pool.ledger.moves.items() if pool.moving(id))
    size = pool.size - leaving
    if size > declared_size(pool) and not pool.group.weighted:
        too_many = (
            Market.ON_DEMAND if _on_demand(pool) > pool.ratio.on_demand_target(size - 1) else Market.SPOT
        )
        for id in sorted(
            candidates(pool), key=lambda id: pool.we_can_buy and pool.market_of(id) is not too_many
        ):
            yield Cause.SIZE, id, None, ""


def _for_mix(pool: Pool) -> Iterator[_Wish]:
    if not pool.we_can_buy or declared_size(pool) != pool.size:
        return
    excess = _on_demand(pool) - pool.ratio.on_demand_target(pool.size)
    wanted = Market.SPOT if excess > 0 else Market.ON_DEMAND
    if excess < 0 or (excess and not backoff.spot_held_off(pool.ledger.strikes, pool.now)):
        yield from ((Cause.RATIO, id, wanted, "") for id in candidates(pool, wanted.other))

    counts, zones = _zones(pool), usable_zones(pool.settings, pool.group.zones)
    evens_out = pool.settings.placement is Placement.BALANCED or "AZRebalance" in pool.ledger.paused
    if evens_out and spread(counts, zones) > 1:
        emptiest = min(zones, key=lambda zone: counts[zone])
        for id in candidates(pool):
            if counts[pool.members[id].zone] > counts[emptiest] + 1 and id not in pool.roster.pinned:
                yield Cause.BALANCE, id, pool.market_of(id), emptiest


def candidates(pool: Pool, market: Market | None = None) -> list[str]:
    """Members that may be chosen to go: from the fullest zone first, and those with zonal volumes last."""
    counts = _zones(pool)
    free = [
        member
        for id, member in pool.staying.items()
        if id not in pool.ledger.moves
        and (pool.group.protects_all or not member.protected)
        and pool.market_of(id) in ((market,) if market else tuple(Market))
    ]
    return [m.id for m in sorted(free, key=lambda m: (m.id in pool.roster.pinned, -counts[m.zone], m.id))]


def _unfinished(pool: Pool) -> dict[str, Move]:
    moves = pool.ledger.moves.items()
    return {id: move for id, move in moves if pool.moving(id) and id not in pool.ledger.replaced}


def _on_demand(pool: Pool) -> int:
    """Once the moves under way are done."""
    return pool.on_demand + sum(
        (move.market is Market.ON_DEMAND) - (pool.market_of(id) is Market.ON_DEMAND)
        for id, move in _unfinished(pool).items()
    )


def _zones(pool: Pool) -> Counter[str]:
    counts = pool.zones_after_swaps()
    for id, move in _unfinished(pool).items():
        counts[pool.members[id].zone] -= 1
        if move.market:
            counts[move.zone or pool.members[id].zone] += 1
    return counts


def replacement_of(pool: Pool, old: str) -> Replacement | None:
    return next((spare for spare in pool.waiting if spare.replaces == old), None)


def may_drain(pool: Pool, instance_id: str, move: Move) -> bool:
    departure = pool.departures.get(instance_id)
    if (departure and (departure.drain_at or departure.forced)) or instance_id in pool.ledger.removed:
        return False
    if backoff.barred(pool.ledger.strikes, node_key(instance_id), pool.now):
        return False
    if move.cause is Cause.SURPLUS:
        return not (pool.has_notice and pool.managed)  # the pods of a doomed node may need it
    spare = replacement_of(pool, instance_id)
    in_place = instance_id in pool.ledger.replaced or bool(
        spare and spare.ready and not pool.group.load_balanced
    )
    return not pool.has_notice and (move.market is None or in_place)


def failure_of(pool: Pool, instance_id: str) -> str:
    """Why a move has failed, or ""."""
    departure, spare = pool.departures.get(instance_id), replacement_of(pool, instance_id)
    if pool.doomed(instance_id) or instance_id in pool.ledger.removed:
        return ""
    if departure and departure.refused:
        return f"its drain was refused: {departure.refused}"
    if departure and departure.drain_at and pool.now > departure.drain_at + DRAIN_SECONDS + JOIN_SECONDS:
        return "its drain never finished"
    if spare and not spare.ready and pool.now > spare.bought_at + JOIN_SECONDS:
        return f"its replacement {spare.id} was not Ready after {JOIN_SECONDS // 60} minutes"
    return ""


def is_needless(pool: Pool, instance_id: str, move: Move) -> bool:
    if not pool.moving(instance_id):
        return False
    if move.cause is Cause.SURPLUS:
        return overrides.excess(pool) <= 0 or not pool.managed
    departure, spare = pool.departures.get(instance_id), replacement_of(pool, instance_id)
    draining = bool(departure and departure.drain_at)
    orphaned = move.market is not None and not spare and instance_id not in pool.ledger.replaced
    return (
        not pool.acting
        or pool.now < pool.ledger.closing_until
        or (bool(pool.problems) and not draining)
        or (move.cause in QUEUED and not is_asked_for(pool, instance_id))
        or (move.cause is Cause.SIZE and pool.size <= declared_size(pool))
        or (orphaned and (draining or not pool.we_can_buy))
    )


def given_up(
    pool: Pool, instance_id: str, why: str = "", curve: backoff.Curve = backoff.FAILED_MOVE
) -> PoolState:
    """End a move. Its spare finds another use or is discarded, and its node is uncordoned."""
    ledger, strikes = pool.ledger, pool.ledger.strikes
    if why:
        for key in (backoff.MOVES, node_key(instance_id)):
            strikes = backoff.strike(strikes, key, curve, pool.now)
        ledger = replace(ledger, strikes=strikes, held_back=f"{instance_id} was not moved: {why}")
    if instance_id not in pool.members and ledger.moves[instance_id].cause is Cause.SURPLUS:
        return ledger  # only this record stands between it and a leak
    return replace(
        ledger,
        moves={id: move for id, move in ledger.moves.items() if id != instance_id},
        replaced={old: new for old, new in ledger.replaced.items() if old != instance_id},
    )


def called_off(pool: Pool, instance_id: str, why: str) -> PoolState:
    """Its replacement could not be bought. Nothing was touched, so asking again is cheap and comes soon."""
    strikes, move = pool.ledger.strikes, pool.ledger.moves[instance_id]
    if move.cause is Cause.RATIO and move.market is Market.SPOT:
        strikes = backoff.spot_still_out(strikes, pool.now)
    else:
        strikes = backoff.strike(strikes, backoff.MOVES, backoff.SOLD_OUT, pool.now)
    return replace(
        given_up(pool, instance_id), strikes=strikes, held_back=f"{instance_id} was not moved: {why}"
    )


def never_joined(pool: Pool) -> list[str]:
    return [
        id
        for id, spare in pool.ledger.spares.items()
        if not spare.ready and id in pool.staying and id not in pool.ledger.moves
        if pool.now > spare.bought_at + JOIN_SECONDS
    ]


def may_remove_alone(pool: Pool, instance_id: str, move: Move) -> bool:
    """Whether a drained member goes now with no swap: the group shrinks by it, or replaces it itself."""
    alone = move.market is None and move.cause is not Cause.SURPLUS and pool.moving(instance_id)
    return alone and not (move.cause in SHRINKING and pool.ledger.loan)
