"""Lifecycle hooks: when one is completed.

A terminate hook is held with heartbeats until its node is drained and out of load balancers, or past saving.
Then it is completed once. A launch hook that is ours is completed when its node is Ready.
"""

from dataclasses import replace

from spotkeeper.capacity.model.actions import Amend, AnswerHooks, log_of
from spotkeeper.capacity.model.departures import Departure
from spotkeeper.capacity.model.plan import DONE, Action, Plan, poll, unfinished
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.questions import Nodes, Targets

CONTROLLER_SECONDS = 30  # for a load balancer's controller to act on the node's exclusion label
DEREGISTER_SECONDS = 3600 + CONTROLLER_SECONDS  # the longest delay that a target group can have


def complete_terminate_hooks(pool: Pool) -> Plan:
    names, actions = pool.abilities.hooks, list[Action]()
    for id, departure in pool.departures.items():
        if not is_held(pool, departure):
            continue
        complete = not names or _may_go(pool, departure)
        actions.append(AnswerHooks(id=id, hooks=names, complete=complete))
        if complete:
            actions += [log_of(id, "hook_completed", hook=name) for name in names]
            actions.append(Amend(id=id, change=lambda known: replace(known, hook_completed_at=pool.now)))
    return Plan(actions=actions)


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
    if any(is_held(pool, departure) for departure in pool.departures.values()):
        return unfinished("a hook is waiting", urgent=True)
    return poll("a launch hook is waiting") if _held_at_launch(pool) else DONE


def _held_at_launch(pool: Pool) -> tuple[str, ...]:
    ours = pool.acting and any(hook.awaits_node for hook in pool.launch_config.hooks)
    return tuple(id for id, member in pool.members.items() if ours and member.lifecycle == "Pending:Wait")


def is_held(pool: Pool, departure: Departure) -> bool:
    member = pool.group.members.get(departure.instance_id)
    return not departure.hook_completed_at and (departure.hook_waiting or bool(member and member.held))


def is_routed(pool: Pool, departure: Departure) -> bool:
    """Whether a drained instance still has connections through a load balancer."""
    id, since = departure.instance_id, departure.unrouted_at or departure.drained_at or pool.now
    if pool.now > since + DEREGISTER_SECONDS:
        return False
    fresh = pool.now < since + CONTROLLER_SECONDS
    if (targets := pool.ask(Targets())) is None:
        return fresh
    states = {arn: found[id] for arn, found in targets.items() if found.get(id, "unused") != "unused"}
    # The group deregisters from its own target groups, and waits, when the instance is terminated.
    awaited = fresh and bool(states.keys() - pool.group.target_groups)
    return awaited or any(state.endswith("draining") for state in states.values())
