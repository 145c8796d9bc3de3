"""Voluntary moves. Only reconcile makes them, since each step turns on what the cluster shows.

    begun --replacement Ready--> draining --empty, and out of load balancers--> removed by name

- Nothing is bought for a node whose pods would forbid its drain, and no drain starts while a notice is open.
- A move that fails, or is no longer needed, is given up in any state: its node is uncordoned, and its
  replacement finds another use or leaves as a surplus, which is itself a move.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from spotkeeper.capacity.model.actions import (
    Alert,
    Amend,
    LabelNodes,
    Remove,
    Report,
    Terminate,
    WakeDrain,
    log_of,
)
from spotkeeper.capacity.model.departures import DRAIN_SECONDS, Cause, Departure
from spotkeeper.capacity.model.plan import AT_ONCE, DONE, Action, Plan, later, poll, unfinished
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.questions import Blockers, Emptied, Nodes, Refreshing, Warnings
from spotkeeper.capacity.model.state import Move, PoolState, Replacement
from spotkeeper.capacity.policy import (
    backoff,
    blocked,
    desired,
    fallback_group,
    next_moves,
    protection,
    shortage,
    swap,
    twin_share,
    under_way,
    wanted_moves,
)
from spotkeeper.capacity.policy.balancers import DEREGISTER_SECONDS, is_routed
from spotkeeper.capacity.policy.sizing import declared_size
from spotkeeper.values import Market, some, without

JOIN_SECONDS = 600  # from purchase to a Ready node


def start_moves(pool: Pool) -> Plan:
    if not pool.acting:
        return DONE
    if hindrance := next_moves.hindrance(pool):
        return later(hindrance)
    if not (wanted := next_moves.next_moves(pool, blocked.CHECKED_A_PASS)):
        held = [each.until - pool.now for each in pool.state.backoffs.values() if each.until > pool.now]
        return later("a backoff is running", min(held)) if held else DONE
    if pool.ask(Refreshing()):
        return later("an instance refresh or a node group update is under way")
    return _begin_unless_blocked(pool, wanted)


def shed_surplus(pool: Pool) -> Plan:
    """Members that are too many by our doing, the newest first."""
    if not pool.managed or not desired.surplus(pool):
        return DONE
    newest_first = sorted(wanted_moves.removable(pool), key=lambda id: id not in pool.state.replacements)
    for id in sorted(newest_first, key=pool.state.refusals):
        if not next_moves.is_held_back(pool, id, Cause.SURPLUS):
            return _begin_unless_blocked(pool, {id: Move(cause=Cause.SURPLUS, started_at=pool.now)})
    return DONE


def _begin_unless_blocked(pool: Pool, wanted: Mapping[str, Move]) -> Plan:
    if (found := blocked.examine(pool, {id: move.cause for id, move in wanted.items()}, Blockers)) is None:
        return later("more nodes are to be examined")
    entries = {id: replace(blocked.entry(pool, id, wanted[id].cause), reasons=(*found[id],)) for id in wanted}
    state, why = blocked.noting(pool.state, entries), []
    actions = blocked.news(pool.state, state)
    for id, move in wanted.items():
        if found[id]:
            why.append(f"leave {id} ({'; '.join(found[id])})")
        else:
            state = replace(state, moves=state.moves | {id: move}, held_back="")
            if move.cause is Cause.RATIO and pool.twinned and under_way.is_over_limit(pool, id):
                state = backoff.extend(state, backoff.CROWDED, backoff.GATHERED, pool.now)
            actions.append(_started(id, move))
            what = f"replace {id} with {move.market}" if move.market else f"drain and remove {id}"
            why.append(f"{what} ({move.cause})")
    return Plan(state=state, actions=actions, again_in=AT_ONCE, why=", and ".join(why))


def _started(id: str, move: Move) -> Report:
    return log_of(id, "move_started", cause=move.cause, market=move.market)


def watch_replacements(pool: Pool) -> Plan:
    state, actions = pool.state, list[Action]()
    awaited = {id: new for id, new in state.replacements.items() if not new.ready or new.attached_at is None}
    if not awaited:
        return DONE
    nodes = pool.ask(Nodes(about=tuple(awaited)))
    seen = {id: replace(new, ready=id in nodes and nodes[id].takes_pods) for id, new in awaited.items()}
    state = replace(state, replacements=state.replacements | seen)
    late = {id: pool.now > new.bought_at + JOIN_SECONDS for id, new in seen.items() if not new.ready}
    for id in [id for id in late if late[id] and id in pool.staying and id not in state.moves]:
        move = Move(cause=Cause.NEVER_JOINED, started_at=pool.now)
        state = replace(state, moves=state.moves | {id: move}, held_back="")
        reason = f"the replacement was not Ready after {JOIN_SECONDS // 60} minutes, and is terminated"
        actions += [_started(id, move), *shortage.counted_as_failed(pool, id, reason)]
    if markets := {id: awaited[id].market for id, node in nodes.items() if not node.labelled}:
        actions.append(LabelNodes(markets=markets))
    wait = DONE if all(late.values()) else poll("a replacement is booting")
    return replace(wait, state=None if state == pool.state else state, actions=actions)


def give_up_moves(pool: Pool) -> Plan:
    before, actions = pool.state, list[Action]()
    for id, move in before.moves.items():
        if (why := _failure_of(pool, id)) or _is_needless(pool, id, move):
            told = log_of(id, "move_undone", reason=why or "it is no longer needed")
            actions.append(replace(told, level="warning"))
            state = _after_failure(pool, id, why) if why else pool.state
            pool = replace(pool, state=_given_up(pool, state, id))
    state = pool.state
    for id, departure in pool.departures.items():
        # One waits for its turn again, and a surplus that was refused is tried again.
        again = departure.refused if id in state.moves else departure.cause in wanted_moves.QUEUED
        if again and departure.drain_at and not departure.forced:
            actions.append(Amend(id=id, change=_unstarted))
    soon = not all(next_moves.is_held_back(pool, id, move.cause) for id, move in state.moves.items())
    wait = unfinished(f"{', '.join(sorted(state.moves))} is being moved", soon=soon) if state.moves else DONE
    return replace(wait, state=state, actions=actions) if actions else wait


def _after_failure(pool: Pool, id: str, why: str) -> PoolState:
    state, departure = pool.state, pool.departures.get(id)
    for key in (backoff.MOVES, backoff.node(id)):
        state = backoff.extend(state, key, backoff.FAILED_MOVE, pool.now)
    if departure and departure.drain_at:
        return blocked.after_refusal(pool, state, id, why)
    return _held_back(state, id, why)


def _unstarted(departure: Departure) -> Departure:
    return replace(departure, refused="", drain_at=None, cordoned_at=None, unrouted_at=None, drained_at=None)


def call_off(pool: Pool, reasons: Mapping[str, str]) -> Plan:
    """Their replacements could not be bought. Nothing was touched, so asking again is cheap."""
    state, actions = pool.state, list[Action]()
    for id, why in reasons.items():
        to_spot = state.moves[id].cause is Cause.RATIO and state.moves[id].market is Market.SPOT
        key, curve = backoff.SPOT_OUT if to_spot else backoff.MOVES, backoff.SOLD_OUT
        if state.moves[id].cause is Cause.SPREAD:
            key, curve = backoff.SPREAD, backoff.NO_SPREAD
        state = _held_back(backoff.extend(state, key, curve, pool.now), id, why)
        state = _given_up(pool, state, id)
        actions.append(log_of(id, "move_called_off", reason=why))
    return Plan(state=state, actions=actions)


def _held_back(state: PoolState, id: str, why: str) -> PoolState:
    return replace(state, held_back=f"{id} was not moved: {why}")


def _given_up(pool: Pool, state: PoolState, id: str) -> PoolState:
    if id not in pool.members and state.moves[id].cause is Cause.SURPLUS:
        return state  # only this record stands between it and a leak
    return replace(state, moves=without(state.moves, id), replaced=without(state.replaced, id))


def start_drains(pool: Pool) -> Plan:
    due = [
        Departure(instance_id=id, pool=pool.name, cluster=pool.cluster, cause=move.cause, noticed_at=pool.now)
        for id, move in pool.state.moves.items()
        if _may_drain(pool, id, move)
    ]
    actions = [Amend(id=d.instance_id, change=partial(_go_ahead, d), new=_go_ahead(d, d)) for d in due]
    return Plan(actions=[*_forewarn(pool, due), *actions, WakeDrain(cluster=pool.cluster)]) if due else DONE


def _forewarn(pool: Pool, due: Sequence[Departure]) -> Iterator[Action]:
    """A drain for maintenance may stop a lone replica, and says so first."""
    asked_for = {each.instance_id: each for each in due if each.cause is Cause.MAINTENANCE}
    for id, lines in pool.ask(Warnings(about=(*asked_for,))).items() if asked_for else ():
        yield from (replace(log_of(id, "drain_will_disrupt", reason=line), level="warning") for line in lines)
        if lines:
            yield Alert(departure=asked_for[id], reason=f"about to be drained: {some(lines)}")


def _go_ahead(new: Departure, known: Departure) -> Departure:
    kept = known if known.forced or known.cause is new.cause else replace(new, window=known.window)
    return replace(kept, drain_at=new.noticed_at)


def remove_drained(pool: Pool) -> Plan:
    drained = {
        id: departure
        for id, departure in pool.departures.items()
        if departure.drained_at and not departure.forced and not departure.refused
        if id in pool.state.moves and id not in pool.state.removed
    }
    if not drained or not pool.current:
        return DONE
    # The record may be old: someone can have uncordoned the node, and pods can have come back.
    emptied = [id for id in pool.ask(Emptied(about=(*drained,))) if not is_routed(pool, drained[id])]
    if emptied and (plan := swap.swap_members(pool, emptied)).acts:
        return plan
    for id in emptied:
        move = pool.state.moves[id]
        if id not in pool.group.members:
            done = desired.after_removal(pool.state, [id], False, pool.stamp)
            return Plan(actions=[Terminate(id=id, done=done)], again_in=AT_ONCE)
        # With no swap, the group shrinks by it or replaces it itself.
        shrink = move.cause in under_way.SHRINKING or id in under_way.to_twin(pool)
        alone = move.market is None and move.cause is not Cause.SURPLUS and pool.moving(id)
        if alone and not (shrink and pool.state.desired_override):
            upsets = shrink and pool.abilities.editable and protection.upsets_zones(pool, leaving=[id])
            state, guard = protection.protecting(pool, upsets=upsets)
            done = desired.after_removal(state, [id], False, pool.stamp)
            return Plan(state=state, actions=[*guard, Remove(ids=[id], shrink=shrink, done=done)])
    return DONE


def _replacement_of(pool: Pool, old: str) -> Replacement | None:
    return next((new for new in pool.waiting if new.replaces == old), None)


def _may_drain(pool: Pool, instance_id: str, move: Move) -> bool:
    departure = pool.departures.get(instance_id)
    if (departure and (departure.drain_at or departure.forced)) or instance_id in pool.state.removed:
        return False
    # A departure for one that has gone would keep its move open, and the move would open the next.
    gone = pool.doomed(instance_id) or (instance_id not in pool.members and move.cause is not Cause.SURPLUS)
    if gone or next_moves.is_held_back(pool, instance_id, move.cause):
        return False
    if move.cause is Cause.SURPLUS:
        return not (pool.has_notice and pool.managed)  # the pods of a doomed node may need it
    if instance_id in under_way.to_twin(pool):
        return not pool.has_notice and fallback_group.has_room_for_moves(pool)
    new = _replacement_of(pool, instance_id)
    in_place = instance_id in pool.state.replaced or bool(new and new.ready and not pool.group.load_balanced)
    return not pool.has_notice and (move.market is None or in_place)


def _failure_of(pool: Pool, instance_id: str) -> str | None:
    departure, new = pool.departures.get(instance_id), _replacement_of(pool, instance_id)
    if pool.doomed(instance_id) or instance_id in pool.state.removed:
        return None
    if departure and departure.refused:
        return f"its drain was refused: {departure.refused}"
    limit = DRAIN_SECONDS + JOIN_SECONDS + (DEREGISTER_SECONDS if departure and departure.drained_at else 0)
    if departure and departure.drain_at and pool.now > departure.drain_at + limit:
        return "its drain never finished"
    if new and not new.ready and pool.now > new.bought_at + JOIN_SECONDS:
        return f"its replacement {new.id} was not Ready after {JOIN_SECONDS // 60} minutes"
    waiting = instance_id in under_way.to_twin(pool) and not (departure and departure.drain_at)
    if waiting and pool.now > pool.state.moves[instance_id].started_at + JOIN_SECONDS:
        return f"no node of its twin was Ready for it after {JOIN_SECONDS // 60} minutes"
    return None


def _is_needless(pool: Pool, instance_id: str, move: Move) -> bool:
    if not pool.moving(instance_id):
        return False
    if move.cause is Cause.SURPLUS:
        return desired.excess(pool) <= 0 or not pool.managed
    departure, new = pool.departures.get(instance_id), _replacement_of(pool, instance_id)
    draining = bool(departure and departure.drain_at)
    orphaned = move.market is not None and not new and instance_id not in pool.state.replaced
    return (
        not pool.acting
        or pool.uninstalling
        or (bool(pool.problems) and not draining)
        or (move.cause in wanted_moves.QUEUED and not wanted_moves.is_asked_for(pool, instance_id))
        or (move.cause is Cause.SIZE and pool.size <= declared_size(pool))
        or (move.cause is Cause.SPREAD and not pool.headroom and not draining)
        or (move.cause is Cause.FALLBACK_OVER and _is_wanted_again(pool))
        or (instance_id in under_way.to_twin(pool) and not _twin_takes_it(pool))
        or (orphaned and (draining or not pool.we_can_buy))
    )


def _is_wanted_again(pool: Pool) -> bool:
    """One that the first release began is left to finish: its books come with the next claim."""
    return pool.state.lending is not None and under_way.unreturned(pool) < 0


def _twin_takes_it(pool: Pool) -> bool:
    claim = pool.state.fallback_nodes
    paired = claim is not None and claim.twin and pool.size > pool.group.min_size
    return paired and (not pool.current or twin_share.twin_excess(pool) <= 0)
