"""Which instances enter and leave a group now, and in which order its limits allow that."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.state import MaxSizeOverride
from spotkeeper.capacity.policy.needs import may_deregister
from spotkeeper.capacity.policy.placement import spread

BATCH = 20  # the most instances that one attach or detach takes


@dataclass(frozen=True)
class Swap:
    attach: list[str]
    detach: list[str]  # these two are removed with decrement
    terminate: list[str]
    forgiven: list[str]  # the owner has set a size since these were replaced: no decrement
    remove_first: bool = False
    raise_to: int | None = None

    def __bool__(self) -> bool:
        return bool(self.attach or self.detach or self.terminate or self.forgiven)


def sort_spares(pool: Pool, emptied: Collection[str]) -> tuple[list[str], list[str]]:
    """The running spares to attach now, and those that the group has no place for."""
    wanted, unwanted = list[str](), list[str]()
    gap = pool.gap
    short = pool.size - len(pool.members.keys() - pool.ledger.replaced)
    owed = pool.ledger.loan.owed if pool.ledger.loan else 0
    for spare in pool.waiting:
        instance, old = pool.instances.get(spare.id), spare.replaces
        if instance is None or instance.state != "running":
            continue
        if pool.moving(old):
            # Outside the group until the last moment, a move leaves nothing in the group to undo.
            if spare.ready and (old in emptied or pool.group.load_balanced):
                wanted.append(spare.id)
        elif old in pool.members and pool.doomed(old):
            (unwanted if pool.group.capacity_rebalance and gap <= 0 else wanted).append(spare.id)
            gap -= 1
        elif pool.settled or owed < 0:
            (wanted if short > 0 else unwanted).append(spare.id)
            short -= 1
    return wanted, unwanted


def plan_swap(pool: Pool, emptied: Collection[str]) -> Swap:
    """`emptied` are the members that may be terminated: drained, or past saving."""
    group, ledger, loan = pool.group, pool.ledger, pool.ledger.loan
    if not pool.managed or not pool.current or (loan and loan.in_doubt):
        return Swap([], [], [], [])
    attach = [] if "Launch" in group.suspended else sort_spares(pool, emptied)[0][:BATCH]
    answered = {*ledger.replaced, *(ledger.spares[id].replaces for id in attach)}
    answered |= {id for id, move in ledger.moves.items() if move.cause is Cause.SURPLUS}
    leaving = [
        id
        for id, member in pool.members.items()
        if id in answered and member.lifecycle == "InService" and _may_leave(pool, id, emptied)
    ][:BATCH]

    owed = loan.owed if loan else 0
    credit = max(0, owed + len(attach))
    repaid, forgiven = leaving[:credit], leaving[credit:]
    desired = pool.size + owed
    over = desired + len(attach) - group.max_size
    remove_first = 0 < over <= len(repaid) and desired - len(repaid) >= group.min_size
    raise_to = desired + len(attach) if over > 0 and attach and not remove_first else None
    if raise_to and not (ledger.ceiling or pool.settled):
        return Swap([], [], [], [])  # a lagging read could show our last raise as the owner's maximum
    detach = [id for id in repaid if pool.detachable(id)]
    terminate = [id for id in repaid if id not in detach]
    return Swap(attach, detach, terminate, forgiven, remove_first, raise_to)


def _may_leave(pool: Pool, instance_id: str, emptied: Collection[str]) -> bool:
    departure = pool.departures.get(instance_id)
    if departure and departure.forced and pool.detachable(instance_id):
        return may_deregister(pool, departure)
    return instance_id in emptied


def raised_ceiling(pool: Pool, to: int) -> MaxSizeOverride:
    ceiling, maximum = pool.ledger.ceiling, pool.group.max_size
    if ceiling and maximum in (ceiling.was, *ceiling.raised):
        return replace(ceiling, raised=(*ceiling.raised, to))
    return MaxSizeOverride(was=maximum, raised=(to,))


def zone_spread(pool: Pool, joining: Iterable[str] = (), leaving: Iterable[str] = ()) -> int:
    counts = pool.zone_counts.copy()
    counts.update(Counter(pool.ledger.spares[id].zone for id in joining))
    counts.subtract(Counter(pool.members[id].zone for id in leaving))
    return spread(counts, pool.group.zones)


def upsets_zones(pool: Pool, swap: Swap) -> bool:
    """Whether the group would kill a node to even itself out, also if we died halfway through the swap."""
    leaving = swap.detach + swap.terminate + swap.forgiven
    halfway = zone_spread(pool, leaving=leaving) if swap.remove_first else zone_spread(pool, swap.attach)
    return max(halfway, zone_spread(pool, swap.attach, leaving)) > max(1, zone_spread(pool))


def processes_to_resume(pool: Pool) -> list[str]:
    loan = pool.ledger.loan
    if loan and loan.in_doubt:
        return []
    even = zone_spread(pool) <= pool.ledger.tolerated_spread or pool.now < pool.ledger.closing_until
    # A launch that raced with our lowering of desired shows only after a while.
    quiet = not (loan and loan.lowered) or (pool.settled and len(pool.members) <= pool.group.desired)
    due = {"AZRebalance": even, "Terminate": quiet}
    return [process for process in pool.ledger.paused if due[process]]
