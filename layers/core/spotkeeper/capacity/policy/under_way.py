"""What a pool will be once the moves under way are done."""

from collections import Counter

from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.state import Move
from spotkeeper.capacity.policy import spreading
from spotkeeper.values import Market

SHRINKING = (Cause.SIZE, Cause.FALLBACK_OVER)


def unfinished(pool: Pool) -> dict[str, Move]:
    moves = pool.state.moves.items()
    return {id: move for id, move in moves if pool.moving(id) and id not in pool.state.replaced}


def shrinking(pool: Pool) -> list[str]:
    return [id for id, move in pool.state.moves.items() if pool.moving(id) and move.cause in SHRINKING]


def to_twin(pool: Pool) -> list[str]:
    """Members that are being moved to the pool's twin."""
    moves = unfinished(pool).items()
    return [id for id, move in moves if move.cause is Cause.RATIO and move.market is None]


def on_demand_after(pool: Pool) -> int:
    """Once the moves under way are done."""
    return pool.on_demand + sum(
        (move.market is Market.ON_DEMAND) - (pool.market_of(id) is Market.ON_DEMAND)
        for id, move in unfinished(pool).items()
    )


def zones_after(pool: Pool) -> Counter[str]:
    counts = pool.zones_after_swaps.copy()
    for id, move in unfinished(pool).items():
        counts[pool.members[id].zone] -= 1
        if move.market:
            counts[move.zone or pool.members[id].zone] += 1
    return counts


def unreturned(pool: Pool) -> int:
    """Lent nodes that no pool wants any more and no move is taking. Below 0, too many are being taken."""
    unwanted = pool.state.lending.unwanted if pool.state.lending else 0
    leaving = sum(move.cause is Cause.FALLBACK_OVER for move in unfinished(pool).values())
    return min(unwanted, pool.size - pool.group.min_size) - leaving


def is_over_limit(pool: Pool, instance_id: str) -> bool:
    """Whether its offering holds more than headroom allows, once the moves before its own are done."""
    if not pool.headroom or (offering := pool.offering_of(instance_id)) is None:
        return False
    leaving = [id for id in unfinished(pool) if pool.offering_of(id) == offering]
    later = len(leaving) - leaving.index(instance_id) if instance_id in leaving else 0
    return spreading.over_limit(pool, offering, pool.offerings_after_moves[offering] + later)
