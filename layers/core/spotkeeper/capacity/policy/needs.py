"""What a pool must buy now, and what it must leave to its group."""

from spotkeeper.capacity.model.departures import Cause, Departure
from spotkeeper.capacity.model.groups import LaunchFailure
from spotkeeper.capacity.model.pool import Pool, Strategy
from spotkeeper.capacity.policy.moves import need_of
from spotkeeper.capacity.policy.placement import Need
from spotkeeper.values import Market

RETRY_SECONDS = 3  # between tries while a purchase has only just begun to fail
SLOW_RETRY_SECONDS = 30
EAGER_SECONDS = 300
FAILING_SECONDS = 1800  # a failed launch older than this says nothing of the next
REBALANCE_PATIENCE = 30  # Capacity Rebalance launches at the notice; this long without, and it will not


def unanswered(pool: Pool) -> list[Departure]:
    """Doomed members that call for a replacement and have none, the first to die first."""
    if not pool.settings.compensate or not pool.acting:
        return []
    answered = _answered(pool)
    found = [
        departure
        for id, departure in pool.departures.items()
        if departure.forced
        and id in pool.members
        and id not in answered
        and _ours_to_replace(pool, departure)
    ]
    return sorted(found, key=lambda departure: (departure.deadline, departure.instance_id))


def _ours_to_replace(pool: Pool, departure: Departure) -> bool:
    if departure.cause is not Cause.DIED:
        return departure.cause is not Cause.HOOK and not departure.hook_waiting
    # Someone may mean to start a stopped instance again, so its fate is the group's to decide.
    instance = pool.instances.get(departure.instance_id)
    return (
        bool(instance and instance.ending) and not {"HealthCheck", "ReplaceUnhealthy"} & pool.group.suspended
    )


def group_is_failing(pool: Pool) -> LaunchFailure | None:
    """A failed launch of the group's own that no change of ours has answered since."""
    failure = pool.launch_failure
    answered_at = pool.ledger.whole_at if pool.we_can_buy else pool.ledger.wrote_at
    return failure if failure and failure.at >= max(int(answered_at), pool.now - FAILING_SECONDS) else None


def may_retry(pool: Pool) -> bool:
    failure = pool.ledger.failure
    if failure is None or any(d.instance_id not in failure.instance_ids for d in unanswered(pool)):
        return True
    pause = RETRY_SECONDS if pool.now < failure.since + EAGER_SECONDS else SLOW_RETRY_SECONDS
    return pool.now >= failure.tried_at + pause


def needs(pool: Pool) -> list[Need]:
    if not pool.acting or not pool.we_can_buy:
        return []
    return (_urgent(pool) if may_retry(pool) else []) + _for_moves(pool)


def _urgent(pool: Pool) -> list[Need]:
    failing = group_is_failing(pool) is not None
    doomed = [d for d in unanswered(pool) if _our_turn(pool, d, failing)][: max(0, pool.deficit)]
    wanted = [(departure.instance_id, pool.members[departure.instance_id].zone) for departure in doomed]
    may_fill = pool.settings.on_demand_fallback or pool.settings.compensate
    if may_fill and pool.settled and (failing or pool.ledger.failure):
        # While the group still counts a doomed member, it is not short of that one.
        wanted += [("", "")] * (pool.deficit - len(pool.members.keys() - pool.staying - _answered(pool)))

    on_demand = pool.on_demand + sum(market is Market.ON_DEMAND for _, market in pool.coming)
    markets = pool.ratio.markets_to_buy(pool.size, on_demand, len(wanted))
    return [
        Need(_in_turn(pool, market, failing), old, zone, pinned=old in pool.roster.pinned)
        for (old, zone), market in zip(wanted, markets, strict=True)
    ]


def _answered(pool: Pool) -> set[str]:
    return {old for old, _ in pool.coming} | set(pool.ledger.replaced)


def _our_turn(pool: Pool, departure: Departure, failing: bool) -> bool:
    group_goes_first = pool.buyer[0] is Strategy.GROUP_UNASKED and departure.cause is Cause.SPOT
    return not group_goes_first or failing or pool.now >= departure.noticed_at + REBALANCE_PATIENCE


def _in_turn(pool: Pool, market: Market, spot_just_failed: bool) -> tuple[Market, ...]:
    if market is Market.SPOT and not pool.settings.on_demand_fallback:
        return (Market.SPOT,)
    if pool.ratio.on_demand_target(pool.size) == pool.size:
        return (Market.ON_DEMAND,)  # a pool that declares no spot is never given any
    first = Market.ON_DEMAND if spot_just_failed else market
    return (first, first.other)


def _for_moves(pool: Pool) -> list[Need]:
    answered = _answered(pool)
    return [
        need_of(pool, old, move, move.market)
        for old, move in pool.ledger.moves.items()
        if move.market and pool.moving(old) and old not in answered
    ]


def left_to_group(pool: Pool) -> list[str]:
    """Doomed members to detach without decrement, so that the group launches for them."""
    if pool.buyer[0] is not Strategy.GROUP_ON_DETACH:
        return []
    another_routes = any(member.lifecycle == "InService" for member in pool.staying.values())
    return [
        departure.instance_id
        for departure in unanswered(pool)
        if pool.members[departure.instance_id].lifecycle == "InService"
        and pool.detachable(departure.instance_id)
        and not (pool.group.capacity_rebalance and departure.cause is Cause.SPOT)
        and (another_routes or may_deregister(pool, departure))
    ]


def may_deregister(pool: Pool, departure: Departure) -> bool:
    """Leaving the group takes a node out of the group's load balancers, which would cut off its pods."""
    overdue = departure.deadline is not None and pool.now >= departure.deadline - 10
    return not pool.group.load_balanced or overdue or bool(departure.unrouted_at or departure.drained_at)


def stuck(pool: Pool) -> str:
    """Why a pool that we cannot buy for will stay short, or ""."""
    buyer, why = pool.buyer
    if pool.we_can_buy or not pool.acting or pool.deficit <= 0:
        return ""
    if buyer is Strategy.NOBODY:
        return f"nothing can join the group because {why}; resume it" if unanswered(pool) else ""
    if failure := group_is_failing(pool):
        return f"the group's own launch failed ({failure.message}), and spotkeeper cannot buy for it: {why}"
    return ""
