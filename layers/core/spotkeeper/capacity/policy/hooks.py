"""Lifecycle hooks: when ours are completed, and how long others' let a drain take.

A terminate hook of ours is held with heartbeats until its node is drained and out of load balancers, or past
saving. Then it is completed once. A launch hook of ours is completed when its node is Ready. Any other hook
gets no call from us.
"""

from dataclasses import replace
from functools import partial

from spotkeeper.capacity.model.actions import Amend, AnswerHooks, log_of
from spotkeeper.capacity.model.departures import Cause, Departure
from spotkeeper.capacity.model.groups import Hook
from spotkeeper.capacity.model.plan import DONE, SCHEDULE_SECONDS, Action, Plan, poll, unfinished
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.questions import Nodes
from spotkeeper.capacity.policy.balancers import is_routed

EMPTYING_SECONDS = 240  # Terraform waits 10 minutes for a group to empty, and EKS 5 at a deletion


def lifetime(pool: Pool, hook: Hook) -> int:
    """Seconds until it times out. Auto Scaling does not show others' heartbeats, so none is counted on."""
    return hook.longest if hook in pool.our_hooks else hook.timeout


def limiting_hook(pool: Pool) -> Hook | None:
    """The one whose timeout lets the instance go: the first that abandons, or else the last of all."""
    ordered = sorted(pool.abilities.hooks, key=partial(lifetime, pool))
    return next((hook for hook in ordered if hook.abandons), ordered[-1] if ordered else None)


def limit_deadlines(pool: Pool) -> Plan:
    """A hook's event does not say how long it lasts, so the drain starts with all of `hook-seconds`.

    A group that is scaled to zero is on its way out, and no room may ever come for its pods.
    """
    if (hook := limiting_hook(pool)) is None:
        return DONE
    seconds, actions = lifetime(pool, hook), list[Action]()
    deleted = pool.group.eks_managed and not pool.group.max_size and not pool.our_hooks
    emptying = deleted or not (pool.group.desired or "hook_seconds" in pool.settings.model_fields_set)
    for id, departure in pool.departures.items():
        if not is_held(pool, departure) or departure.deadline is None:
            continue
        began = pool.now - min(SCHEDULE_SECONDS, seconds / 2)  # if its event was lost, since the last run
        if departure.hook_waiting and departure.cause is Cause.HOOK:
            began = max(began, departure.noticed_at)
        due = began + seconds
        if emptying and departure.cause is Cause.HOOK:
            due = min(due, max(departure.noticed_at + EMPTYING_SECONDS, pool.now + SCHEDULE_SECONDS))
        if due < departure.deadline:
            told = log_of(id, "deadline_shortened", hook=hook.name, deadline=due)
            actions += [Amend(id=id, change=partial(_due_by, due)), told]
    return Plan(actions=actions)


def _due_by(deadline: float, known: Departure) -> Departure:
    return replace(known, deadline=min(deadline, known.deadline or deadline))


def complete_terminate_hooks(pool: Pool) -> Plan:
    names, actions = [hook.name for hook in pool.our_hooks], list[Action]()
    for id, departure in pool.departures.items():
        if not is_held(pool, departure):
            continue
        complete = _may_go(pool, departure) if names else _is_let_go(pool, id)
        if names:
            actions.append(AnswerHooks(id=id, hooks=names, complete=complete))
        if complete:
            actions += [log_of(id, "hook_completed", hook=name) for name in names]
            actions.append(Amend(id=id, change=lambda known: replace(known, hook_completed_at=pool.now)))
    return Plan(actions=actions)


def _is_let_go(pool: Pool, instance_id: str) -> bool:
    """By hooks that are not ours. A read can lag behind their event, and still show it in service."""
    member = pool.group.members.get(instance_id)
    return not (member and (member.held or member.counts) and pool.is_alive(instance_id))


def _may_go(pool: Pool, departure: Departure) -> bool:
    instance = pool.instances.get(departure.instance_id)
    overdue = departure.deadline is not None and pool.now >= departure.deadline
    past_saving = overdue or bool(departure.cleared_at) or (instance is not None and not instance.alive)
    return past_saving or (bool(departure.drained_at) and not is_routed(pool, departure))


def complete_launch_hooks(pool: Pool) -> Plan:
    if not (held := _held_at_launch(pool)):
        return DONE
    names = [hook.name for hook in pool.launch_config.hooks if hook.awaits_node]
    ready = [id for id, node in pool.ask(Nodes(about=held)).items() if node.ready]
    return Plan(actions=[AnswerHooks(id=id, hooks=names, complete=True) for id in ready])


def await_hooks(pool: Pool) -> Plan:
    """A step apart, since one that has a question to ask cannot say what is at stake."""
    if pool.our_hooks and any(is_held(pool, departure) for departure in pool.departures.values()):
        return unfinished("a hook is waiting", urgent=True)
    return poll("a launch hook is waiting") if _held_at_launch(pool) else DONE


def _held_at_launch(pool: Pool) -> tuple[str, ...]:
    ours = pool.acting and any(hook.awaits_node for hook in pool.launch_config.hooks)
    return tuple(id for id, member in pool.members.items() if ours and member.lifecycle == "Pending:Wait")


def is_held(pool: Pool, departure: Departure) -> bool:
    member = pool.group.members.get(departure.instance_id)
    return not departure.hook_completed_at and (departure.hook_waiting or bool(member and member.held))
