"""When a pool cannot get what it needs: grow its fallback group, or else count the failure."""

from collections.abc import Sequence
from dataclasses import replace

from spotkeeper.capacity.model.actions import Amend, Lock, Report, SetDesired
from spotkeeper.capacity.model.departures import Milestone
from spotkeeper.capacity.model.groups import Strategy
from spotkeeper.capacity.model.plan import DONE, Action, Plan, later, unfinished
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.questions import Fallback
from spotkeeper.capacity.model.state import Failure
from spotkeeper.capacity.policy import fallback_group, needs
from spotkeeper.metrics import Metric


def watch_the_group(pool: Pool) -> Plan:
    """For a pool that we cannot buy for, and that will stay short."""
    if pool.we_can_buy or not pool.acting or pool.deficit <= 0 or not needs.may_retry(pool):
        return DONE
    if pool.strategy is Strategy.BLOCKED and needs.unanswered(pool):
        reason = f"nothing can join the group because {pool.obstacle}; resume it"
    elif pool.strategy is not Strategy.BLOCKED and (failure := needs.group_is_failing(pool)):
        reason = f"the group's own launch failed ({failure.message}), "
        reason += f"and spotkeeper cannot buy for it: {pool.obstacle}"
    else:
        return DONE
    doomed = [id for id, d in pool.departures.items() if d.forced and id not in pool.state.replaced]
    return fall_short(pool, reason, doomed[: fallback_group.nodes_missing(pool)] or [""])


def await_capacity(pool: Pool) -> Plan:
    failure, added, settings = pool.state.failure, pool.state.fallback_nodes, pool.settings
    wanting = failure or (pool.has_notice and settings.compensate) or needs.group_is_failing(pool)
    if not wanting or pool.deficit <= 0:
        return DONE
    stood_in = added and added.growing_to is None and added.nodes >= fallback_group.nodes_missing(pool)
    eager = not failure or (not stood_in and pool.now < failure.since + needs.EAGER_SECONDS)
    ours = pool.acting and (settings.compensate or settings.on_demand_fallback)
    why = "the pool is short of capacity"
    return unfinished(why, urgent=True) if eager and ours else later(why)


def fall_short(pool: Pool, reason: str, ids: Sequence[str]) -> Plan:
    """An empty id stands for a shortfall that no one instance left."""
    if not (pool.settings.fallback_group and pool.settings.on_demand_fallback):
        return _failed(pool, reason, ids, covered=False)
    name, more = fallback_group.name_of(pool), fallback_group.nodes_to_add(pool)
    if more <= 0:
        return _failed(pool, reason, ids, covered=True)

    def then(locked: bool, pool: Pool) -> Plan:
        if not locked:  # the next try, seconds from now, will get it
            return _failed(pool, reason, ids, covered=True)
        found = pool.ask(Fallback(about=(name,)))
        group = found.group
        if (obstacle := fallback_group.obstacle(pool, group)) or group is None:
            return _failed(pool, f"{reason}; {obstacle}", ids, covered=False)
        size = min(group.max_size, group.desired + more)
        state, covered = fallback_group.growing(pool, group, found.added, size), size == group.desired + more
        full = fallback_group.obstacle(pool, replace(group, desired=size))
        failed = _failed(replace(pool, state=state), reason if covered else f"{reason}; {full}", ids, covered)
        detail = {"pool": pool.name, "cluster": pool.cluster, "fallback_group": name, "desired": size}
        refused = replace(state, fallback_nodes=pool.state.fallback_nodes)
        grow = SetDesired(size=size, of=name, done=failed.state, refused=refused)
        told = Report(message=Milestone.REPLACEMENT_BOUGHT, fields=detail, metric=Metric.ON_DEMAND_BOUGHT)
        return Plan(state=state, actions=[grow, replace(told, value=size - group.desired), *failed.actions])

    # Desired is set absolutely, and pools often share a fallback group and fail together.
    return Plan(actions=[Lock(group=name, then=then)], why=f"grow {name} by {more}")


def _failed(pool: Pool, reason: str, ids: Sequence[str], covered: bool) -> Plan:
    now = pool.stamp
    earlier = pool.state.failure or Failure(since=now, tried_at=now, reason=reason, covered=True)
    counted = () if earlier.covered else earlier.instance_ids
    known = tuple(dict.fromkeys((*earlier.instance_ids, *ids)))
    failure = replace(earlier, tried_at=now, reason=reason, instance_ids=known, covered=covered)
    # The hole that a counted instance leaves when it dies is the same failure.
    new = [id for id in dict.fromkeys(ids) if not covered and id not in counted and (id or not counted)]
    actions = [action for id in new for action in counted_as_failed(pool, id, reason)]
    return Plan(state=replace(pool.state, failure=failure), actions=actions, why=f"report that {reason}")


def counted_as_failed(pool: Pool, instance_id: str, reason: str) -> list[Action]:
    noted = Amend(id=instance_id, change=lambda known: replace(known, failure=reason))
    told = failure_report(pool.name, pool.cluster, instance_id, reason)
    return [told, noted] if instance_id in pool.departures else [told]


def failure_report(pool: str, cluster: str, instance_id: str, reason: str) -> Report:
    fields = {"pool": pool, "cluster": cluster, "instance_id": instance_id, "reason": reason}
    report = Report(message=Milestone.COMPENSATION_FAILED, fields=fields, metric=Metric.COMPENSATION_FAILED)
    return replace(report, level="error")
