"""Which instances enter and leave a group now, and in which order its limits allow that.

    bought --running--> waiting --adopted, and the old one removed--> attached --Ready--> forgotten
                           +--- no place for it: drained and terminated as a surplus

A replacement for a notice is adopted at once. One for a move waits outside until the old node is empty.

The old one goes first where it can, since a size that we have lowered costs no node whoever writes next.
Otherwise the members are protected from scale-in for as long as the size is raised.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from spotkeeper.capacity.model.actions import Adopt, Amend, Remove, Report, SetMaxSize, Tag
from spotkeeper.capacity.model.departures import RECLAIMS, Cause, Departure
from spotkeeper.capacity.model.groups import Instance, Strategy
from spotkeeper.capacity.model.overrides import DesiredOverride
from spotkeeper.capacity.model.plan import AT_ONCE, DONE, Action, Plan, Stake, unfinished
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.state import PoolState
from spotkeeper.capacity.policy import (
    balancers,
    desired,
    max_size,
    needs,
    observe,
    on_demand,
    processes,
    protection,
)
from spotkeeper.metrics import Metric

BATCH = 20  # the most instances that one attach or detach takes


@dataclass(frozen=True)
class Swap:
    attach: list[str]
    detach: list[str]  # these two are removed with decrement
    terminate: list[str]
    others: list[str]  # the owner has set a size since these were replaced: no decrement
    remove_first: bool
    raises: bool  # desired capacity goes above its owner's value
    raise_to: int | None  # the maximum


def swap_members(pool: Pool, emptied: Collection[str] = ()) -> Plan:
    """`emptied` are the members that may be terminated: drained, or past saving."""
    if not (pool.state.replacements or pool.state.replaced or pool.state.moves):
        return DONE
    if unwanted := _sorted_out(pool, emptied)[1]:
        # The group has made up for these itself. Should it grow later, that is no call to replace them again.
        gone = {pool.state.replacements[id].replaces for id in unwanted} - pool.members.keys()
        made_up = dict.fromkeys(sorted(gone & pool.departures.keys()), "")
        state = replace(pool.state, replaced=made_up | pool.state.replaced)
        state = observe.discard(state, unwanted, pool.now)
        return Plan(state=state, again_in=AT_ONCE, why="a replacement has no place", stake=Stake.URGENT)
    if swap := plan_swap(pool, emptied):
        return _carried_out(pool, swap)
    if not pool.waiting:
        return DONE
    why = f"{', '.join(new.id for new in pool.waiting)} is bought and in no group"
    wait = unfinished(why, urgent=any(not pool.moving(new.replaces) for new in pool.waiting))
    ids = tuple(new.id for new in pool.waiting)
    return replace(wait, starting=ids) if all(is_starting(pool.instances.get(id)) for id in ids) else wait


def is_starting(instance: Instance | None) -> bool:
    """Of one that we have just bought, which EC2 may not show yet."""
    return instance is None or instance.state == "pending"


def await_deregistration(pool: Pool) -> Plan:
    """A notice is too short to leave the moment of a detach to the schedule."""
    attached = (d for id, d in pool.departures.items() if id in pool.members and id in pool.state.replaced)
    soon = [d.instance_id for d in attached if d.cause in RECLAIMS and pool.now < (d.deadline or 0)]
    if not (soon and pool.group.load_balanced):
        return DONE
    return unfinished(f"{', '.join(soon)} is still in the group's load balancers", urgent=True)


def _carried_out(pool: Pool, swap: Swap) -> Plan:
    """The outcome is saved once, at the end: until then the intent covers a kill."""
    leaving, now = swap.detach + swap.terminate + swap.others, pool.stamp
    halfway = ([], leaving) if swap.remove_first else (swap.attach, [])  # where a kill would leave it
    uneven = protection.upsets_zones(pool, swap.attach, leaving)
    upsets = uneven or protection.upsets_zones(pool, *halfway)
    # Among protected members, one that joins is the only one that the group could end. And Capacity Rebalance
    # may have launched for the same node since our read.
    crowded = protection.is_held(pool.state) or pool.group.capacity_rebalance
    exposes = swap.raises or (bool(swap.attach) and crowded)
    state, actions = processes.guarding(pool, resizes=exposes, upsets=upsets)
    size = state.desired_override or DesiredOverride(original=pool.size)
    lacking = size.original + size.added - len(pool.members) + len(swap.others)
    size = replace(size, at=now, removed_first=swap.remove_first, lacking=lacking)
    size = replace(size, attaching=(*swap.attach,), detaching=(*swap.detach,), terminating=(*swap.terminate,))
    size = replace(size, undecremented=(*swap.others,))
    maximum = max_size.raised(pool, swap.raise_to) if swap.raise_to else state.max_size_override
    intent = state = replace(state, desired_override=size, max_size_override=maximum, wrote_at=now)
    changes: list[Adopt | Remove] = [Remove(ids=swap.detach, shrink=True, keep_running=True)]
    changes += [Remove(ids=[id], shrink=True) for id in swap.terminate]
    changes.insert(len(changes) if swap.remove_first else 0, Adopt(ids=swap.attach))
    changes += [Remove(ids=[id], shrink=False, keep_running=pool.detachable(id)) for id in swap.others]
    if alive := [id for id in leaving if pool.detachable(id)]:
        actions.append(Tag(ids=alive))
    if swap.raise_to:
        actions.append(SetMaxSize(size=swap.raise_to, refused=_refused(state)))
    for change in (change for change in changes if change.ids):
        refused = _refused(state)
        if isinstance(change, Adopt):
            state = desired.after_attach(state, change.ids, now)
        else:
            state = desired.after_removal(state, change.ids, change.shrink, now)
        actions.append(replace(change, done=state.closed_if_restored(), refused=refused))
    if (exposes or uneven) and len(swap.attach) < BATCH:  # the next batch of a storm does not wait
        actions += protection.protecting_attached(pool, state, swap.attach)
    actions.append(Report(message="swapped", fields={"attached": swap.attach, "removed": leaving}))
    return Plan(state=intent, actions=actions, again_in=AT_ONCE, why="a swap is due", stake=Stake.URGENT)


def _refused(state: PoolState) -> PoolState:
    size = state.desired_override
    return replace(state, desired_override=size and desired.without_doubt(size)).closed_if_restored()


def leave_to_group(pool: Pool) -> Plan:
    """Detach without decrement: the group launches at once, not after the instance has died."""
    # With no hook to hold it, Capacity Rebalance would end the node long before its deadline.
    cut_short = pool.group.capacity_rebalance and not pool.abilities.hooks and pool.abilities.editable
    if not (pool.strategy is Strategy.DETACH or (cut_short and not pool.group.operator)) or not pool.current:
        return DONE
    another_routes = any(member.lifecycle == "InService" for member in pool.staying.values())
    swapping = {pool.state.replacements[id].replaces for id in _sorted_out(pool, ())[0]}

    def is_due(departure: Departure) -> bool:
        if pool.group.capacity_rebalance and departure.cause is Cause.SPOT:
            # Even if we have bought for it, since the group's own launch may run before ours.
            return cut_short and departure.instance_id not in swapping
        may_leave = another_routes or balancers.may_deregister(pool, departure)
        return pool.strategy is Strategy.DETACH and may_leave and departure.instance_id not in pool.answered

    ids = [
        departure.instance_id
        for departure in needs.unreplaced(pool)
        if pool.members[departure.instance_id].lifecycle == "InService"
        and pool.detachable(departure.instance_id)
        and is_due(departure)
    ][:BATCH]
    if not ids:
        return DONE
    done = desired.after_removal(pool.state, ids, False, pool.stamp)
    reason = pool.obstacle or "it has Capacity Rebalance on, and no terminate hook"
    told = Report(message="left_to_group", fields={"instance_ids": ids, "reason": reason})
    return Plan(actions=[Tag(ids=ids), Remove(ids=ids, shrink=False, keep_running=True, done=done), told])


def note_replacements(pool: Pool) -> Plan:
    actions: list[Action] = []
    for old, id in pool.state.replaced.items():
        departure, new = pool.departures.get(old), pool.state.replacements.get(id)
        if departure and departure.replacement != id:
            at = (new and new.attached_at) or pool.now
            took = Report(metric=Metric.SECONDS_TO_REPLACEMENT, value=at - departure.noticed_at)
            fell_back = departure.forced and on_demand.stands_in(pool, id, old)
            actions.append(Amend(id=old, change=partial(_replaced, id, at, fell_back)))
            actions += [took] if departure.forced else []
    return Plan(actions=actions) if actions else DONE


def _replaced(by: str, at: float, fell_back: bool, departure: Departure) -> Departure:
    return replace(departure, replacement=by, replaced_at=at, fell_back=departure.fell_back or fell_back)


def _sorted_out(pool: Pool, emptied: Collection[str]) -> tuple[list[str], list[str]]:
    """The running replacements to attach now, and those that the group has no place for."""
    wanted, unwanted = list[str](), list[str]()
    gap = pool.gap
    short = pool.size - len(pool.members.keys() - pool.state.replaced)
    added = pool.state.desired_override.added if pool.state.desired_override else 0
    for new in pool.waiting:
        instance, old = pool.instances.get(new.id), new.replaces
        if instance is None or instance.state != "running":
            continue
        if pool.moving(old):
            # Outside the group until the last moment, a move leaves nothing in the group to undo.
            if new.ready and (old in emptied or pool.group.load_balanced):
                wanted.append(new.id)
        elif old in pool.members and pool.doomed(old):
            (unwanted if pool.group.capacity_rebalance and gap <= 0 else wanted).append(new.id)
            gap -= 1
        elif pool.settled or added < 0:
            (wanted if short > 0 else unwanted).append(new.id)
            short -= 1
    return wanted, unwanted


def plan_swap(pool: Pool, emptied: Collection[str]) -> Swap | None:
    group, state, override = pool.group, pool.state, pool.state.desired_override
    if not pool.managed or not pool.current or (override and override.in_doubt):
        return None
    attach = [] if "Launch" in group.suspended else _sorted_out(pool, emptied)[0][:BATCH]
    answered = {*state.replaced, *(state.replacements[id].replaces for id in attach)}
    answered |= {id for id, move in state.moves.items() if move.cause is Cause.SURPLUS}
    leaving = [
        id
        for id, member in pool.members.items()
        if id in answered and member.lifecycle == "InService" and _may_leave(pool, id, emptied)
    ][:BATCH]

    added = override.added if override else 0
    credit = max(0, added + len(attach))
    shrinking, others = leaving[:credit], leaving[credit:]
    size = pool.size + added
    over = size + len(attach) - max_size.present(pool)
    remove_first = bool(shrinking) and over <= len(shrinking) and size - len(shrinking) >= group.min_size
    raises = bool(attach) and added + len(attach) > len(shrinking) * remove_first
    raise_to = size + len(attach) if over > 0 and attach and not remove_first else None
    detach = [id for id in shrinking if pool.detachable(id)]
    terminate = [id for id in shrinking if id not in detach]
    swap = Swap(attach, detach, terminate, others, remove_first, raises, raise_to)
    return swap if attach or leaving else None


def _may_leave(pool: Pool, instance_id: str, emptied: Collection[str]) -> bool:
    departure = pool.departures.get(instance_id)
    if departure and departure.forced and pool.detachable(instance_id):
        return balancers.may_deregister(pool, departure)
    return instance_id in emptied
