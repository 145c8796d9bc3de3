"""The fallback group: it grows by what a pool cannot get, and shrinks by a drain once the pool has it."""

from collections import Counter
from dataclasses import replace

from spotkeeper.capacity.model.groups import Group
from spotkeeper.capacity.model.pool import DOUBT_SECONDS, Pool
from spotkeeper.capacity.model.state import FallbackNodes
from spotkeeper.capacity.policy import backoff
from spotkeeper.capacity.policy.moves import node_key
from spotkeeper.settings import is_managed


def nodes_missing(pool: Pool) -> int:
    """A weighted deficit is counted in the pool's smallest nodes, which errs toward too much."""
    unit = min((member.weight for member in pool.group.members.values()), default=1)
    return max(0, -(-pool.deficit // unit))


def cannot_lend(pool: Pool, fallback: Group | None) -> str:
    name = pool.settings.fallback_group
    if fallback is None:
        return f"its fallback-group {name} does not exist"
    if not is_managed(fallback.tags):
        return f"its fallback-group {name} is not tagged spotkeeper.io/managed=true"
    return f"its fallback-group {name} is at its maximum" if fallback.desired >= fallback.max_size else ""


def account(
    lending: FallbackNodes, fallback: Group | None, still_leaving: bool, now: float
) -> FallbackNodes | None:
    """Bring the record up to date with the fallback group. None once nothing is lent."""
    if fallback is None:
        return None
    if lending.growing_to is not None:
        if fallback.desired >= lending.growing_to:
            return replace(lending, growing_to=None)
        if now < lending.at + DOUBT_SECONDS:
            return lending
        lending = replace(
            lending, growing_to=None, nodes=lending.nodes - (lending.growing_to - fallback.desired)
        )
    if lending.returning:
        if still_leaving:
            return lending
        member = fallback.members.get(lending.returning)
        lending = replace(lending, returning="", nodes=lending.nodes - (member is None or not member.counts))
    # An autoscaler may have taken the nodes back by itself.
    nodes = min(lending.nodes, fallback.desired - max(lending.floor, fallback.min_size))
    return replace(lending, nodes=nodes) if nodes > 0 else None


def to_return(pool: Pool, fallback: Group, newest_first: list[str]) -> str:
    """The fallback group's node to drain next (the newest in its fullest zone), or ""."""
    lending, strikes = pool.ledger.lending, pool.ledger.strikes
    if lending is None or lending.returning or lending.growing_to is not None or pool.has_notice:
        return ""
    if lending.nodes <= nodes_missing(pool) or backoff.spot_held_off(strikes, pool.now):
        return ""
    free = (id for id in newest_first if not backoff.barred(strikes, node_key(id), pool.now))
    serving = [id for id in free if fallback.members[id].lifecycle == "InService"]
    counts = Counter(member.zone for member in fallback.members.values() if member.counts)
    return max(serving, key=lambda id: counts[fallback.members[id].zone], default="")
