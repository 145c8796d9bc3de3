"""How a pool stands, for people; and whether it needs our attention, for the functions."""

from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy import backoff, endings, fallback_group, moves, needs, overrides, swap
from spotkeeper.settings import Placement
from spotkeeper.values import Value


class Status(Value):
    target: int
    actual: int
    on_demand_target: int
    on_demand: int
    reason: str
    message: str
    notes: tuple[str, ...] = ()

    @property
    def ready(self) -> bool:
        return self.reason == "AtTarget"


def status_of(pool: Pool) -> Status:
    target = moves.declared_size(pool)
    actual = pool.size - pool.gap
    on_demand_target = pool.ratio.on_demand_target(target)
    failure = pool.ledger.failure
    sized = actual >= target if pool.group.weighted else actual == target
    mixed = pool.on_demand == on_demand_target or pool.group.weighted
    states = (
        (pool.problems, "InvalidSetting", "; ".join(pool.problems)),
        (failure and failure.covered, "OnFallbackGroup", failure.reason if failure else ""),
        (failure, "CompensationFailed", failure.reason if failure else ""),
        (pool.has_notice, "Interrupted", "a node is being replaced"),
        (sized and mixed, "AtTarget", "the pool has its declared size and mix"),
        (pool.settings.dry_run, "DryRun", "dry-run is on, so nothing is changed"),
        (sized and pool.buyer[1], "RatioLeftToGroup", f"spotkeeper cannot choose markets: {pool.buyer[1]}"),
        (pool.ledger.moves, "Moving", "nodes are being moved"),
        (True, "Waiting", _why_waiting(pool)),
    )
    reason, message = next((reason, message) for applies, reason, message in states if applies)
    return Status(
        target=target,
        actual=actual,
        on_demand_target=on_demand_target,
        on_demand=pool.on_demand,
        reason=reason,
        message=message,
        notes=_notes(pool),
    )


def _why_waiting(pool: Pool) -> str:
    holding_off = backoff.spot_held_off(pool.ledger.strikes, pool.now)
    reasons = [moves.hindrance(pool), "spot failed recently" * holding_off, pool.ledger.held_back]
    return "; ".join(filter(None, reasons)) or "a move is due"


def _notes(pool: Pool) -> tuple[str, ...]:
    placement, size = pool.settings.placement, pool.settings.size
    uneven = placement in (Placement.PRIORITY, Placement.CHEAPEST) and pool.ground.rebalances
    notes = (
        (
            uneven,
            f"placement {placement} needs the group's AZRebalance suspended; until then zones stay even",
        ),
        (
            "AZRebalance" in pool.ledger.paused,
            "spotkeeper has suspended AZRebalance until the zones are even",
        ),
        (size not in (None, moves.declared_size(pool)), f"size {size} is outside the group's limits"),
        (size is not None and pool.group.weighted, "a weighted group is grown to its size, but not shrunk"),
    )
    return tuple(note for applies, note in notes if applies)


def is_urgent(pool: Pool) -> bool:
    """Whether capacity or a hook hangs on the next few seconds, so that a function must stay."""
    ledger, loan = pool.ledger, pool.ledger.loan
    if not pool.managed:
        return False
    failure = ledger.failure
    lent = ledger.lending
    stood_in = lent and lent.growing_to is None and lent.nodes >= fallback_group.nodes_missing(pool)
    trying = not failure or (not stood_in and pool.now < failure.since + needs.EAGER_SECONDS)
    trying = trying and (pool.settings.compensate or pool.settings.on_demand_fallback)
    wanting = (pool.has_notice and pool.settings.compensate) or failure or needs.group_is_failing(pool)
    only_moves = loan and loan.owed > 0 and loan.owed == sum(map(pool.moving, overrides.repaying(pool)))
    return bool(
        ledger.purchases
        or any(not pool.moving(spare.replaces) for spare in pool.waiting)
        or (loan and (loan.in_doubt or loan.lowered or not only_moves))
        or (ledger.ceiling and not (pool.settled and pool.group.desired > ledger.ceiling.was))
        or "Terminate" in ledger.paused
        or swap.processes_to_resume(pool)
        or (pool.deficit > 0 and wanting and trying)
        or endings.held_by_hook(pool)
    )


def awaits_reconcile(pool: Pool) -> bool:
    """Whether a step is due that only reconcile takes, so that compensate must not keep the lease."""
    departures = pool.departures.values()
    ripe = (endings.outcome(pool, d) or (d.drained_at and not d.forced) for d in departures)
    return any(ripe) or bool(endings.outlived(pool) or pool.held_at_launch)


def is_in_progress(pool: Pool) -> bool:
    """Whether a step is likely to come due within the minute."""
    soon = pool.now + 60
    leaving = (
        d.deadline < soon and pool.now < d.deadline + endings.GIVE_UP_SECONDS
        for d in pool.departures.values()
        if d.deadline is not None
    )
    moving = (
        not backoff.barred(pool.ledger.strikes, moves.node_key(id), pool.now) for id in pool.ledger.moves
    )
    joining = (
        not s.ready and pool.now < s.bought_at + moves.JOIN_SECONDS for s in pool.ledger.spares.values()
    )
    unsettled = pool.managed and not pool.settled
    return is_urgent(pool) or unsettled or any((*leaving, *moving, *joining, *pool.held_at_launch))


def has_records(pool: Pool) -> bool:
    """Whether anything that we began is unfinished."""
    ledger = pool.ledger
    return bool(
        pool.departures
        or ledger.purchases
        or ledger.spares
        or ledger.moves
        or ledger.loan
        or ledger.ceiling
        or ledger.paused
        or ledger.lending
        or ledger.failure
    )


def needs_tending(pool: Pool) -> bool:
    """False for a pool at rest, which a scheduled run then passes without a write."""
    if has_records(pool):
        return True
    if not pool.acting:
        return False
    failing = pool.deficit > 0 and needs.group_is_failing(pool) is not None
    return failing or bool(pool.held_at_launch or endings.missed_notices(pool) or intentions(pool))


def intentions(pool: Pool) -> list[str]:
    """What would be started now, in words."""
    size = moves.declared_size(pool)
    if size != pool.size and (size > pool.size or pool.gap > 0) and not pool.problems:
        return [f"set desired capacity from {pool.size} toward {size}"]
    if moves.hindrance(pool):
        return []
    for id, move in moves.wanted_moves(pool):
        action = f"replace {id} with {move.market}" if move.market else f"drain and remove {id}"
        return [f"{action} ({move.cause})"]
    return []
