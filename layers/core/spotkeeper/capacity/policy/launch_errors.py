"""What each of a fleet's errors means for the next try, and for a person."""

from collections.abc import Sequence
from dataclasses import replace

from spotkeeper.capacity.model.groups import LaunchError
from spotkeeper.capacity.model.state import Failure, PoolState
from spotkeeper.capacity.policy import backoff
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
_UNSUPPORTED = backoff.Curve(first=24 * 3600, longest=24 * 3600)


def after_errors(state: PoolState, market: Market, errors: Sequence[LaunchError], now: float) -> PoolState:

    for error in errors:
        if error.code in _DENIED:
            state = replace(state, denied=Failure(since=now, tried_at=now, reason=explain(market, [error])))
        elif error.instance_type and is_shortage(error):
            curve = _UNSUPPORTED if error.code == "Unsupported" else backoff.SOLD_OUT
            key = backoff.offering(market, error.instance_type, error.zone)
            state = backoff.extend(state, key, curve, now)
    return state


def is_shortage(error: LaunchError) -> bool:
    return error.code in _ADVICE.keys() - _DENIED or error.code.startswith("Insufficient")


def closes_market(errors: Sequence[LaunchError]) -> bool:
    return bool(errors) and all(error.code in _MARKET_CLOSED for error in errors)


def explain(market: Market, errors: Sequence[LaunchError]) -> str:
    """Each distinct cause once, with what a person can do about it."""
    causes = {error.code: _ADVICE.get(error.code, error.message[:300]) for error in errors}
    listed = ", ".join(f"{code} ({advice})" for code, advice in causes.items())
    return f"{market}: {listed or 'the fleet launched nothing and gave no reason'}"
