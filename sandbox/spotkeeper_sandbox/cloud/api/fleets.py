"""EC2: instant fleets."""

import math
from collections.abc import Callable

from spotkeeper.values import Json, Market
from spotkeeper_sandbox.cloud.calls import AwsError, Call
from spotkeeper_sandbox.cloud.listing import specified_tags
from spotkeeper_sandbox.cloud.market import Offer, types_of, weight_of
from spotkeeper_sandbox.cloud.values import Instance
from spotkeeper_sandbox.cloud.world import World

MAX_CONFIGS = 50
STRATEGIES = {
    Market.ON_DEMAND: ("lowest-price", "prioritized"),
    Market.SPOT: (
        "lowest-price",
        "diversified",
        "capacity-optimized",
        "capacity-optimized-prioritized",
        "price-capacity-optimized",
    ),
}


def once(world: World, call: Call, act: Callable[[], Json]) -> Json:
    """A repeated client token gets the first reply again, even one that bought nothing."""
    token = call.params.get("ClientToken")
    if not token:
        return act()
    if len(token) > 64 or not token.isascii():
        raise AwsError("InvalidParameterValue", "The client token must be at most 64 ASCII characters.")
    if (call.operation, token) not in world.tokens:
        world.tokens[call.operation, token] = (call.params, act())
    params, reply = world.tokens[call.operation, token]
    if params != call.params:
        message = "Arguments on this idempotent request are inconsistent with those of a previous request."
        raise AwsError("IdempotentParameterMismatch", message)
    return reply


def _misconfigured(message: str) -> AwsError:
    return AwsError("InvalidFleetConfig", message)


def offers(world: World, params: Json) -> list[Offer]:
    configs, found = params["LaunchTemplateConfigs"], []
    unit = params["TargetCapacitySpecification"].get("TargetCapacityUnitType")
    if len(configs) > MAX_CONFIGS:
        raise _misconfigured(f"A fleet takes at most {MAX_CONFIGS} launch template configurations.")
    for config in configs:
        spec = config.get("LaunchTemplateSpecification", {})
        if "Version" not in spec:
            raise AwsError("MissingParameter", "The request must contain the launch template's version.")
        version = world.templates.resolve(spec)
        for override in config.get("Overrides") or [{}]:
            if {"InstanceType", "InstanceRequirements"} <= override.keys():
                raise _misconfigured("An override takes either InstanceType or InstanceRequirements.")
            if unit and "InstanceType" in override:
                raise _misconfigured(
                    "TargetCapacityUnitType can only be specified with InstanceRequirements."
                )
            subnet = world.network.default(override.get("AvailabilityZone"))
            subnet = world.network.subnet(override.get("SubnetId", subnet.id))
            priority, cap = override.get("Priority", math.inf), float(override.get("MaxPrice", math.inf))
            found += [
                Offer(kind, subnet, version, weight_of(kind, override, unit), priority, cap, override)
                for kind in types_of(override, version)
            ]
    pools = [(each.type.name, each.subnet.zone) for each in found if "InstanceType" in each.override]
    subnets = {each.subnet.id: each.subnet.zone for each in found}
    if len(set(pools)) < len(pools) or len(set(subnets.values())) < len(subnets):
        raise _misconfigured("The fleet configuration contains duplicate instance pools.")
    return found


def _targets(params: Json) -> dict[Market, int]:
    spec = params["TargetCapacitySpecification"]
    targets = {
        Market.ON_DEMAND: spec.get("OnDemandTargetCapacity", 0),
        Market.SPOT: spec.get("SpotTargetCapacity", 0),
    }
    rest = spec["TotalTargetCapacity"] - sum(targets.values())
    if (
        rest < 0
        or spec["TotalTargetCapacity"] < 1
        or (rest and spec.get("DefaultTargetCapacityType") not in targets)
    ):
        raise AwsError("InvalidTargetCapacitySpecification", "The target capacities do not add up.")
    if rest:
        targets[Market(spec["DefaultTargetCapacityType"])] += rest
    return {market: units for market, units in targets.items() if units}


def _strategy(params: Json, market: Market) -> str:
    options = params.get("SpotOptions" if market is Market.SPOT else "OnDemandOptions", {})
    strategy: str = options.get("AllocationStrategy", "lowest-price")
    if strategy not in STRATEGIES[market]:
        raise AwsError("InvalidParameterValue", f"Invalid value '{strategy}' for AllocationStrategy.")
    return strategy


def _origin(offer: Offer, market: Market) -> Json:
    overrides = {key: value for key, value in offer.override.items() if key != "InstanceRequirements"}
    source = {"LaunchTemplateId": offer.version.template_id, "Version": str(offer.version.number)}
    chosen = {
        "LaunchTemplateSpecification": source,
        "Overrides": overrides | {"InstanceType": offer.type.name},
    }
    return {"LaunchTemplateAndOverrides": chosen, "Lifecycle": market.value}


def _buy(world: World, call: Call, offer: Offer, market: Market, tags: dict[str, str]) -> Instance:
    if not call.allowed:
        raise AwsError("UnauthorizedOperation", call.denial)
    if market is Market.ON_DEMAND and offer.version.market is Market.SPOT:
        raise AwsError("InvalidParameterCombination", "The launch template asks for Spot Instances.")
    return world.machines.launch(offer, market, tags, call.principal, call.params.get("ClientToken", ""))


def _fill(world: World, call: Call) -> Json:
    params = call.params
    if params.get("Type") != "instant":
        raise AwsError("Unsupported", "The sandbox has only fleets of type instant.")
    choices, targets = offers(world, params), _targets(params)
    strategies = {market: _strategy(params, market) for market in targets}
    fleet = world.new_id("fleet")
    tags = specified_tags(params, "instance") | {"aws:ec2:fleet-id": fleet}
    bought: dict[tuple[int, Market], Json] = {}
    errors = []
    for market, units in targets.items():
        ranked, left = world.market.ranked(choices, market, strategies[market]), float(units)
        while left > 0 and ranked:
            offer = ranked.pop(0)
            try:
                instance = _buy(world, call, offer, market, tags)
            except AwsError as error:
                errors.append(
                    _origin(offer, market) | {"ErrorCode": error.code, "ErrorMessage": error.message}
                )
                continue
            entry = _origin(offer, market) | {"InstanceType": offer.type.name, "InstanceIds": []}
            bought.setdefault((id(offer), market), entry)["InstanceIds"].append(instance.id)
            left -= offer.weight
            ranked.insert(len(ranked) if strategies[market] == "diversified" else 0, offer)
    if not choices:
        errors.append({"ErrorCode": "InvalidFleetConfiguration", "ErrorMessage": "No instance type matches."})
    return {"FleetId": fleet, "Errors": errors, "Instances": list(bought.values())}


def create_fleet(world: World, call: Call) -> Json:
    return once(world, call, lambda: _fill(world, call))
