"""When a pool cannot get what it needs: grow its fallback group, or else count the failure."""

from collections.abc import Sequence
from dataclasses import replace

from spotkeeper.capacity.model.actions import Amend, Report, WakeDrain
from spotkeeper.capacity.model.departures import Milestone
from spotkeeper.capacity.model.groups import Strategy
from spotkeeper.capacity.model.plan import DONE, Action, Plan, later, unfinished
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.state import Failure
from spotkeeper.capacity.policy import fallback_group, fitness, needs, on_demand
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
    unit = min((member.weight for member in pool.group.members.values()), default=1)
    return fall_short(pool, reason, doomed[: -(-pool.deficit // unit)] or [""])


def await_capacity(pool: Pool) -> Plan:
    failure, claim, settings = pool.state.failure, pool.state.fallback_nodes, pool.settings
    wanting = failure or (pool.has_notice and settings.compensate) or needs.group_is_failing(pool)
    if not wanting or pool.deficit <= 0:
        return DONE
    stood_in = failure and failure.covered and claim and claim.granted >= claim.nodes > claim.carried
    eager = not failure or (not stood_in and pool.now < failure.since + needs.EAGER_SECONDS)
    ours = pool.acting and (settings.compensate or settings.on_demand_fallback)
    why = "the pool is short of capacity"
    return unfinished(why, urgent=True) if eager and ours else later(why)


def fall_short(pool: Pool, reason: str, ids: Sequence[str]) -> Plan:
    """An empty id stands for a shortfall that no one instance left."""
    if not (pool.settings.stand_in and pool.settings.on_demand_fallback):
        return _failed(pool, reason, ids, covered=False)
    found, claim = fallback_group.find(pool), pool.state.fallback_nodes
    if (unfit := fitness.unfit(pool, found)) or found.group is None:
        return _failed(pool, f"{reason}; {unfit}", ids, covered=False)
    if claim and (claim.size != pool.size and claim.raised_at is None):
        return DONE  # its size has just changed, and what that means for the claim is not worked out yet
    nodes, books = fallback_group.nodes_needed(pool, found, pool.deficit), found.state.lending
    room = found.group.max_size - (books.size - books.unwanted if books else found.group.desired)
    lent = books.loans[pool.name].nodes if books and pool.name in books.loans else 0
    if not (covered := nodes <= lent + max(0, room)):
        reason = f"{reason}; {fitness.title(pool)} is at its maximum"
    noted = _fell_back(pool, ids, found.group.nodegroup or found.group.name) if covered else []
    if claim and nodes <= claim.nodes:
        failed = _failed(pool, reason, ids, covered)
        return replace(failed, actions=[*failed.actions, *noted])
    state = fallback_group.claiming(replace(pool, state=on_demand.after_fallback(pool)), found, nodes)
    failed = _failed(replace(pool, state=state), reason, ids, covered)
    why = f"grow {found.group.name} by {nodes - (claim.nodes if claim else 0)}"
    return replace(failed, actions=[*failed.actions, *noted], why=why)


def _fell_back(pool: Pool, ids: Sequence[str], group: str) -> list[Action]:
    return [
        Amend(id=id, change=lambda known: replace(known, fell_back=True, fallback_group=group))
        for id in ids
        if id in pool.departures and not pool.departures[id].fallback_group
    ]


def _failed(pool: Pool, reason: str, ids: Sequence[str], covered: bool) -> Plan:
    now = pool.stamp
    earlier = pool.state.failure or Failure(since=now, tried_at=now, reason=reason, covered=True)
    counted = () if earlier.covered else earlier.instance_ids
    known = tuple(dict.fromkeys((*earlier.instance_ids, *ids)))
    failure = replace(earlier, tried_at=now, reason=reason, instance_ids=known, covered=covered)
    # The hole that a counted instance leaves when it dies is the same failure.
    new = [id for id in dict.fromkeys(ids) if not covered and id not in counted and (id or not counted)]
    actions = [action for id in new for action in counted_as_failed(pool, id, reason)]
    if pool.departures.keys() & new:  # their pods are to wait for no replacement
        actions.append(WakeDrain(cluster=pool.cluster))
    return Plan(state=replace(pool.state, failure=failure), actions=actions, why=f"report that {reason}")


def counted_as_failed(pool: Pool, instance_id: str, reason: str) -> list[Action]:
    noted = Amend(id=instance_id, change=lambda known: replace(known, failure=reason))
    told = failure_report(pool.name, pool.cluster, instance_id, reason)
    return [told, noted] if instance_id in pool.departures else [told]


def failure_report(pool: str, cluster: str, instance_id: str, reason: str) -> Report:
    fields = {"pool": pool, "cluster": cluster, "instance_id": instance_id, "reason": reason}
    report = Report(message=Milestone.COMPENSATION_FAILED, fields=fields, metric=Metric.COMPENSATION_FAILED)
    return replace(report, level="error")
