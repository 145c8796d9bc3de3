"""What a group does by itself: meet its desired capacity, even out its zones, and replace members."""

import math

from spotkeeper.values import Market
from spotkeeper_sandbox.cloud import launching, members
from spotkeeper_sandbox.cloud.agenda import moment
from spotkeeper_sandbox.cloud.groups import TERMINATING, Group, Member
from spotkeeper_sandbox.cloud.values import Ending
from spotkeeper_sandbox.cloud.world import World

GAP = "an instance was started in response to a difference between desired and actual capacity."


def catch_up(world: World) -> None:
    """Do all that has fallen due, and all that follows from it."""
    world.now = world.clock.now()
    _sync_nodegroups(world)
    changed = world.wake_at <= world.now
    while world.wake_at <= world.now:
        world.wake_at = math.inf
        world.experiments.tick()
        world.machines.tick()
        for group in list(world.groups.values()):
            for member in list(group.members.values()):
                members.step(world, group, member)
            if not group.deleting:
                _scale(world, group)
            elif not group.members:
                del world.groups[group.name]
    world.remember(changed)


def _sync_nodegroups(world: World) -> None:
    """Every change of a size comes after a `catch_up`, so these are the sizes of the last sync."""
    if every := world.timings.nodegroup_sync:
        last = world.now // every * every
        for group in (each for each in world.groups.values() if each.synced_at < last):
            group.synced_sizes, group.synced_at = group.sizes, last


def _counted(group: Group) -> list[Member]:
    return [member for member in group.active() if not member.replaces]


def _has_lasted(world: World, group: Group, trouble: str, present: bool, seconds: float) -> bool:
    if not present:
        group.troubled_since.pop(trouble, None)
    return present and world.due(group.troubled_since.setdefault(trouble, world.now) + seconds)


def _may_launch(world: World, group: Group) -> bool:
    return "Launch" not in group.suspended and world.due(group.retry_at)


def _scale(world: World, group: Group) -> None:
    _finish_replacements(world, group)
    gap = group.desired - sum(member.weight for member in _counted(group))
    if _has_lasted(world, group, "short", gap > 0, world.timings.reaction) and _may_launch(world, group):
        grow(world, group)
    if _has_lasted(world, group, "over", gap < 0, world.timings.reaction):
        while "Terminate" not in group.suspended and (victim := _victim(world, group)):
            members.terminate(world, group, victim, Ending.SCALE_IN)
    _rebalance_capacity(world, group)
    calm = gap <= 0 and not any(member.replaces for member in group.active())
    _rebalance_zones(world, group, calm)
    if calm and _may_launch(world, group):
        _refresh(world, group)
    _keep_warm_pool(world, group)


def _on_demand(world: World, counted: list[Member]) -> int:
    return sum(each.weight for each in counted if world.machines.all[each.id].market is Market.ON_DEMAND)


def _market_of(world: World, group: Group, member: Member) -> Market | None:
    return world.machines.all[member.id].market if group.distribution else None


def grow(world: World, group: Group) -> None:
    counted = _counted(group)
    capacity, on_demand = sum(member.weight for member in counted), _on_demand(world, counted)
    loads = launching.zone_loads(group, counted)
    while capacity < group.desired:
        market = None
        if group.distribution:
            market = Market.ON_DEMAND if on_demand < group.on_demand_target(group.desired) else Market.SPOT
        zones = sorted(group.config["AvailabilityZones"], key=loads.__getitem__)
        member = _take_warm(world, group) or launching.launch(world, group, market, zones, GAP)
        if not member:
            return
        capacity += member.weight
        loads[member.zone] += member.weight
        on_demand += _on_demand(world, [member])


def _victim(world: World, group: Group) -> Member | None:
    """By market toward the ratio, then the fullest zone, an outdated template, and the billing hour."""
    counted = _counted(group)
    surplus = sum(member.weight for member in counted) - group.desired
    loads = launching.zone_loads(group, counted)
    market = None
    if group.distribution:
        too_many = _on_demand(world, counted) > group.on_demand_target(group.desired)
        market = Market.ON_DEMAND if too_many else Market.SPOT

    def order(member: Member) -> tuple[float, ...]:
        into_hour = (world.now - world.machines.all[member.id].launched_at) % 3600
        version = member.version.number if member.version else 0
        return (_market_of(world, group, member) is not market, -loads[member.zone], version, -into_hour)

    return min(
        (each for each in counted if not each.protected and each.weight <= surplus), key=order, default=None
    )


def _replace(
    world: World,
    group: Group,
    old: Member,
    market: Market | None,
    ending: Ending,
    zones: list[str] | None = None,
) -> None:
    """Launch first; the old member goes once the new one is in service, whether or not its node is Ready."""
    loads = launching.zone_loads(group, [each for each in _counted(group) if each is not old])
    zones = zones or sorted(group.config["AvailabilityZones"], key=loads.__getitem__)
    if new := launching.launch(world, group, market, zones, f"an instance was launched for {ending}."):
        new.replaces = (old.id, ending)
        old.replaced_by = new.id if ending is Ending.CAPACITY_REBALANCE else None


def _finish_replacements(world: World, group: Group) -> None:
    for new in group.active():
        if not new.replaces:
            continue
        old = group.members.get(new.replaces[0])
        if old and old.active and new.state == "InService" and "Terminate" not in group.suspended:
            ending = new.replaces[1]
            if ending is Ending.ZONE_REBALANCE:  # its victim is chosen only now, as in any scale-in
                new.replaces = None
                old = _victim(world, group)
            if old:
                members.terminate(world, group, old, ending)
        if not old or not old.active:
            new.replaces = None


def _rebalance_capacity(world: World, group: Group) -> None:
    """A notice gets a launch and the hook at once. Otherwise the old member waits for the new one."""
    if not group.config.get("CapacityRebalance"):
        return
    served = {member.replaces[0] for member in group.active() if member.replaces}
    at_risk = [each for each in group.active() if each.id in world.machines.at_risk]
    warned = [each for each in at_risk if world.machines.all[each.id].reclaim_at is not None]
    hooked = any(hook["LifecycleTransition"] == TERMINATING for hook in group.hooks.values())
    waiting = [each for each in at_risk if each.id not in served and not each.replaces]
    due = waiting if _has_lasted(world, group, "at risk", bool(waiting), world.timings.reaction) else []
    fresh = [each for each in warned if not each.warned]
    if _has_lasted(world, group, "warned", bool(fresh), world.timings.rebalance_notice):
        due = [each for each in waiting if each in due or each in fresh]
        group.retry_at = 0  # a notice gets an attempt at once
        for member in fresh:
            member.warned = True
        world.touch()
    for member in due:
        if _may_launch(world, group):
            _replace(world, group, member, _market_of(world, group, member), Ending.CAPACITY_REBALANCE)
    for member in warned:
        if member.warned and hooked and "Terminate" not in group.suspended:
            members.terminate(world, group, member, Ending.CAPACITY_REBALANCE)


def _rebalance_zones(world: World, group: Group, calm: bool) -> None:
    counted, zones = _counted(group), group.config["AvailabilityZones"]
    loads = launching.zone_loads(group, counted)
    step = max((member.weight for member in counted), default=1)
    movable = [member for member in counted if not member.protected]
    old = max(movable, key=lambda each: (each.zone not in zones, loads[each.zone]), default=None)
    emptier = [
        zone for zone in zones if old and (old.zone not in zones or loads[old.zone] - loads[zone] > step)
    ]
    uneven = bool(emptier) and "AZRebalance" not in group.suspended
    lasted = _has_lasted(world, group, "uneven", uneven, world.timings.zone_rebalance)
    if old and lasted and calm and _may_launch(world, group):
        emptier.sort(key=loads.__getitem__)
        _replace(world, group, old, _market_of(world, group, old), Ending.ZONE_REBALANCE, emptier)


def _refresh(world: World, group: Group) -> None:
    """An instance refresh, or a changed distribution: one member at a time."""
    if any(member.replaces for member in group.active()):
        return
    if group.refreshes and group.refreshes[0]["Status"] == "InProgress":
        left = [member for member in group.active() if member.id in group.outdated]
        group.refreshes[0]["InstancesToUpdate"] = len(left)
        if not left:
            group.refreshes[0].update(Status="Successful", PercentageComplete=100, EndTime=moment(world.now))
        elif "InstanceRefresh" not in group.suspended:
            _replace(world, group, left[0], _market_of(world, group, left[0]), Ending.REFRESH)
    elif group.redistributing and group.distribution:
        surplus = _on_demand(world, _counted(group)) - group.on_demand_target(group.desired)
        market = Market.ON_DEMAND if surplus > 0 else Market.SPOT
        wrong = [
            m for m in _counted(group) if _market_of(world, group, m) is market and m.weight <= abs(surplus)
        ]
        group.redistributing = bool(wrong)
        if wrong:
            _replace(world, group, wrong[0], market.other, Ending.REFRESH)


def _take_warm(world: World, group: Group) -> Member | None:
    for member in group.members.values() if group.warm_pool else ():
        if member.state in members.PARKED and world.machines.all[member.id].state in ("stopped", "running"):
            member.warm, member.from_warm_pool = False, True
            member.activity = members.begin(world, group, f"Launching from the warm pool: {member.id}", GAP)
            members.enter(world, member, "Pending")
            world.machines.start(member.id)
            return member
    return None


def _keep_warm_pool(world: World, group: Group) -> None:
    warm = [each for each in group.members.values() if each.warm and not each.state.startswith("Terminating")]
    wanted = 0
    if group.warm_pool:
        prepared = group.warm_pool.get("MaxGroupPreparedCapacity", -1)
        wanted = max(group.warm_pool["MinSize"], (group.max if prepared < 0 else prepared) - group.desired)
    if not _has_lasted(world, group, "warm pool", len(warm) != wanted, world.timings.reaction):
        return
    for member in warm[wanted:]:
        members.terminate(world, group, member, Ending.SCALE_IN)
    if len(warm) < wanted and _may_launch(world, group):
        zones = sorted(group.config["AvailabilityZones"], key=launching.zone_loads(group, warm).__getitem__)
        launching.launch(world, group, None, zones, "an instance was launched into the warm pool.", warm=True)
