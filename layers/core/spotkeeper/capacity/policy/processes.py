"""The group's scaling processes. We suspend one only so that the group ends no node undrained.

AZRebalance is resumed once the zones are as even as we found them, and Terminate once desired capacity
covers every member. One that its owner suspended is left alone.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from spotkeeper.capacity.model.actions import SetProcess
from spotkeeper.capacity.model.plan import AT_ONCE, DONE, Action, Plan, Stake, unfinished
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.state import PoolState
from spotkeeper.capacity.policy.placement import spread


def resume_processes(pool: Pool) -> Plan:
    state, override = pool.state, pool.state.desired_override
    if not state.suspended or not pool.managed:
        return DONE
    even = _spread(pool) <= state.tolerated_spread or pool.uninstalling
    # A launch that raced with our lowering of desired shows only after a while.
    quiet = not (override and override.lowered) or (pool.settled and len(pool.members) <= pool.group.desired)
    due = {"AZRebalance": even, "Terminate": quiet}
    why = f"its {' and '.join(state.suspended)} process is suspended"
    process = next((each for each in state.suspended if due[each]), None)
    if process is None or (override and override.in_doubt):
        return unfinished(why, urgent="Terminate" in state.suspended)
    if process == "Terminate" and override:
        state = replace(state, desired_override=replace(override, lowered=False)).closed_if_restored()
    left = tuple(other for other in state.suspended if other != process)
    done = replace(state, suspended=left, resumed=state.resumed | {process: pool.now})
    resume = SetProcess(process=process, suspended=False, done=done)
    return Plan(actions=[resume], again_in=AT_ONCE, why=why, stake=Stake.URGENT)


def suspending(pool: Pool, process: str, needed: bool) -> tuple[PoolState, list[Action]]:
    """The state and the action to begin a plan with."""
    state = pool.state
    if not needed or pool.suspended_by_owner(process):
        return state, []
    if process not in state.suspended:
        tolerated = max(1, _spread(pool)) if process == "AZRebalance" else state.tolerated_spread
        state = replace(state, suspended=(*state.suspended, process), tolerated_spread=tolerated)
    return state, [SetProcess(process=process, suspended=True, refused=state)]


def upsets_zones(pool: Pool, joining: Sequence[str] = (), leaving: Sequence[str] = ()) -> bool:
    """Whether the group would then kill a node to even itself out."""
    counts = pool.zone_counts + Counter(pool.state.replacements[id].zone for id in joining)
    counts.subtract(pool.members[id].zone for id in leaving)
    return spread(counts, pool.group.zones) > max(1, _spread(pool))


def _spread(pool: Pool) -> int:
    return spread(pool.zone_counts, pool.group.zones)
