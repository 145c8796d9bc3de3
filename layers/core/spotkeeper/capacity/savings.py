"""What spot nodes save against the on-demand list price of the same types, and what blocked moves cost."""

from collections.abc import Sequence
from contextlib import suppress

from spotkeeper.aws.prices import on_demand_price, read_prices, spot_prices
from spotkeeper.aws.session import Aws, AwsError
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy import blocked
from spotkeeper.clock import NewExecutor
from spotkeeper.values import Market


def read_savings(aws: Aws, executor: NewExecutor, pools: Sequence[Pool]) -> dict[str, float | None]:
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
    prices = read_prices(aws, types, executor)
    listed = prices.on_demand
    saved = {each: listed[each[0]] - price for each, price in prices.spot.items() if each[0] in listed}
    return {
        name: round(sum(saved[each] for each in offerings), 4) if saved.keys() >= set(offerings) else None
        for name, offerings in on_spot.items()
    }


def read_blocked(aws: Aws, pool: Pool) -> tuple[blocked.BlockedMove, ...]:
    """A price that cannot be read is unknown, and hides no blocker."""
    entries, prices = blocked.standing(pool), dict[tuple[Market, str, str], float]()
    if offerings := {(each.instance_type, each.zone) for each in entries.values() if each.instance_type}:
        with suppress(AwsError):
            spot = spot_prices(aws, sorted({instance_type for instance_type, _ in offerings}))
            prices |= {(Market.SPOT, *offering): price for offering, price in spot.items()}
        with suppress(AwsError):
            for instance_type, zone in offerings:
                if price := on_demand_price(aws, instance_type):
                    prices[Market.ON_DEMAND, instance_type, zone] = price
    return blocked.report(entries, prices)
