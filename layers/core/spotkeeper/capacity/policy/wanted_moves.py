"""Which voluntary moves would bring a pool nearer to what is declared."""

from collections.abc import Iterator
from itertools import chain

from spotkeeper.capacity.model.departures import Cause, Departure
from spotkeeper.capacity.model.groups import Member
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy import protection, spreading
from spotkeeper.capacity.policy.placement import spread
from spotkeeper.capacity.policy.sizing import declared_size
from spotkeeper.capacity.policy.twin_share import declared_in_twin, room_in_twin, twin_excess
from spotkeeper.capacity.policy.under_way import (
    is_over_limit,
    on_demand_after,
    shrinking,
    to_twin,
    unreturned,
    zones_after,
)
from spotkeeper.settings import OnRebalance, Placement
from spotkeeper.values import Market

QUEUED = (Cause.MAINTENANCE, Cause.REBALANCE)  # asked for by a departure


def evens_out(pool: Pool) -> bool:
    return pool.settings.placement is Placement.BALANCED or protection.holds_zones(pool)


_Wish = tuple[Cause, str, Market | None, str]


def wishes(pool: Pool) -> Iterator[_Wish]:
    """Every move that would help, the best first, whatever holds it back."""
    refinements = () if pool.gives_up_headroom else (_for_mix, _for_spread, _for_twin)
    kinds = (_queued, _for_loans, _for_size, *refinements)
    return chain.from_iterable(kind(pool) for kind in kinds)


def _queued(pool: Pool) -> Iterator[_Wish]:
    def turn(each: Departure) -> tuple[int, float, str]:
        return pool.state.refusals(each.instance_id), each.window or pool.now, each.instance_id

    for departure in sorted(pool.departures.values(), key=turn):
        id, cause = departure.instance_id, departure.cause
        if cause in QUEUED and id in pool.staying and is_asked_for(pool, id):
            # Where we cannot buy, the node's pods go to the room that there is, and the group replaces it.
            yield cause, id, pool.market_of(id) if pool.we_can_buy else None, ""


def is_asked_for(pool: Pool, instance_id: str) -> bool:
    departure = pool.departures.get(instance_id)
    if departure is None:
        return False
    if departure.cause is Cause.REBALANCE:
        return pool.settings.on_rebalance is OnRebalance.REPLACE and not pool.group.capacity_rebalance
    return departure.window is not None


def _for_loans(pool: Pool) -> Iterator[_Wish]:
    if (books := pool.state.lending) and unreturned(pool) > 0 and books.size == pool.size:
        counts = zones_after(pool)

        def turn(id: str) -> tuple[int, ...]:
            return (
                pool.state.refusals(id),
                id in pool.cache.pinned,
                -counts[pool.members[id].zone],
                id in books.own,
            )

        yield from ((Cause.FALLBACK_OVER, id, None, "") for id in sorted(removable(pool), key=turn))


def _for_twin(pool: Pool) -> Iterator[_Wish]:
    if pool.twinned and twin_excess(pool) < 0 < room_in_twin(pool) and declared_size(pool) == pool.size:
        any_will_do = pool.carried + len(to_twin(pool)) < declared_in_twin(pool)
        for id in removable(pool):
            if id not in pool.cache.pinned and (any_will_do or is_over_limit(pool, id)):
                yield Cause.RATIO, id, None, ""


def _for_spread(pool: Pool) -> Iterator[_Wish]:
    if pool.we_can_buy and (offering := spreading.crowded(pool)) and spreading.is_sized(pool):
        ids = (id for id in removable(pool, Market.SPOT) if pool.offering_of(id) == offering)
        yield from ((Cause.SPREAD, id, Market.SPOT, "") for id in ids)


def _for_size(pool: Pool) -> Iterator[_Wish]:
    leaving = shrinking(pool)
    size = pool.size - len(leaving)
    if size > declared_size(pool) and not pool.group.weighted:
        above = on_demand_after(pool) > pool.ratio.on_demand_target(size - 1)
        kept = Market.SPOT if above else Market.ON_DEMAND
        by_market = sorted(removable(pool), key=lambda id: pool.we_can_buy and pool.market_of(id) is kept)
        for id in sorted(by_market, key=pool.state.refusals):
            if spreading.may_shrink_by(pool, id, leaving):
                yield Cause.SIZE, id, None, ""


def _for_mix(pool: Pool) -> Iterator[_Wish]:
    if not pool.we_can_buy or not spreading.is_sized(pool):
        return
    excess = on_demand_after(pool) - pool.ratio.on_demand_target(pool.size)
    wanted = Market.SPOT if excess > 0 else Market.ON_DEMAND
    if excess:
        ids = removable(pool, wanted.other)
        if pool.headroom and pool.rebalances and wanted is Market.SPOT:
            ids = spreading.likeliest_first(pool, ids)
        yield from ((Cause.RATIO, id, wanted, "") for id in ids)

    counts, zones = zones_after(pool), pool.usable_zones
    if evens_out(pool) and spread(counts, zones) > 1:
        emptiest = min(zones, key=lambda zone: counts[zone])
        for id in removable(pool):
            if counts[pool.members[id].zone] > counts[emptiest] + 1 and id not in pool.cache.pinned:
                yield Cause.BALANCE, id, pool.market_of(id), emptiest


def removable(pool: Pool, market: Market | None = None) -> list[str]:
    """Members that may be chosen to go: from the fullest zone first, and those with zonal volumes last.

    With headroom the largest offering comes before that, unless the group would even out its zones again.
    One whose drain was refused waits until the others have had their turn.
    """
    counts = zones_after(pool)
    free = [
        member
        for id, member in pool.staying.items()
        if id not in pool.state.moves
        and (pool.group.protects_all or not protection.is_owners(pool, id))
        and pool.market_of(id) in ((market,) if market else tuple(Market))
    ]

    def turn(member: Member) -> tuple[int, bool, tuple[int, int], str]:
        offering = pool.offering_of(member.id) if pool.headroom else None
        zone, alike = -counts[member.zone], -pool.offerings_after_moves[offering] if offering else 0
        fullest = (zone, alike) if pool.rebalances else (alike, zone)
        return pool.state.refusals(member.id), member.id in pool.cache.pinned, fullest, member.id

    return [member.id for member in sorted(free, key=turn)]
