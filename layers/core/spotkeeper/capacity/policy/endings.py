"""The end of a departure: terminate what would be left running, then say once how it went."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

from spotkeeper.capacity.model.actions import (
    Adopt,
    Close,
    Notify,
    Remove,
    Report,
    Terminate,
    WakeDrain,
    log_of,
)
from spotkeeper.capacity.model.departures import GIVE_UP_SECONDS, RECLAIMS, Cause, Departure, Milestone
from spotkeeper.capacity.model.overrides import DesiredOverride
from spotkeeper.capacity.model.plan import DONE, SCHEDULE_SECONDS, Action, Plan, later, unfinished
from spotkeeper.capacity.model.pool import DOUBT_SECONDS, Pool
from spotkeeper.capacity.model.questions import History
from spotkeeper.capacity.model.state import PoolState
from spotkeeper.capacity.policy import desired, hooks, swap, wanted_moves
from spotkeeper.metrics import Metric
from spotkeeper.names import PURCHASE_TAG
from spotkeeper.settings import is_managed
from spotkeeper.values import Value, count, without

OUTLIVED_SECONDS = 30
ORPHAN_SECONDS = 180  # for a drain, where one is possible
QUEUED_SECONDS = 3600  # how long a wish to move a healthy node stands


class Ending(Value):
    outcome: str | None = None  # None where there is nothing to tell


def await_departures(pool: Pool) -> Plan:
    begun = {id: d.deadline for id, d in pool.departures.items() if d.wants_drain or d.cordoned_at}
    if not begun:
        return later("nodes are queued to leave") if pool.departures else DONE
    soon = any(at and at - SCHEDULE_SECONDS < pool.now < at + GIVE_UP_SECONDS for at in begun.values())
    return unfinished(f"{', '.join(sorted(begun))} is still leaving", soon=soon)


def terminate_outlived(pool: Pool) -> Plan:
    due = [id for id, d in pool.departures.items() if _is_ours_to_end(pool, d) and _has_outlived(pool, d)]
    if not due or not pool.current:
        return DONE
    # Those whose replacement is attached leave with a decrement.
    if (plan := swap.swap_members(pool, due)).acts:
        return plan
    actions: list[Action] = []
    for id in due:
        told = log_of(id, "terminating", reason="nothing else would end it")
        if id in pool.members and id not in pool.state.replaced:
            done = desired.after_removal(pool.state, [id], False, pool.stamp)
            return Plan(actions=[*actions, told, Remove(ids=[id], shrink=False, done=done)])
        if id in pool.group.members or id in pool.members:
            continue  # the swap, or the group, is ending it
        if is_managed(pool.instances[id].tags) or not pool.managed:
            actions += [told, Terminate(id=id)]
        elif pool.settled and not pool.state.desired_override:
            return Plan(state=_readmitted(pool, id), actions=[*actions, told, Adopt(ids=[id])])
    return Plan(actions=actions)


def terminate_orphans(pool: Pool) -> Plan:
    """What we bought for a deleted group. Its cluster may be gone too, and no drain possible."""
    due = [
        id
        for id, move in pool.state.moves.items()
        if pool.group.deleting
        and id not in pool.group.members
        and pool.now > move.started_at + ORPHAN_SECONDS
        if id in pool.instances and not pool.instances[id].ending and PURCHASE_TAG in pool.instances[id].tags
    ]
    actions = [
        each
        for id in due
        for each in (log_of(id, "terminating", reason="its group is gone"), Terminate(id=id))
    ]
    return Plan(actions=actions, why="terminate what was bought for the deleted group")


def _has_outlived(pool: Pool, departure: Departure) -> bool:
    id = departure.instance_id
    answered = id in pool.state.replaced or id in pool.state.removed or not pool.we_can_buy
    done_early = departure.cause is Cause.MAINTENANCE and answered and bool(departure.drained_at)
    return done_early or pool.now >= (departure.deadline or 0) + OUTLIVED_SECONDS


def _readmitted(pool: Pool, instance_id: str) -> PoolState:
    """IAM lets us end an untagged instance only through its group, so it goes back in."""
    return replace(
        pool.state,
        desired_override=DesiredOverride(original=pool.size, setting=pool.size + 1, at=pool.stamp),
        replaced={instance_id: ""} | pool.state.replaced,
        removed=without(pool.state.removed, instance_id),
        wrote_at=pool.stamp,
    )


def _is_ours_to_end(pool: Pool, departure: Departure) -> bool:
    """Whether the instance would run, or lie stopped, for ever if we did not terminate it."""
    id = departure.instance_id
    instance, member = pool.instances.get(id), pool.group.members.get(id)
    if instance is None or instance.ending or not departure.forced or pool.is_other_nodes:
        return False
    if member and (member.lifecycle != "InService" or not pool.managed):
        return False
    condemned = departure.cause in (*RECLAIMS, Cause.MAINTENANCE) and not departure.hook_waiting
    return condemned or (not member and (id in pool.state.removed or id in pool.state.moves))


def close_departures(pool: Pool) -> Plan:
    known = {id: d for id, d in pool.departures.items() if not _awaits_workloads(pool, d)}
    over = {id: ending for id, d in known.items() if (ending := _ending(pool, d))}
    if not over:
        return DONE
    history = pool.ask(History(about=tuple(over)))
    return Plan(actions=[_close(pool, pool.departures[id], each, history[id]) for id, each in over.items()])


def _awaits_workloads(pool: Pool, departure: Departure) -> bool:
    """With no replacement to be had, the news of that is not held back for them."""
    return departure.is_counted(pool.now) and (bool(departure.replacement) or not departure.failure)


def _close(pool: Pool, departure: Departure, ending: Ending, history: Sequence[Departure]) -> Close:
    instance = pool.instances.get(departure.instance_id)
    survived = bool(instance and not instance.ending)
    # The drain function lifts the cordon of a node that has no departure.
    wake = [WakeDrain(cluster=departure.cluster)] if survived and departure.cordoned_at else []
    # A late event can reopen a departure just as it closes. An instance ends once, and is told of once.
    told = any(not past.survived and past.noticed_at != departure.noticed_at for past in history)
    if ending.outcome is None or told:
        return Close(departure=departure, history=None, then=wake)
    outcome = "; ".join(filter(None, (ending.outcome, str(departure.lost))))
    closed = replace(departure, outcome=outcome, closed_at=pool.now, survived=survived, counted_until=None)
    milestone = Milestone.MOVED if closed.drain_at and not survived else Milestone.DEPARTED
    news = [Report(message=milestone, fields=closed.last_word), Notify(departure=closed)]
    if missed_deadline(closed):
        missed = Report(message="deadline_missed", level="error", metric=Metric.DEADLINE_MISSED)
        news.append(replace(missed, fields=closed.last_word))
    return Close(departure=departure, history=closed, then=[*news, *wake])


def _ending(pool: Pool, departure: Departure) -> Ending | None:
    """None while it is open."""
    id = departure.instance_id
    instance = pool.instances.get(id)
    gone = instance.down if instance else pool.now > departure.noticed_at + GIVE_UP_SECONDS
    if not departure.forced and id not in pool.state.removed and not gone:
        return _ending_unmoved(pool, departure)
    if not gone:
        return _ending_alive(pool, departure)
    counted = id in pool.members and instance is not None and instance.ending
    if counted or _is_ours_to_end(pool, departure) or hooks.is_held(pool, departure):
        return None
    since = departure.deadline or pool.state.removed.get(id, 0)
    if departure.wants_drain and not departure.cleared_at and pool.now < since + GIVE_UP_SECONDS:
        return None
    return Ending(outcome=_summary(departure))


def _ending_unmoved(pool: Pool, departure: Departure) -> Ending | None:
    id = departure.instance_id
    if id in pool.state.moves:
        return None
    if departure.cause not in wanted_moves.QUEUED:
        return Ending(outcome=f"left as it was: {departure.refused or 'the move was called off'}")
    lapsed = departure.cause is not Cause.MAINTENANCE and pool.now > departure.noticed_at + QUEUED_SECONDS
    stands = pool.acting and id in pool.members and wanted_moves.is_asked_for(pool, id) and not lapsed
    return None if stands else Ending()


def _ending_alive(pool: Pool, departure: Departure) -> Ending | None:
    if not pool.is_alive(departure.instance_id) or _is_ours_to_end(pool, departure):
        return None
    member, completed = pool.group.members.get(departure.instance_id), departure.hook_completed_at
    if completed and not member:
        return Ending(outcome="kept in the warm pool") if pool.now > completed + 120 else None
    # An instance refresh that replaces root volumes calls the terminate hook too, and keeps the instance.
    if completed and member and member.counts and departure.cause is Cause.HOOK:
        return Ending(outcome="back in service") if pool.now > completed + DOUBT_SECONDS else None
    if member and member.lifecycle.startswith("Terminating"):
        return Ending(outcome="retained by its group") if member.retained else None
    return Ending(outcome="still running") if pool.now > (departure.deadline or inf) + 60 else None


def missed_deadline(departure: Departure) -> bool:
    """Whether pods were still on the node when a notice that gave us time ran out."""
    deadline = departure.deadline
    if departure.cause is Cause.DIED or deadline is None or deadline <= departure.noticed_at:
        return False
    slack = 0 if departure.lost.killed else 2  # a node whose pods died with it is soon empty too
    return departure.drained_at is None or departure.drained_at > deadline + slack


def _summary(departure: Departure) -> str:
    if missed_deadline(departure):
        parts = ["not emptied by its deadline"]
    elif departure.cause is Cause.DIED:
        parts = ["went down with no notice"]
    else:
        parts = [f"drained in {max(0, (departure.drained_at or 0) - departure.noticed_at):.0f} s"]
    if departure.cut_off:
        parts.append(f"{count(departure.cut_off, 'pod')} stopped with no successor")
    if departure.replacement:
        parts.append(f"replaced by {departure.replacement}")
    elif departure.failure:
        parts.append(f"not replaced: {departure.failure}")
    return "; ".join(parts)
