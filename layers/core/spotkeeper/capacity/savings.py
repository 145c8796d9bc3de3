"""What the pools' spot nodes save, against the on-demand list price of the same types."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

from spotkeeper.aws import pricing
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.providers import fleet
from spotkeeper.values import Market

DAY = 24 * 3600
READERS = 4


def read_savings(pools: Sequence[Pool]) -> dict[str, float | None]:
    """US dollars an hour, by pool. None for a pool with a spot node whose prices are unknown."""
    on_spot = {
        pool.name: [
            (member.instance_type, member.zone)
            for id, member in pool.members.items()
            if pool.market_of(id) is Market.SPOT
        ]
        for pool in pools
    }
    types = sorted({instance_type for offerings in on_spot.values() for instance_type, _ in offerings})
    if not types:
        return dict.fromkeys(on_spot, 0)
    spot = fleet.read_spot_prices(types)
    with ThreadPoolExecutor(READERS) as threads:
        listed = dict(
            zip(types, threads.map(lambda t: _list_price(t, pools[0].now // DAY), types), strict=True)
        )
    saved = {offering: full - price for offering, price in spot.items() if (full := listed[offering[0]])}
    return {
        name: round(sum(saved[each] for each in offerings), 4) if saved.keys() >= set(offerings) else None
        for name, offerings in on_spot.items()
    }


@lru_cache(maxsize=1024)
def _list_price(instance_type: str, _day: float) -> float | None:
    return pricing.read_on_demand_price(instance_type)
