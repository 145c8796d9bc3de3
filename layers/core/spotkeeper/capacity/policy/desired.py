"""Keeping a group's desired capacity its owner's.

Adopting an instance adds one and a removal takes one back. In between, desired capacity is overridden:

    in doubt (calls are unanswered) --a read shows them, or 15 s pass--> known --back at the original--> none

- Nothing else changes the size while it is in doubt.
- Auto Scaling has no compare-and-set. A value that none of our calls explains is the owner's, and becomes
  the new original. If a member left with each unit of it, the original falls by as many.
- It is never set below the number of members, since the group would pick a victim. A surplus is drained.
"""

from collections.abc import Sequence
from dataclasses import replace

from spotkeeper.capacity.model.actions import Report, SetDesired
from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.overrides import DesiredOverride
from spotkeeper.capacity.model.plan import AT_ONCE, DONE, Plan, unfinished
from spotkeeper.capacity.model.pool import DOUBT_SECONDS, Pool
from spotkeeper.capacity.model.questions import Attached, EndedAsMembers
from spotkeeper.capacity.model.state import PoolState
from spotkeeper.capacity.policy import headroom, processes, protection
from spotkeeper.capacity.policy.protection import due_to_leave
from spotkeeper.capacity.policy.sizing import declared_size


def restore_desired(pool: Pool) -> Plan:
    if (override := pool.state.desired_override) is None or not pool.managed:
        return DONE
    why = "its desired capacity is not back at its owner's value"
    if (size := _next_size(pool)) is None:
        # A launch that raced with our lowering shows only after a while.
        if override.lowered and pool.settled and len(pool.members) <= pool.group.desired:
            state = replace(pool.state, desired_override=replace(override, lowered=False))
            return Plan(state=state.closed_if_restored(), again_in=AT_ONCE, why=why)
        moving = [*map(pool.moving, due_to_leave(pool))]
        stuck = any(each.cause is Cause.SURPLUS and each.reasons for each in pool.state.blocked.values())
        only_moves = 0 < override.added == sum(moving) or (stuck and all(moving))
        return unfinished(why, urgent=override.in_doubt or override.lowered or not only_moves)
    # A launch of the group's own may have landed since our read. It must not cost a node that nobody drained.
    lowers = size < override.original + override.added
    state, guard = processes.guarding(pool, resizes=lowers)
    intent = replace(override, setting=size, at=pool.stamp, lowered=override.lowered or lowers)
    state = replace(state, desired_override=intent, wrote_at=pool.stamp)
    change = SetDesired(size=size, refused=replace(state, desired_override=without_doubt(intent)))
    return replace(unfinished(why, urgent=True), state=state, actions=[*guard, change])


def resize(pool: Pool) -> Plan:
    """Grow to the declared size, or let go of capacity that was never launched. Nodes leave by a drain."""
    state, size = pool.state, declared_size(pool)
    overridden = state.desired_override or state.max_size_override
    if size == pool.size or overridden or not pool.acting or pool.problems or not pool.settled:
        return DONE
    why = f"set desired capacity from {pool.size} toward {size}"
    if size > pool.size:
        if headroom.is_bought(pool):
            return DONE
        if pool.headroom and pool.we_can_buy:
            size = min(size, pool.size + (pool.headroom.size or 0) - pool.headroom.total)
        actions = [SetDesired(size=size), Report(message="resized", fields={"desired": size})]
        return Plan(state=replace(state, wrote_at=pool.stamp), actions=actions, why=why)
    unlaunched = min(pool.size - size, pool.size - len(pool.members) - len(pool.coming))
    if unlaunched <= 0 or pool.group.weighted:
        return DONE
    override = DesiredOverride(original=pool.size - unlaunched, added=unlaunched)
    return Plan(state=replace(state, desired_override=override), why=why)


def after_attach(state: PoolState, new_ids: Sequence[str], now: float) -> PoolState:
    attached = {id: replace(state.replacements[id], attached_at=now) for id in new_ids}
    replaced = state.replaced | {new.replaces: id for id, new in attached.items() if new.replaces}
    state = replace(state, replacements=state.replacements | attached, replaced=replaced, wrote_at=now)
    return _adding(state, len(new_ids), new_ids)


def after_removal(state: PoolState, instance_ids: Sequence[str], decremented: bool, now: float) -> PoolState:
    state = replace(state, removed=state.removed | dict.fromkeys(instance_ids, now), wrote_at=now)
    return _adding(state, -len(instance_ids) if decremented else 0, instance_ids)


def _adding(state: PoolState, more: int, known: Sequence[str]) -> PoolState:
    if (override := state.desired_override) is None:
        return state
    attaching, detaching, terminating = (
        tuple(id for id in ids if id not in known)
        for ids in (override.attaching, override.detaching, override.terminating)
    )
    override = replace(override, attaching=attaching, detaching=detaching, terminating=terminating)
    return replace(state, desired_override=replace(override, added=override.added + more))


def without_doubt(override: DesiredOverride) -> DesiredOverride:
    return replace(override, attaching=(), detaching=(), terminating=(), setting=None)


def account(pool: Pool) -> PoolState:
    """Work out from a fresh read what became of unanswered calls, and whether the owner has spoken."""
    group, state = pool.group, pool.state
    joined = [new.id for new in pool.waiting if new.id in group.members]
    override = state.desired_override or DesiredOverride(original=group.desired - len(joined))
    if not pool.current or not (state.desired_override or joined):
        return state

    left = [id for id in (*override.detaching, *override.terminating) if id not in pool.members]
    all_seen = (
        set(override.attaching) <= set(joined)
        and len(left) == len(override.detaching + override.terminating)
        and override.setting in (None, group.desired)
    )
    if not all_seen and pool.now < override.at + DOUBT_SECONDS:
        return state

    # Of an instance that has gone meanwhile, the members do not show whether our call reached it first.
    # The group's activities may, and so does an attach that followed only if it did.
    lost = tuple(id for id in override.attaching if id not in joined and pool.doomed(id))
    passed = pool.ask(Attached(about=lost)) if lost else ()
    followed = override.removed_first and not set(override.attaching).isdisjoint((*joined, *passed))
    ours = [id for id in left if followed or id in override.terminating or _was_detached(pool, id)]
    dead = tuple(id for id in left if id not in ours and id not in group.members)
    maybe_left = len(dead) - len(pool.ask(EndedAsMembers(about=dead))) if dead else 0
    maybe_joined = len(lost) - len(passed)
    certain = override.original + override.added + len(joined) + len(passed) - len(ours)
    # A new limit drags desired capacity along. That is no wish of the owner's to keep what we added.
    lowest, highest = (group.within_limits(size) for size in (certain - maybe_left, certain + maybe_joined))
    explained = lowest <= group.desired <= highest or group.desired == override.setting

    removals = state.unconfirmed_removals + len(ours)
    if override.removed_first:  # the attach that followed has made up for them
        removals -= len(joined) + sum(new.attached_at == override.at for new in state.replacements.values())
    owners = _owners_size(pool, override, certain, max(0, removals))
    state = replace(state, desired_override=None)
    if joined:
        state = after_attach(state, joined, pool.now)
    if ours:
        state = after_removal(state, ours, True, pool.now)
    original = group.within_limits(override.original) if explained else owners
    lowered = override.lowered and explained
    added, lacking = group.desired - original, group.desired - len(pool.members)
    settled = DesiredOverride(original=original, added=added, lowered=lowered, lacking=lacking)
    return replace(state, desired_override=settled).closed_if_restored()


def _owners_size(pool: Pool, override: DesiredOverride, expected: int, removals: int) -> int:
    """A size that was set just before our removal has had our decrement taken off it.

    That cannot be told from a smaller size set just after, so take the reading that costs no node.
    """
    desired = pool.group.desired
    fall = expected - desired
    still_ours = len(due_to_leave(pool)) >= expected - override.original
    if fall > 0 and still_ours and desired - len(pool.members) == override.lacking:
        return pool.group.within_limits(override.original - fall)  # as an autoscaler scales down
    raced = removals if pool.now < override.at + DOUBT_SECONDS else 0
    return pool.group.within_limits(max(desired, min(desired + raced, len(pool.members))))


def _was_detached(pool: Pool, instance_id: str) -> bool:
    member = pool.group.members.get(instance_id)
    return member.lifecycle.startswith("Detach") if member else pool.is_alive(instance_id)


def _next_size(pool: Pool) -> int | None:
    """The next value on the way back. Never below the members: the group would pick a victim."""
    override = pool.state.desired_override
    if override is None or override.in_doubt or not pool.current:
        return None
    desired, members = override.original + override.added, len(pool.members)
    if override.lowered and members > desired:
        wanted = min(members, pool.group.max_size)
    elif override.added < 0:
        room = max(desired, members) if pool.waiting else override.original
        wanted = min(room, override.original, pool.group.max_size)
    else:
        wanted = min(desired, max(override.original + len(due_to_leave(pool)), members))
    return wanted if wanted != desired else None


def surplus(pool: Pool) -> int:
    """How many members must be drained, because desired capacity cannot go back any other way."""
    if (
        not (pool.state.desired_override or pool.state.protection)
        or not pool.settled
        or _next_size(pool) is not None
    ):
        return 0
    return max(0, excess(pool) - len(due_to_leave(pool)))


def excess(pool: Pool) -> int:
    """Members too many by our doing: those that we added, and any that the maximum leaves no room for."""
    override = pool.state.desired_override
    if override is None:
        return protection.excess(pool)
    raced = len(pool.members) - override.original if override.lowered else 0
    return max(override.added, raced, protection.excess(pool))
