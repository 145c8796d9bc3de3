"""How many of a pool's nodes belong in its twin, and how many more the twin can take."""

from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy import spreading
from spotkeeper.capacity.policy.sizing import headroom_size
from spotkeeper.capacity.policy.under_way import shrinking, to_twin


def twin_target(pool: Pool) -> int:
    """Of a size within the node group's maximum, so that an owner who keeps resetting it meets a bound."""
    return max(declared_in_twin(pool), spreading.least_in_twin(pool, len(to_twin(pool))))


def declared_in_twin(pool: Pool) -> int:
    return pool.ratio.on_demand_target(min(pool.whole_size, pool.group.max_size))


def twin_excess(pool: Pool) -> int:
    """Once the moves under way are done."""
    return pool.carried + len(to_twin(pool)) - twin_target(pool)


def room_in_twin(pool: Pool) -> int:
    claim, moving = pool.state.fallback_nodes, len(to_twin(pool))
    if claim is None or not claim.twin or claim.size != pool.size or claim.granted > claim.carried + moving:
        return 0
    return min(claim.most - claim.carried, pool.size - pool.group.min_size) - moving


def carried_surplus(pool: Pool) -> int:
    """Of its nodes beyond its `size` and headroom, those to take from its twin or fallback group."""
    claim = pool.state.fallback_nodes
    if claim is None or not claim.carried or pool.settings.size is None or pool.group.weighted:
        return 0
    own, whole = pool.size - len(shrinking(pool)), pool.settings.size + headroom_size(pool) + pool.lent
    over = own + claim.carried - whole
    if not claim.twin:
        return min(over, claim.carried)
    on_demand = pool.ratio.on_demand_target(min(whole, pool.group.max_size))
    kept = min(max(on_demand, spreading.least_in_twin(pool, 0)), whole - pool.group.min_size)
    return min(over, claim.carried - max(kept, claim.least))
