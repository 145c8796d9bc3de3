"""From pools to samples, and from samples and departures to days."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import inf

from spotkeeper.capacity.model.departures import Departure
from spotkeeper.capacity.model.headroom import two_largest
from spotkeeper.capacity.model.pool import Listing, Pool
from spotkeeper.capacity.policy.sizing import headroom_size
from spotkeeper.capacity.policy.status import status_of
from spotkeeper.history.model import RECENT_DAYS, SAMPLE_SECONDS, Day, Entry, Sample, Usage
from spotkeeper.settings import AUTO, read_settings
from spotkeeper.values import DAY, HOUR, Market, Prices

SETTLED_SECONDS = HOUR  # by then no function still writes to the day before, and the index shows all of it


def entry_of(departure: Departure) -> Entry:
    seen = bool(departure.lost or (departure.node and (departure.drained_at or departure.cleared_at)))
    return Entry(
        at=departure.noticed_at,
        instance_id=departure.instance_id,
        pool=departure.pool,
        cluster=departure.cluster,
        cause=departure.cause.value,
        drill=departure.drill,
        lost=departure.lost if seen else None,
        spared=departure.spared,
    )


def needs_prices(pool: Pool) -> bool:
    return bool(pool.settings.headroom) or any(
        pool.market_of(id) is not Market.ON_DEMAND for id in pool.members
    )


def hour_of(pool: Pool, prices: Prices) -> Usage:
    """What the pool uses in an hour as it stands."""
    nodes = _fallback_nodes(pool) if pool.acting else 0
    usage = Usage(
        hours=1, dry_run_hours=int(not pool.acting), fallback_hours=int(nodes > 0), fallback_node_hours=nodes
    )
    if not needs_prices(pool):
        return usage
    paid = listed = 0.0
    for id, member in pool.members.items():
        full, market = prices.on_demand.get(member.instance_type), pool.market_of(id)
        price = prices.spot.get((member.instance_type, member.zone)) if market is Market.SPOT else full
        if market is None or price is None or full is None:
            return replace(usage, unpriced_hours=int(pool.acting))
        paid, listed = paid + price, listed + full
    if not pool.acting:
        return replace(usage, saved_in_dry_run=listed - paid)
    share = _headroom_share(pool)
    saved = (listed - paid) * (1 - share)
    return replace(usage, saved=saved, headroom_cost=paid * share)


def unread_hour(listing: Listing) -> Usage:
    """Of a pool whose launch config or instances could not be read."""
    dry_run = read_settings(listing.name, listing.group.tags, listing.cache.spec)[0].dry_run
    return Usage(hours=1, dry_run_hours=int(dry_run), unpriced_hours=int(not dry_run))


def _fallback_nodes(pool: Pool) -> float:
    """On-demand beyond the pool's ratio: in its own group, its twin or its fallback group."""
    status, claim = status_of(pool), pool.state.fallback_nodes
    borrowed = claim.granted if claim and not claim.twin else 0
    # Whole nodes, since a weighted group overshoots its ratio by a part of one.
    weights = (each.weight for id, each in pool.members.items() if pool.market_of(id) is Market.ON_DEMAND)
    return max(0, status.on_demand - status.on_demand_target) // max(weights, default=1) + borrowed


def _headroom_share(pool: Pool) -> float:
    """Where an autoscaler buys the room, its nodes cannot be told from others: take what was asked for."""
    room, capacity = pool.headroom, _capacity(pool)
    if room is None or not capacity:
        return 0
    if room.size is not None:
        held = min(headroom_size(pool), max(0, room.total - room.size))
    elif room.setting == AUTO:
        held = min(two_largest(pool.offerings)[0], capacity // 2)  # never more than the nodes that run pods
    else:
        held = room.setting * max(member.weight for member in pool.members.values())
    return min(1, held / capacity)


def _capacity(pool: Pool) -> int:
    return sum(member.weight for member in pool.members.values())


def recent_days(now: float) -> range:
    """Those that can still be worked out from samples and closed departures, today included."""
    today = int(now // DAY)
    return range(today - RECENT_DAYS, today + 1)


def settled_days(now: float) -> list[int]:
    return [day for day in recent_days(now) if (day + 1) * DAY + SETTLED_SECONDS <= now]


def day_of(
    number: int, samples: Sequence[Sample], closed: Iterable[Departure], start: float = 0, end: float = inf
) -> Day:
    """A sample stands until the next, so one that was taken twice counts no time twice."""
    start, end = max(start, number * DAY), min(end, (number + 1) * DAY)
    ordered = sorted(samples, key=lambda sample: sample.at)
    covered, all_nodes, pools = 0.0, False, dict[str, Usage]()
    for sample, following in zip(ordered, [*(each.at for each in ordered[1:]), inf], strict=False):
        hours = (min(end, following, sample.at + SAMPLE_SECONDS) - max(start, sample.at)) / HOUR
        if hours > 0:
            covered, all_nodes = covered + hours, all_nodes or sample.all_nodes
            for name, usage in sample.pools.items():
                pools[name] = pools.get(name, Usage()).plus(usage, hours)
    entries = sorted(map(entry_of, closed), key=lambda entry: (entry.at, entry.instance_id))
    return Day(number=number, hours=covered, all_nodes=all_nodes, pools=pools, entries=tuple(entries))
