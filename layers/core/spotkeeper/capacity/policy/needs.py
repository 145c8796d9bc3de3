"""What a pool must buy now, because capacity is at stake."""

from spotkeeper.capacity.model.departures import Cause, Departure
from spotkeeper.capacity.model.groups import LaunchFailure, Strategy
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy import on_demand
from spotkeeper.capacity.policy.placement import WantedNode

RETRY_SECONDS = 3  # between tries while a purchase has only just begun to fail
SLOW_RETRY_SECONDS = 30
EAGER_SECONDS = 300
FAILING_SECONDS = 1800  # a failed launch older than this says nothing of the next
REBALANCE_PATIENCE = 30  # Capacity Rebalance launches at the notice; this long without, and it will not


def unanswered(pool: Pool) -> list[Departure]:
    """The `unreplaced` that have no replacement on its way either."""
    return [each for each in unreplaced(pool) if each.instance_id not in pool.answered]


def unreplaced(pool: Pool) -> list[Departure]:
    """Doomed members that call for a replacement and have none in the group, the first to die first."""
    if not pool.settings.compensate or not pool.acting:
        return []
    found = [
        departure
        for id, departure in pool.departures.items()
        if departure.forced
        and id in pool.members
        and id not in pool.state.replaced
        and _ours_to_replace(pool, departure)
    ]
    return sorted(found, key=lambda departure: (departure.deadline, departure.instance_id))


def _ours_to_replace(pool: Pool, departure: Departure) -> bool:
    if departure.cause is not Cause.DIED:
        return departure.cause is not Cause.HOOK and not departure.hook_waiting
    # Someone may mean to start a stopped instance again, so its fate is the group's to decide.
    instance = pool.instances.get(departure.instance_id)
    replaces = not {"HealthCheck", "ReplaceUnhealthy"} & pool.group.suspended
    return replaces and bool(instance and instance.ending)


def group_is_failing(pool: Pool) -> LaunchFailure | None:
    """A failed launch of the group's own that no change of ours has answered since."""
    failure = pool.launch_failure
    answered_at = pool.state.whole_at if pool.we_can_buy else pool.state.wrote_at
    return failure if failure and failure.at >= max(int(answered_at), pool.now - FAILING_SECONDS) else None


def may_retry(pool: Pool) -> bool:
    failure = pool.state.failure
    if failure is None or any(d.instance_id not in failure.instance_ids for d in unanswered(pool)):
        return True
    pause = RETRY_SECONDS if pool.now < failure.since + EAGER_SECONDS else SLOW_RETRY_SECONDS
    return pool.now >= failure.tried_at + pause


def urgent(pool: Pool) -> list[WantedNode]:
    if not pool.acting or pool.deficit <= 0 or not pool.we_can_buy or not may_retry(pool):
        return []
    failing = group_is_failing(pool) is not None
    doomed = [d for d in unanswered(pool) if _our_turn(pool, d, failing)][: pool.deficit]
    wanted = [(departure.instance_id, pool.members[departure.instance_id].zone) for departure in doomed]
    # While the group still counts a doomed member, it is not short of that one.
    short = max(0, pool.deficit - len(pool.members.keys() - pool.staying - pool.answered))
    may_fill = (pool.settings.on_demand_fallback or pool.settings.compensate) and (
        failing or pool.state.failure
    )
    gone = [d.instance_id for d in _out_of_service(pool) if may_fill or _our_turn(pool, d, failing)]
    if pool.settled:
        wanted += ([(id, pool.instances[id].zone) for id in gone] + [("", "")] * short * bool(may_fill))[
            :short
        ]
    chosen = zip(wanted, on_demand.markets_to_try(pool, len(wanted), pool.size, failing), strict=True)
    return [
        WantedNode(markets, old, zone, pinned=old in pool.cache.pinned) for (old, zone), markets in chosen
    ]


def _out_of_service(pool: Pool) -> list[Departure]:
    """Capacity Rebalance stops counting a member at its notice. Those with zonal volumes come first."""
    if pool.strategy is not Strategy.REBALANCE or not pool.settings.compensate:
        return []
    found = (
        departure
        for id, departure in pool.departures.items()
        if departure.cause is Cause.SPOT and id not in pool.members and id not in pool.answered
        if id in pool.instances and pool.now < (departure.deadline or 0)
    )
    return sorted(found, key=lambda d: (d.instance_id not in pool.cache.pinned, -d.noticed_at, d.instance_id))


def _our_turn(pool: Pool, departure: Departure, failing: bool) -> bool:
    group_goes_first = pool.strategy is Strategy.REBALANCE and departure.cause is Cause.SPOT
    return not group_goes_first or failing or pool.now >= departure.noticed_at + REBALANCE_PATIENCE
