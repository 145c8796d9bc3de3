"""How a pool stands, for people."""

from enum import StrEnum

from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy import (
    backoff,
    blocked,
    next_moves,
    protection,
    spreading,
    twin_share,
)
from spotkeeper.capacity.policy.sizing import declared_size, headroom_size
from spotkeeper.settings import Placement
from spotkeeper.values import Value


class Reason(StrEnum):
    INVALID_SETTING = "InvalidSetting"
    ON_FALLBACK_GROUP = "OnFallbackGroup"
    COMPENSATION_FAILED = "CompensationFailed"
    INTERRUPTED = "Interrupted"
    AT_TARGET = "AtTarget"
    DRY_RUN = "DryRun"
    RATIO_LEFT_TO_GROUP = "RatioLeftToGroup"
    MOVING = "Moving"
    WAITING = "Waiting"
    NOT_MANAGED = "NotManaged"


class Status(Value):
    target: int
    actual: int
    on_demand_target: int
    on_demand: int
    reason: Reason
    message: str
    notes: tuple[str, ...] = ()

    @property
    def ready(self) -> bool:
        return self.reason is Reason.AT_TARGET

    @property
    def explanation(self) -> str:
        return "; ".join((self.message, *self.notes))


def status_of(pool: Pool) -> Status:
    target = declared_size(pool) + pool.carried
    actual = pool.whole_size - pool.gap
    claim, failure = pool.state.fallback_nodes, pool.state.failure
    on_demand_target = twin_share.twin_target(pool) if pool.twinned else pool.ratio.on_demand_target(target)
    if pool.we_can_buy:
        on_demand_target = max(on_demand_target, spreading.least_on_demand(pool))
    on_demand = pool.on_demand + (claim.granted if claim and claim.twin else 0)
    obstacle = None if pool.twinned else pool.obstacle
    sized = actual >= target if pool.group.weighted else actual == target
    mixed = on_demand == on_demand_target or pool.group.weighted
    borrowing = f"nodes of {claim.group} are yet to return to spot" if claim and not claim.twin else ""
    states = (
        (pool.problems, Reason.INVALID_SETTING, "; ".join(pool.problems)),
        (pool.settings.dry_run, Reason.DRY_RUN, "unprotected: it is only observed, and nothing is changed"),
        (failure and failure.covered, Reason.ON_FALLBACK_GROUP, failure.reason if failure else ""),
        (failure, Reason.COMPENSATION_FAILED, failure.reason if failure else ""),
        (pool.has_notice, Reason.INTERRUPTED, "a node is being replaced"),
        (borrowing, Reason.ON_FALLBACK_GROUP, borrowing),
        (sized and mixed, Reason.AT_TARGET, "the pool has its declared size and mix"),
        (sized and obstacle, Reason.RATIO_LEFT_TO_GROUP, f"spotkeeper cannot choose markets: {obstacle}"),
        (pool.state.moves, Reason.MOVING, "nodes are being moved"),
        (True, Reason.WAITING, _why_waiting(pool)),
    )
    reason, message = next((reason, message) for applies, reason, message in states if applies)
    return Status(
        target=target,
        actual=actual,
        on_demand_target=on_demand_target,
        on_demand=on_demand,
        reason=reason,
        message=message,
        notes=_notes(pool),
    )


def _why_waiting(pool: Pool) -> str:
    holding_off = pool.backs_off(backoff.SPOT, backoff.SPOT_OUT)
    reasons = [next_moves.hindrance(pool), "spot failed recently" * holding_off, pool.state.held_back]
    reasons += _twin_limits(pool)
    reasons.append("moves are blocked" * bool(blocked.standing(pool)))
    return "; ".join(filter(None, reasons)) or "a move is due"


def _twin_limits(pool: Pool) -> list[str]:
    if not pool.twinned:
        return []
    claim, group, excess = pool.state.fallback_nodes, pool.group, twin_share.twin_excess(pool)
    most = claim.most if claim else 0
    limits = {
        "its twin cannot be used; `spotkeeper doctor` says why": not most,
        "its twin is at its maximum": excess < 0 < most <= pool.carried,
        "its twin is at its minimum": excess > 0 and pool.carried <= (claim.least if claim else 0),
        "the node group is at its minimum": excess < 0 and pool.size <= group.min_size,
        "the node group is at its maximum": excess > 0 and pool.size >= group.max_size,
    }
    return [limit for limit, applies in limits.items() if applies]


def _notes(pool: Pool) -> tuple[str, ...]:
    placement, size = pool.settings.placement, pool.settings.size
    uneven = placement in (Placement.PRIORITY, Placement.CHEAPEST) and pool.rebalances
    ours = protection.holds_zones(pool)
    notes = {
        f"placement {placement} needs the group's AZRebalance suspended; until then zones stay even": uneven,
        "spotkeeper protects the members from scale-in until the zones are even": ours,
        f"size {size} is outside the group's limits": size is not None
        and size != pool.group.within_limits(size),
        "a weighted group is grown to its size, but not shrunk": size is not None and pool.group.weighted,
    }
    return tuple(note for note, applies in (notes | _headroom_notes(pool)).items() if applies)


def _headroom_notes(pool: Pool) -> dict[str, bool]:
    room, size = pool.headroom, pool.settings.size
    if pool.gives_up_headroom:
        return {"it gives its headroom back, since spotkeeper is being removed": True}
    if room is None:
        return {"the group's maximum leaves no space for headroom": bool(pool.settings.headroom and size)}
    lacking = size + headroom_size(pool) - room.most if size else 0
    single = "it has one type and zone, so headroom"
    stands_in = (pool.we_can_buy or pool.twinned) and pool.settings.on_demand_fallback
    by_attributes = pool.we_can_buy and any(option.requirements for option in pool.options)
    alone = room.offerings == 1 and pool.uses_spot
    exposed = None if alone or lacking > 0 or pool.size < declared_size(pool) else spreading.uncovered(pool)
    return {
        f"its headroom does not cover the loss of {' in '.join(exposed or ())}": bool(exposed),
        f"its headroom needs a maximum of {pool.group.max_size + lacking}": lacking > 0,
        "headroom spreads it over zones only; name its instance-types to spread it over those": by_attributes,
        f"{single} keeps {'it' if room.auto else 'that room'} on-demand": alone and stands_in,
        f"{single} would be reclaimed with the rest": alone and not stands_in,
    }
