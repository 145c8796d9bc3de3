"""Turning needs into fleet requests, and each answer into what we remember and try next."""

from collections.abc import Sequence
from dataclasses import replace

from spotkeeper.capacity.model.groups import Launched, LaunchError
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.state import Failure, LaunchRequest, PoolState, Replacement
from spotkeeper.capacity.policy import backoff
from spotkeeper.capacity.policy.placement import Candidate, Ground, Need, candidates
from spotkeeper.values import Market

_WIDEN = "allow more instance types or zones"
_RAISE_QUOTA = "raise the account's {} quota in Service Quotas"
_ADVICE = {
    "InsufficientInstanceCapacity": f"AWS has none left; {_WIDEN}",
    "UnfulfillableCapacity": f"AWS has none left; {_WIDEN}",
    "SpotMaxPriceTooLow": "the spot price is above the cap; raise max-spot-price",
    "MaxSpotInstanceCountExceeded": _RAISE_QUOTA.format("spot vCPU"),
    "VcpuLimitExceeded": _RAISE_QUOTA.format("on-demand vCPU"),
    "InstanceLimitExceeded": _RAISE_QUOTA.format("on-demand instance"),
    "InsufficientFreeAddressesInSubnet": "the subnet has no free addresses; give the group a larger one",
    "Unsupported": "the type is not offered in that zone; take it out of the group",
    "AuthFailure.ServiceLinkedRoleCreationNotPermitted": (
        "run `aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`"
    ),
    "UnauthorizedOperation": "add the nodes' role to the stack's NodeRoleArns, and run `spotkeeper doctor`",
}
# These hold for the whole account, so no other type or zone of that market is worth a call.
_MARKET_CLOSED = {
    "MaxSpotInstanceCountExceeded",
    "VcpuLimitExceeded",
    "InstanceLimitExceeded",
    "AuthFailure.ServiceLinkedRoleCreationNotPermitted",
}
_DENIED = {"UnauthorizedOperation", "AuthFailure"}
_PASSING = {"RequestLimitExceeded", "InternalError", "ServiceUnavailable", "Unavailable"}
_UNSUPPORTED = backoff.Curve(first=24 * 3600, longest=24 * 3600)


def ladders(pool: Pool, ground: Ground, needs: Sequence[Need]) -> list[list[Candidate]]:
    """A ladder for each need. Each assumes that those before it get their first choice of zone."""
    counts = pool.zones_after_swaps()
    for spare in pool.waiting:
        counts[spare.zone] += 1
        if spare.replaces in pool.members:
            counts[pool.members[spare.replaces].zone] -= 1
    found = []
    for need in needs:
        if need.replaces in pool.members:
            counts[pool.members[need.replaces].zone] -= 1
        found.append(attempts := candidates(ground, need, +counts))
        if attempts:
            zones = {zone for _, zone in attempts[0].slots}
            counts[need.zone if need.zone in zones else min(zones)] += 1
    return found


def avoided_types(ground: Ground, market: Market, zones: set[str]) -> list[str]:
    """For a request by attributes, which names no type that could be left out."""
    barred = (key.split("/") for key in ground.strikes if backoff.barred(ground.strikes, key, ground.now))
    return sorted({key[1] for key in barred if key[0] == market and key[-1] in zones})


def after_answer(
    ledger: PoolState,
    purchase: LaunchRequest,
    launched: Sequence[Launched],
    errors: Sequence[LaunchError],
    now: float,
) -> PoolState:
    spares = {
        new.id: Replacement(**vars(new), market=purchase.market, replaces=old, bought_at=now)
        # Should a fleet ever give more than was asked, the rest is still ours to account for.
        for new, old in zip(launched, (*purchase.replaces, *[""] * len(launched)), strict=False)
    }
    strikes, denied = ledger.strikes, ledger.denied
    for error in errors:
        if error.code in _DENIED:
            denied = Failure(since=now, tried_at=now, reason=explain(purchase.market, [error]))
        elif error.instance_type and _is_shortage(error):
            curve = _UNSUPPORTED if error.code == "Unsupported" else backoff.SOLD_OUT
            key = backoff.offering(purchase.market, error.instance_type, error.zone)
            strikes = backoff.strike(strikes, key, curve, now)
    return replace(
        ledger,
        purchases=tuple(other for other in ledger.purchases if other.token != purchase.token),
        spares=spares | ledger.spares,
        strikes=strikes,
        denied=None if launched else denied,
    )


def _is_shortage(error: LaunchError) -> bool:
    return error.code in _ADVICE.keys() - _DENIED or error.code.startswith("Insufficient")


def is_passing(errors: Sequence[LaunchError]) -> bool:
    """A fleet reports its own throttling among its errors. The same request is then worth making again."""
    return any(error.code in _PASSING for error in errors)


def after_ladder(ledger: PoolState, errors: Sequence[LaunchError], reason: str, now: float) -> PoolState:
    """Where AWS had capacity and still refused every request of ours, the group may yet be able to launch."""
    if not errors or any(map(_is_shortage, errors)):
        return ledger
    return replace(ledger, denied=Failure(since=now, tried_at=now, reason=reason))


def closes_market(errors: Sequence[LaunchError]) -> bool:
    return bool(errors) and all(error.code in _MARKET_CLOSED for error in errors)


def explain(market: Market, errors: Sequence[LaunchError]) -> str:
    """Each distinct cause once, with what a person can do about it."""
    causes = {error.code: _ADVICE.get(error.code, error.message[:300]) for error in errors}
    listed = ", ".join(f"{code} ({advice})" for code, advice in causes.items())
    return f"{market}: {listed or 'the fleet launched nothing and gave no reason'}"


def after_fallback(pool: Pool) -> PoolState:
    """Hold off the return to spot if what we just bought leaves more on-demand than is declared."""
    coming = sum(market is Market.ON_DEMAND for _, market in pool.coming)
    if pool.on_demand + coming <= pool.ratio.on_demand_target(pool.size):
        return pool.ledger
    strikes = backoff.strike(pool.ledger.strikes, backoff.SPOT, backoff.RETURN_TO_SPOT, pool.now)
    return replace(pool.ledger, strikes=strikes)
