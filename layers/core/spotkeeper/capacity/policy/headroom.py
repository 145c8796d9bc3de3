"""Growing a pool that has a `size` by its headroom. It shrinks as any pool does, by drains.

A group that is simply made larger launches where it likes, which may be the very offering that the room is
to insure. So where we can buy, we buy first, and the size then rises by the attach.
"""

from dataclasses import replace

from spotkeeper.capacity.model.actions import Report
from spotkeeper.capacity.model.overrides import DesiredOverride
from spotkeeper.capacity.model.plan import DONE, Plan
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.state import Replacement
from spotkeeper.capacity.policy import backoff, on_demand
from spotkeeper.capacity.policy.placement import WantedNode
from spotkeeper.capacity.policy.sizing import declared_size


def is_bought(pool: Pool) -> bool:
    """Whether the pool's next nodes are room that we buy. Up to its `size`, the group launches them."""
    room = pool.headroom
    return bool(room and room.size is not None and room.total >= room.size and pool.we_can_buy)


def is_room(pool: Pool, new: Replacement) -> bool:
    """Whether it is bought to grow the pool, and so stands in for nothing."""
    return is_bought(pool) and not new.replaces and pool.deficit < 0


def needs(pool: Pool) -> list[WantedNode]:
    state = pool.state
    if not is_bought(pool) or (lacking := declared_size(pool) - pool.size) <= 0 or not _may_grow(pool):
        return []
    busy = state.desired_override or state.max_size_override or state.launch_requests or state.failure
    if busy or pool.deficit or not pool.settled or pool.backs_off(backoff.GROWTH):
        return []
    markets = on_demand.markets_to_try(pool, lacking, declared_size(pool), spot_just_failed=False)
    return [WantedNode(each, urgent=False) for each in markets]


def make_room(pool: Pool) -> Plan:
    """For what has been bought. Until the attach, desired capacity is below its new value by as many."""
    if not (pool.waiting and is_bought(pool) and _may_grow(pool)):
        return DONE
    size = pool.state.desired_override or DesiredOverride(original=pool.size)
    bought = sum(not new.replaces for new in pool.waiting)
    more = min(bought, -pool.deficit, declared_size(pool) - pool.size)
    if more <= 0 or size.in_doubt or not pool.current:
        return DONE
    raised = replace(size, original=size.original + more, added=size.added - more)
    told = Report(message="resized", fields={"desired": raised.original})
    why = f"grow to {raised.original} for headroom"
    return Plan(state=replace(pool.state, desired_override=raised, held_back=""), actions=[told], why=why)


def do_without(pool: Pool, reason: str) -> Plan:
    state = backoff.extend(pool.state, backoff.GROWTH, backoff.SOLD_OUT, pool.now)
    told = Report(message="headroom_not_bought", fields={"reason": reason}, level="warning")
    return Plan(state=replace(state, held_back=f"its headroom could not be bought: {reason}"), actions=[told])


def _may_grow(pool: Pool) -> bool:
    return pool.acting and not pool.problems and not pool.uninstalling
