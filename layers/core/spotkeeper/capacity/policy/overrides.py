"""Keeping a group's desired capacity its owner's.

Attaching adds one and a removal takes one back. In between the group is on loan, and Auto Scaling has no
compare-and-set: a value that none of our calls explains is the owner's, and becomes the new base.
"""

from dataclasses import replace

from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.groups import Group
from spotkeeper.capacity.model.pool import DOUBT_SECONDS, Pool
from spotkeeper.capacity.model.state import DesiredOverride, PoolState


def after_attach(ledger: PoolState, spare_ids: list[str], now: float) -> PoolState:
    spares = {id: replace(ledger.spares[id], attached_at=now) for id in spare_ids}
    replaced = {spare.replaces: id for id, spare in spares.items() if spare.replaces}
    ledger = replace(ledger, spares=ledger.spares | spares, replaced=ledger.replaced | replaced, wrote_at=now)
    return _owing(ledger, len(spare_ids), spare_ids)


def after_removal(ledger: PoolState, instance_ids: list[str], decremented: bool, now: float) -> PoolState:
    ledger = replace(ledger, removed=ledger.removed | dict.fromkeys(instance_ids, now), wrote_at=now)
    return _owing(ledger, -len(instance_ids) if decremented else 0, instance_ids)


def _owing(ledger: PoolState, more: int, known: list[str]) -> PoolState:
    if (loan := ledger.loan) is None:
        return ledger
    doubts = {
        field: tuple(id for id in getattr(loan, field) if id not in known)
        for field in ("attaching", "detaching", "terminating")
    }
    return replace(ledger, loan=replace(loan, owed=loan.owed + more, **doubts))


def without_doubt(loan: DesiredOverride) -> DesiredOverride:
    return replace(loan, attaching=(), detaching=(), terminating=(), setting=None)


def closed_if_repaid(ledger: PoolState) -> PoolState:
    loan = ledger.loan
    is_open = loan and (loan.owed or loan.in_doubt or loan.lowered or _unconfirmed(ledger, loan))
    return ledger if is_open else replace(ledger, loan=None)


def _unconfirmed(ledger: PoolState, loan: DesiredOverride) -> int:
    """The removals of our last swap, until a read has shown what they did to desired capacity."""
    return sum(at == loan.at for at in ledger.removed.values())


def account(pool: Pool) -> PoolState:
    """Work out from a fresh read what became of unanswered calls, and whether the owner has spoken."""
    group, ledger = pool.group, pool.ledger
    joined = [spare.id for spare in pool.waiting if spare.id in group.members]
    loan = ledger.loan or DesiredOverride(base=group.desired - len(joined))
    if not pool.current or not (ledger.loan or joined):
        return ledger

    left = [id for id in (*loan.detaching, *loan.terminating) if id not in pool.members]
    all_seen = (
        set(loan.attaching) <= set(joined)
        and len(left) == len(loan.detaching + loan.terminating)
        and loan.setting in (None, group.desired)
    )
    if not all_seen and pool.now < loan.at + DOUBT_SECONDS:
        return ledger

    # An instance that died meanwhile leaves no trace of whether our call reached it first.
    ours = [id for id in left if id in loan.terminating or _was_detached(pool, id)]
    maybe_left = sum(id not in ours and id not in group.members for id in left)
    maybe_joined = sum(id not in joined and pool.doomed(id) for id in loan.attaching)
    certain = loan.base + loan.owed + len(joined) - len(ours)
    # A new limit drags desired capacity along. That is no wish of the owner's to keep what we borrowed.
    lowest, highest = (_within_limits(group, size) for size in (certain - maybe_left, certain + maybe_joined))
    explained = lowest <= group.desired <= highest or group.desired == loan.setting

    owners = _owners_size(pool, loan, _unconfirmed(ledger, loan) + len(ours))
    ledger = replace(ledger, loan=None)
    if joined:
        ledger = after_attach(ledger, joined, pool.now)
    if ours:
        ledger = after_removal(ledger, ours, True, pool.now)
    base = _within_limits(group, loan.base) if explained else owners
    settled = replace(
        without_doubt(loan), base=base, at=0, owed=group.desired - base, lowered=loan.lowered and explained
    )
    return closed_if_repaid(replace(ledger, loan=settled))


def _owners_size(pool: Pool, loan: DesiredOverride, removals: int) -> int:
    """A size that was set just before our removal has had our decrement taken off it.

    That cannot be told from a smaller size set just after, so take the reading that costs no node.
    """
    desired = pool.group.desired
    raced = removals if pool.now < loan.at + DOUBT_SECONDS else 0
    return _within_limits(pool.group, max(desired, min(desired + raced, len(pool.members))))


def _within_limits(group: Group, size: int) -> int:
    return max(group.min_size, min(size, group.max_size))


def _was_detached(pool: Pool, instance_id: str) -> bool:
    member, instance = pool.group.members.get(instance_id), pool.instances.get(instance_id)
    return member.lifecycle.startswith("Detach") if member else bool(instance and instance.alive)


def repaying(pool: Pool) -> list[str]:
    """Members whose removal will take back part of the loan."""
    surplus = {id for id, move in pool.ledger.moves.items() if move.cause is Cause.SURPLUS}
    return [id for id in pool.members if id in pool.ledger.replaced or id in surplus]


def desired_to_set(pool: Pool) -> int | None:
    """The next value on the way back to the base. Never below the members: the group would pick a victim."""
    loan = pool.ledger.loan
    if loan is None or loan.in_doubt or not pool.current:
        return None
    desired, members = loan.base + loan.owed, len(pool.members)
    if loan.lowered and members > desired:
        wanted = min(members, pool.group.max_size)
    elif loan.owed < 0:
        wanted = min(max(desired, members) if pool.waiting else loan.base, loan.base, pool.group.max_size)
    else:
        wanted = min(desired, max(loan.base + len(repaying(pool)), members))
    return wanted if wanted != desired else None


def surplus(pool: Pool) -> int:
    """How many members must be drained, because the loan cannot be repaid any other way."""
    loan = pool.ledger.loan
    if loan is None or not pool.settled or desired_to_set(pool) is not None:
        return 0
    return max(0, excess(pool) - len(repaying(pool)))


def excess(pool: Pool) -> int:
    """Members too many by our doing: those on loan, and any that the maximum leaves no room to borrow for."""
    loan = pool.ledger.loan
    if loan is None:
        return 0
    return max(loan.owed, len(pool.members) - loan.base) if loan.lowered else loan.owed


def ceiling_is_due(pool: Pool) -> bool:
    """Whether the maximum is still our value, and can go back without taking desired down with it."""
    ceiling, loan = pool.ledger.ceiling, pool.ledger.loan
    if ceiling is None or not pool.current or (loan and (loan.in_doubt or loan.lowered)):
        return False
    return pool.group.max_size in ceiling.raised and pool.group.desired <= ceiling.was


def ceiling_is_void(pool: Pool) -> bool:
    """Whether the owner has set a maximum since, or ours never landed."""
    ceiling = pool.ledger.ceiling
    lapsed = pool.settled and pool.now >= pool.ledger.wrote_at + DOUBT_SECONDS
    return ceiling is not None and lapsed and pool.group.max_size not in ceiling.raised
