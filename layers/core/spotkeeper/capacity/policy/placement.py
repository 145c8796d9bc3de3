"""Where to launch: for one wanted node, the fleet requests to try, best first."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy import backoff
from spotkeeper.capacity.policy.spreading import Choice, OfferingCounts
from spotkeeper.settings import Placement
from spotkeeper.values import Market, Offering, batches

Prices = Mapping[tuple[str, str], float]  # of a spot vCPU, by type and zone
Tried = Collection[tuple[Market, Choice]]

MOST_REQUIREMENTS = 4  # sets of attributes in one fleet request
CHEAPEST_TRIED_SINGLY = 3  # a fleet ranks by the price of an instance, not of a vCPU


@dataclass(frozen=True)
class WantedNode:
    """One node to buy."""

    markets: tuple[Market, ...]
    replaces: str = ""
    zone: str = ""  # of the node that it replaces
    pinned: bool = False  # no other zone will do
    urgent: bool = True  # capacity is at stake, so even a poor choice beats none
    away_from: Offering | None = None  # spot will do only in an offering that stays smaller than this one
    keeps_even: bool = False  # no zone that is as full as its own will do


@dataclass(frozen=True)
class Candidate:
    market: Market
    choices: tuple[Choice, ...]
    heeds_backoff: bool = True


def spread(counts: Mapping[str, int], zones: Iterable[str]) -> int:
    sizes = [counts.get(zone, 0) for zone in zones]
    return max(sizes, default=0) - min(sizes, default=0)


def candidates_for(
    pool: Pool, needs: Sequence[WantedNode], prices: Prices, tried: Tried = ()
) -> list[list[Candidate]]:
    """For each need. Each assumes that those before it get their first choice."""
    offerings = OfferingCounts(pool, pool.headroom, len(needs)) if pool.headroom else None
    counts = pool.zones_after_swaps.copy()
    for new in pool.waiting:
        counts[new.zone] += 1
        if new.replaces in pool.members:
            counts[pool.members[new.replaces].zone] -= 1
    found = []
    for need in needs:
        if need.replaces in pool.members:
            counts[pool.members[need.replaces].zone] -= 1
        found.append(ranked := candidates(pool, need, +counts, prices, offerings, tried))
        if offerings:
            offerings.bought(ranked[0].choices if ranked and ranked[0].market is Market.SPOT else ())
        if ranked:
            zones = {zone for _, zone in ranked[0].choices}
            counts[need.zone if need.zone in zones else min(zones)] += 1
    return found


def candidates(
    pool: Pool,
    need: WantedNode,
    counts: Counter[str],
    prices: Prices,
    offerings: OfferingCounts | None = None,
    tried: Tried = (),
) -> list[Candidate]:
    """`counts` are the nodes in each zone, without the one that is being replaced."""
    tiers, unbalancing = _zone_tiers(pool, need, counts)
    ranked = [each for market in need.markets for each in _by_tier(pool, market, tiers, prices)]
    if tried:
        ranked = [_untried(each, tried) for each in ranked]
    if offerings:
        spot = [choice for each in ranked if each.market is Market.SPOT for choice in each.choices]
        moving = bool(need.replaces) and not need.urgent
        emptiest = offerings.emptiest(spot, moving=moving, urgent=need.urgent, away_from=need.away_from)
        by_market = {
            Market.SPOT: [Candidate(Market.SPOT, emptiest)],
            Market.ON_DEMAND: [each for each in ranked if each.market is Market.ON_DEMAND],
        }
        ranked = [each for market in need.markets for each in by_market[market]]
    if need.urgent:
        everywhere = [zone for tier in tiers for zone in tier]
        for zones in (everywhere, unbalancing):
            listed = {*tried, *((each.market, choice) for each in ranked for choice in each.choices)}
            for market in need.markets:
                choices = tuple(choice for choice in _choices(pool, zones) if (market, choice) not in listed)
                ranked.append(Candidate(market, choices, heeds_backoff=False))
    if not any(option.requirements for option in pool.options):
        return [each for each in ranked if each.choices]
    return [replace(c, choices=(*part,)) for c in ranked for part in batches(c.choices, MOST_REQUIREMENTS)]


def _untried(candidate: Candidate, tried: Tried) -> Candidate:
    left = (choice for choice in candidate.choices if (candidate.market, choice) not in tried)
    return replace(candidate, choices=(*left,))


def _zone_tiers(pool: Pool, need: WantedNode, counts: Counter[str]) -> tuple[list[list[str]], list[str]]:
    """The zones to try, tier by tier, and those left for when no other has anything."""
    if need.pinned and need.zone in pool.zones:
        return [[need.zone]], []
    zones = pool.usable_zones
    emptiest = min(zones, key=lambda zone: (counts[zone], zone != need.zone))
    home = need.zone if need.zone in zones else emptiest
    spreads = {
        zone: spread({**counts, zone: counts[zone] + 1}, pool.zones) for zone in zones if pool.rebalances
    }
    unbalancing = [zone for zone in spreads if spreads[zone] > max(1, spreads[home])]
    if need.keeps_even:
        unbalancing += [zone for zone in zones if counts[zone] > counts[home]]
    safe = [zone for zone in zones if zone not in unbalancing]
    placement = pool.settings.placement
    if placement is Placement.PRIORITY:
        return [[zone] for zone in safe], unbalancing
    if placement is Placement.CHEAPEST:
        return [safe], unbalancing
    first = emptiest if placement is Placement.BALANCED else home
    return [[first], [zone for zone in safe if zone != first]], unbalancing


def _choices(pool: Pool, zones: list[str]) -> list[Choice]:
    return [(index, zone) for index in range(len(pool.options)) for zone in zones]


def _by_tier(pool: Pool, market: Market, tiers: list[list[str]], prices: Prices) -> list[Candidate]:
    types = [option.instance_type for option in pool.options]
    ranked = []
    for zones in tiers:
        choices = [
            (index, zone)
            for index, zone in _choices(pool, zones)
            if not pool.backs_off(backoff.offering(market, types[index], zone))
        ]
        if market is Market.SPOT:
            by_price = sorted((price, (i, z)) for i, z in choices if (price := prices.get((types[i], z))))
            for _, choice in by_price[:CHEAPEST_TRIED_SINGLY]:
                ranked.append(Candidate(market, (choice,)))
                choices.remove(choice)
        ranked.append(Candidate(market, tuple(choices)))
    return ranked
