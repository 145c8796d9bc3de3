"""Where to launch: for one wanted node, the fleet requests to try, best first."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from spotkeeper.capacity.model.groups import LaunchOption
from spotkeeper.capacity.policy import backoff
from spotkeeper.settings import Placement, Settings
from spotkeeper.values import Market

MOST_REQUIREMENTS = 4  # sets of attributes in one fleet request
CHEAPEST_TRIED_SINGLY = 3  # a fleet ranks by the price of an instance, not of a vCPU


@dataclass(frozen=True)
class Need:
    """One node to buy."""

    markets: tuple[Market, ...]
    replaces: str = ""
    zone: str = ""  # of the node that it replaces
    pinned: bool = False  # no other zone will do
    urgent: bool = True  # capacity is at stake, so even a poor choice beats none


@dataclass(frozen=True)
class Ground:
    """What a pool has to choose from."""

    settings: Settings
    zones: tuple[str, ...]  # the group's, in the order of its subnets
    options: tuple[LaunchOption, ...]
    rebalances: bool  # the group terminates nodes, undrained, to even out its zones
    strikes: backoff.Strikes
    now: float
    vcpu_prices: Mapping[tuple[str, str], float] = field(default_factory=dict)  # by type and zone


@dataclass(frozen=True)
class Candidate:
    market: Market
    slots: tuple[tuple[int, str], ...]  # an index into `usable_options`, and a zone
    heeds_strikes: bool = True


def spread(counts: Mapping[str, int], zones: Iterable[str]) -> int:
    sizes = [counts.get(zone, 0) for zone in zones]
    return max(sizes, default=0) - min(sizes, default=0)


def usable_zones(settings: Settings, zones: tuple[str, ...]) -> tuple[str, ...]:
    """A setting that leaves nothing is reported elsewhere; a notice still gets its replacement."""
    return tuple(zone for zone in zones if zone in settings.zones) or zones


def usable_options(settings: Settings, options: tuple[LaunchOption, ...]) -> tuple[LaunchOption, ...]:
    by_attributes = next((option for option in options if option.requirements), None)
    if by_attributes and settings.instance_types:
        return tuple(
            replace(by_attributes, instance_type=name, requirements=None) for name in settings.instance_types
        )
    return tuple(option for option in options if option.instance_type in settings.instance_types) or options


def candidates(ground: Ground, need: Need, counts: Counter[str]) -> list[Candidate]:
    """`counts` are the nodes in each zone, without the one that is being replaced."""
    tiers, unbalancing = _zone_tiers(ground, need, counts)
    attempts = [attempt for market in need.markets for attempt in _attempts(ground, market, tiers)]
    if need.urgent:
        everywhere = [zone for tier in tiers for zone in tier]
        for zones in (everywhere, unbalancing):
            tried = {(attempt.market, slot) for attempt in attempts for slot in attempt.slots}
            for market in need.markets:
                slots = tuple(slot for slot in _slots(ground, zones) if (market, slot) not in tried)
                attempts.append(Candidate(market, slots, heeds_strikes=False))
    by_attributes = any(option.requirements for option in usable_options(ground.settings, ground.options))
    return [
        replace(attempt, slots=attempt.slots[start : start + size])
        for attempt in attempts
        if (size := min(len(attempt.slots), MOST_REQUIREMENTS) if by_attributes else len(attempt.slots))
        for start in range(0, len(attempt.slots), size)
    ]


def _zone_tiers(ground: Ground, need: Need, counts: Counter[str]) -> tuple[list[list[str]], list[str]]:
    """The zones to try, tier by tier, and those left for when no other has anything."""
    if need.pinned and need.zone in ground.zones:
        return [[need.zone]], []
    zones = usable_zones(ground.settings, ground.zones)
    emptiest = min(zones, key=lambda zone: (counts[zone], zone != need.zone))
    home = need.zone if need.zone in zones else emptiest
    tolerated = max(1, spread(counts + Counter([home]), ground.zones))
    safe = [
        zone
        for zone in zones
        if not ground.rebalances or spread(counts + Counter([zone]), ground.zones) <= tolerated
    ]
    unbalancing = [zone for zone in zones if zone not in safe]
    placement = ground.settings.placement
    if placement is Placement.PRIORITY:
        return [[zone] for zone in safe], unbalancing
    if placement is Placement.CHEAPEST:
        return [safe], unbalancing
    first = emptiest if placement is Placement.BALANCED else home
    return [[first], [zone for zone in safe if zone != first]], unbalancing


def _slots(ground: Ground, zones: list[str]) -> list[tuple[int, str]]:
    options = usable_options(ground.settings, ground.options)
    return [(index, zone) for index in range(len(options)) for zone in zones]


def _attempts(ground: Ground, market: Market, tiers: list[list[str]]) -> list[Candidate]:
    types = [option.instance_type for option in usable_options(ground.settings, ground.options)]
    attempts = []
    for zones in tiers:
        slots = [
            (index, zone)
            for index, zone in _slots(ground, zones)
            if not backoff.barred(ground.strikes, backoff.offering(market, types[index], zone), ground.now)
        ]
        if market is Market.SPOT:
            prices = {slot: ground.vcpu_prices.get((types[slot[0]], slot[1])) for slot in slots}
            ranked = sorted((price, slot) for slot, price in prices.items() if price)
            for _, slot in ranked[:CHEAPEST_TRIED_SINGLY]:
                attempts.append(Candidate(market, (slot,)))
                slots.remove(slot)
        attempts.append(Candidate(market, tuple(slots)))
    return attempts
