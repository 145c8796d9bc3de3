"""The size that a pool should have: a SpotPool's `size`, its headroom, and what it lends or borrows."""

from spotkeeper.capacity.model.headroom import two_largest
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.settings import AUTO


def declared_size(pool: Pool) -> int:
    """What desired capacity should be."""
    if pool.settings.size is None:
        return pool.size
    if (claim := pool.state.fallback_nodes) and (claim.size != pool.size or not pool.current):
        return pool.size  # until what is carried has been counted again
    if pool.carried and pool.group.weighted:
        return pool.size
    return pool.group.within_limits(pool.settings.size + headroom_size(pool) + pool.lent - pool.carried)


def headroom_size(pool: Pool) -> int:
    """The capacity to hold beyond a SpotPool's `size`."""
    room = pool.headroom
    if room is None or room.size is None:
        return 0
    if room.setting != AUTO:
        # A group that counts vCPUs or memory lists no weights, but its members have them.
        weights = pool.group.weights.values() or [member.weight for member in pool.members.values()]
        return room.setting * max(weights, default=1)
    if None in map(pool.market_of, pool.staying):  # EC2 does not show a new member yet
        return max(0, min(room.total - room.size, room.size))
    largest, second = two_largest(pool.offerings)
    if room.confined:  # all but the group's minimum can move to its twin
        return min(largest, pool.group.min_size) * (pool.twinned and pool.settings.on_demand_fallback)
    # On-demand that waits to return to spot would only build the lead up again, and so would even zones.
    returning = pool.on_demand + pool.carried > pool.ratio.on_demand_target(room.size + second)
    zones = pool.zones_after_swaps
    fullest = max(zones.values(), default=0)
    uneven = any(zones[each.zone] < fullest for each, nodes in pool.offerings.items() if nodes > second)
    lead = room.limit_beside(0) if pool.we_can_buy else largest
    return room.covering(pool.offerings, lead if returning or (uneven and pool.rebalances) else 0)
