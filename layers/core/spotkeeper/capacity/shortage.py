"""When a pool cannot get what it needs: grow its fallback group, or else count the failure."""

from dataclasses import replace

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.announcer import Milestone
from spotkeeper.capacity.model.departures import Cause, Departure
from spotkeeper.capacity.model.groups import Group
from spotkeeper.capacity.model.pool import SETTLE_SECONDS
from spotkeeper.capacity.model.state import Failure, FallbackNodes
from spotkeeper.capacity.policy import backoff, fallback_group, needs
from spotkeeper.capacity.policy.moves import node_key
from spotkeeper.capacity.providers import groups, instances
from spotkeeper.capacity.reconciler import Tending
from spotkeeper.capacity.store import LeaseHeld
from spotkeeper.telemetry import Metric, log, measure


def watch_the_group(tending: Tending) -> None:
    """For pools whose group does the buying."""
    pool = tending.pool
    if (reason := needs.stuck(pool)) and needs.may_retry(pool):
        doomed = [id for id, d in pool.departures.items() if d.forced and id not in pool.ledger.replaced]
        fall_short(tending, reason, doomed[: fallback_group.nodes_missing(pool)] or [""])


def fall_short(tending: Tending, reason: str, instance_ids: list[str]) -> None:
    """An empty id stands for a shortfall that no one instance left."""
    settings, now = tending.pool.settings, tending.context.clock.now()
    obstacle = _lend(tending) if settings.fallback_group and settings.on_demand_fallback else None
    covered = obstacle == ""
    reason = f"{reason}; {obstacle}" if obstacle else reason
    earlier = tending.ledger.failure or Failure(since=now, tried_at=now, reason=reason, covered=True)
    counted = () if earlier.covered else earlier.instance_ids
    known = tuple(dict.fromkeys((*earlier.instance_ids, *instance_ids)))
    tending.save(
        replace(
            tending.ledger,
            failure=replace(earlier, tried_at=now, reason=reason, instance_ids=known, covered=covered),
        )
    )
    for id in dict.fromkeys(instance_ids):
        # The hole that a counted instance leaves when it dies is the same failure.
        if not covered and id not in counted and (id or not counted):
            count_failure(tending, id, reason)


def count_failure(tending: Tending, instance_id: str, reason: str) -> None:
    detail = {
        "pool": tending.name,
        "cluster": tending.pool.cluster,
        "instance_id": instance_id,
        "reason": reason,
    }
    tending.context.announcer.announce(Milestone.COMPENSATION_FAILED, detail)
    measure({Metric.COMPENSATION_FAILED: 1}, pool=tending.name)
    if instance_id in tending.pool.departures:
        tending.amend(instance_id, failure=reason)


def _lend(tending: Tending) -> str:
    """Grow the fallback group by what is missing. Says what stands in the way, if anything."""
    context, pool, lent = tending.context, tending.pool, tending.ledger.lending
    name = lent.group if lent else pool.settings.fallback_group
    more = fallback_group.nodes_missing(pool) - (lent.nodes if lent else 0)
    if more <= 0 or (lent and lent.growing_to is not None):
        return ""
    try:
        # Desired is set absolutely, and pools often share a fallback group and fail together.
        context.table.lock(name, tending.holder, context.clock.now(), 2 * SETTLE_SECONDS)
    except LeaseHeld:
        return ""  # the next try, seconds from now, will get it
    fallback = groups.read_group(name)
    if obstacle := fallback_group.cannot_lend(pool, fallback):
        return obstacle
    assert fallback is not None
    others = (ledger.lending for ledger in context.table.ledgers().values())
    floor = fallback.desired - sum(other.nodes for other in others if other and other.group == name)
    lent = lent or FallbackNodes(group=name, floor=floor)
    desired = min(fallback.max_size, fallback.desired + more)
    lent = replace(
        lent, nodes=lent.nodes + desired - fallback.desired, growing_to=desired, at=context.clock.now()
    )
    strikes = backoff.strike(tending.ledger.strikes, backoff.SPOT, backoff.RETURN_TO_SPOT, pool.now)
    tending.save(replace(tending.ledger, lending=lent, strikes=strikes))
    try:
        groups.set_desired(name, desired)
    except AwsError as error:
        if error.refused:
            tending.save(replace(tending.ledger, lending=pool.ledger.lending))
        raise
    detail = {"pool": pool.name, "cluster": pool.cluster, "fallback_group": name, "desired": desired}
    context.announcer.announce(Milestone.REPLACEMENT_BOUGHT, detail)
    measure({Metric.ON_DEMAND_BOUGHT: desired - fallback.desired})
    return (
        fallback_group.cannot_lend(pool, replace(fallback, desired=desired))
        if desired < fallback.desired + more
        else ""
    )


def review_lending(tending: Tending) -> Group | None:
    if (lent := tending.ledger.lending) is None:
        return None
    # In this order: a departure closes only after its instance has left the group.
    leaving = bool(lent.returning) and lent.returning in tending.context.table.departures(lent.group)
    fallback = groups.read_group(lent.group)
    tending.save(
        replace(tending.ledger, lending=fallback_group.account(lent, fallback, leaving, tending.pool.now))
    )
    return fallback


def return_a_node(tending: Tending, fallback: Group) -> None:
    """Ask the fallback group's own tending to drain one node and shrink by it."""
    pool, lent = tending.pool, tending.ledger.lending
    if lent is None or not fallback_group.to_return(pool, fallback, list(fallback.members)):
        return
    by_age = sorted(instances.read_instances(fallback.members).values(), key=lambda found: -found.launched_at)
    if not (id := fallback_group.to_return(pool, fallback, [instance.id for instance in by_age])):
        return
    strikes = backoff.strike(pool.ledger.strikes, node_key(id), backoff.FAILED_MOVE, pool.now)
    tending.save(replace(pool.ledger, lending=replace(lent, returning=id), strikes=strikes))
    asked = Departure(
        instance_id=id,
        pool=fallback.name,
        cluster=pool.cluster,
        cause=Cause.FALLBACK_OVER,
        noticed_at=pool.now,
    )
    tending.context.table.amend(fallback.name, id, lambda known: known or asked)
    log.info("returning_to_spot", pool=pool.name, instance_id=id, fallback_group=fallback.name)
