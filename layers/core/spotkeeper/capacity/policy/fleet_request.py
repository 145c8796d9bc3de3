"""An instant fleet's request, which a pool's state holds whole so that it can be sent again."""

from collections.abc import Sequence
from uuid import uuid4

from spotkeeper.capacity.model.groups import Template
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.state import LaunchRequest
from spotkeeper.capacity.policy.placement import Candidate
from spotkeeper.names import CLUSTER_TAG, MANAGED_TAG, POOL_TAG, PURCHASE_TAG
from spotkeeper.settings import Placement, own_tags
from spotkeeper.values import Json, Market


def request_for(pool: Pool, candidate: Candidate, olds: Sequence[str]) -> LaunchRequest:
    token, market, subnets = uuid4().hex, candidate.market, pool.launch_config.subnets

    choices = [(pool.options[index], zone) for index, zone in candidate.choices]
    cheapest = pool.settings.placement is Placement.CHEAPEST
    max_price = pool.settings.max_spot_price or pool.group.max_spot_price
    by_attributes = any(option.requirements for option, _ in choices)
    overrides: dict[Template, list[Json]] = {}
    for rank, (option, zone) in enumerate(choices):
        override: Json = {"SubnetId": subnets[zone]} if subnets.get(zone) else {"AvailabilityZone": zone}
        if option.requirements:
            override["InstanceRequirements"] = _requirements(pool, candidate, option.requirements)
        elif option.instance_type:
            override["InstanceType"] = option.instance_type
        override |= {"ImageId": option.image} if option.image else {}
        override |= {"Placement": {"GroupName": option.placement_group}} if option.placement_group else {}
        if market is Market.ON_DEMAND and not by_attributes:
            override["Priority"] = float(rank)
        if market is Market.SPOT and max_price:
            override["MaxPrice"] = f"{max_price:f}"
        overrides.setdefault(option.template, []).append(override)
    spot = {"SpotOptions": {"AllocationStrategy": "lowest-price" if cheapest else "price-capacity-optimized"}}
    strategy = {"AllocationStrategy": "lowest-price" if cheapest or by_attributes else "prioritized"}
    body = {
        "Type": "instant",
        "TargetCapacitySpecification": {
            "TotalTargetCapacity": len(olds),
            "DefaultTargetCapacityType": market.value,
        },
        "LaunchTemplateConfigs": [
            {
                "LaunchTemplateSpecification": {"LaunchTemplateId": template.id, "Version": template.version},
                "Overrides": listed,
            }
            for template, listed in overrides.items()
        ],
        "TagSpecifications": [{"ResourceType": "instance", "Tags": _tags(pool, token)}],
        **(spot if market is Market.SPOT else {"OnDemandOptions": strategy}),
    }
    zones, now = {subnet: zone for zone, subnet in subnets.items()}, pool.now
    return LaunchRequest(token=token, market=market, replaces=(*olds,), request=body, zones=zones, at=now)


def _tags(pool: Pool, token: str) -> list[Json]:
    theirs = pool.group.propagated_tags.items()
    tags = {key: value for key, value in theirs if not key.startswith("aws:") and not own_tags({key: value})}
    tags |= {MANAGED_TAG: "true", POOL_TAG: pool.name, CLUSTER_TAG: pool.cluster, PURCHASE_TAG: token}
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def _requirements(pool: Pool, candidate: Candidate, requirements: Json) -> Json:
    """A request by attributes names no type that could be left out, so those in a backoff are excluded."""
    zones = {zone for _, zone in candidate.choices}
    held = (key.split("/") for key in pool.state.backoffs if candidate.heeds_backoff and pool.backs_off(key))
    avoided = sorted({key[1] for key in held if key[0] == candidate.market and key[-1] in zones})
    if not avoided or requirements.get("AllowedInstanceTypes"):  # EC2 takes one list or the other
        return requirements
    excluded = [*requirements.get("ExcludedInstanceTypes", []), *avoided]
    return requirements | {"ExcludedInstanceTypes": excluded[:400]}
