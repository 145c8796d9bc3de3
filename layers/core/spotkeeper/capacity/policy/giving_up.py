"""Giving a pool's headroom back before the pool is let go. With a `size`, no autoscaler would remove it."""

from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy import backoff, next_moves, twin_share, wanted_moves
from spotkeeper.capacity.policy.sizing import declared_size
from spotkeeper.settings import Settings


def has_own_headroom(settings: Settings) -> bool:
    return settings.size is not None and bool(settings.headroom) and not settings.dry_run


def spare(pool: Pool) -> int:
    """The capacity that is yet to go, from its own group and from its twin or fallback group."""
    claim = pool.state.fallback_nodes
    returning = max(0, claim.granted - claim.nodes) if claim else 0
    return max(0, pool.size - declared_size(pool), twin_share.carried_surplus(pool)) + returning


def why_kept(pool: Pool) -> str | None:
    """What no wait would cure."""
    if any(map(pool.moving, pool.state.moves)):
        return None
    wanted = [id for cause, id, *_ in wanted_moves.wishes(pool) if cause is Cause.SIZE]
    own = pool.size > declared_size(pool) and twin_share.carried_surplus(pool) <= 0 and not pool.has_notice
    stuck = own and pool.settled and all(next_moves.is_held_back(pool, id, Cause.SIZE) for id in wanted)
    reasons = (
        (pool.group.weighted, "a weighted group is not shrunk"),
        (True, next_moves.lasting_hindrance(pool)),
        (pool.backs_off(backoff.MOVES), pool.state.held_back or "the last move failed"),
        (stuck, "none of its nodes can be drained"),
    )
    return next((reason for applies, reason in reasons if applies and reason), None)
