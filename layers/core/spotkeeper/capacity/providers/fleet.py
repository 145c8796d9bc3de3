"""Launching by instant fleet, from a group's own launch templates, subnets and tags."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

from spotkeeper.aws.session import AwsError, call, pages
from spotkeeper.capacity.model.groups import (
    Group,
    LaunchConfig,
    Launched,
    LaunchError,
    LaunchOption,
    Template,
)
from spotkeeper.capacity.model.state import LaunchRequest
from spotkeeper.capacity.providers.groups import read_hooks
from spotkeeper.values import Json, Market

FLEET_SECONDS = 15  # it answers only once it has launched; and this ends within the pool's lease


def read_launchpad(group: Group) -> LaunchConfig:
    templates = list(dict.fromkeys(option.template for option in group.options))
    with ThreadPoolExecutor() as threads:
        hooks, subnets = threads.submit(read_hooks, group.name), threads.submit(_subnets, group)
        data = dict(zip(templates, threads.map(template_data, templates), strict=True))
    markets = (each.get("InstanceMarketOptions", {}).get("MarketType") for each in data.values())
    return LaunchConfig(
        subnets=subnets.result(),
        options=tuple(_completed(option, data[option.template]) for option in group.options),
        spot_in_template="spot" in markets,
        hooks=hooks.result(),
    )


def template_data(template: Template) -> Json:
    request: Json = {"LaunchTemplateId": template.id, "Versions": [template.version]}
    try:
        versions = call("ec2", "describe_launch_template_versions", **request)["LaunchTemplateVersions"]
    except AwsError as error:
        if "NotFound" in error.code:
            return {}  # the fleet will say so, as the reason that the compensation failed
        raise
    return dict(versions[0]["LaunchTemplateData"]) if versions else {}


def _completed(option: LaunchOption, template: Json) -> LaunchOption:
    if option.instance_type or option.requirements:
        return option
    return replace(
        option,
        instance_type=template.get("InstanceType", ""),
        requirements=template.get("InstanceRequirements"),
    )


def _subnets(group: Group) -> dict[str, str]:
    """One for each zone, since a fleet takes no more."""
    if not group.subnets:
        return dict.fromkeys(group.zones, "")
    filters = [{"Name": "subnet-id", "Values": list(group.subnets)}]
    found = {raw["SubnetId"]: raw for raw in pages("ec2", "describe_subnets", "Subnets", Filters=filters)}
    by_zone: dict[str, list[Json]] = {}
    for raw in (found[id] for id in group.subnets if id in found):
        by_zone.setdefault(raw["AvailabilityZone"], []).append(raw)
    return {
        zone: max(subnets, key=lambda raw: raw["AvailableIpAddressCount"])["SubnetId"]
        for zone, subnets in by_zone.items()
    }


def fleet_request(
    choices: list[tuple[LaunchOption, str, str]],
    market: Market,
    count: int,
    *,
    tags: dict[str, str],
    cheapest: bool,
    max_price: float | None,
    avoided_types: list[str],
) -> Json:
    """`choices` are an option, a zone and its subnet, in the order of preference."""
    by_attributes = any(option.requirements for option, _, _ in choices)
    overrides: dict[Template, list[Json]] = {}
    for rank, (option, zone, subnet) in enumerate(choices):
        override: Json = {"SubnetId": subnet} if subnet else {"AvailabilityZone": zone}
        if option.requirements:
            override["InstanceRequirements"] = _requirements(option.requirements, avoided_types)
        elif option.instance_type:
            override["InstanceType"] = option.instance_type
        override |= {"ImageId": option.image} if option.image else {}
        override |= {"Placement": {"GroupName": option.placement_group}} if option.placement_group else {}
        if market is Market.ON_DEMAND and not by_attributes:
            override["Priority"] = float(rank)
        if market is Market.SPOT and max_price:
            override["MaxPrice"] = f"{max_price:f}"
        overrides.setdefault(option.template, []).append(override)
    if market is Market.SPOT:
        strategy = {"SpotOptions": "lowest-price" if cheapest else "price-capacity-optimized"}
    else:
        strategy = {"OnDemandOptions": "lowest-price" if cheapest or by_attributes else "prioritized"}
    return {
        "Type": "instant",
        "TargetCapacitySpecification": {
            "TotalTargetCapacity": count,
            "DefaultTargetCapacityType": market.value,
        },
        "LaunchTemplateConfigs": [
            {
                "LaunchTemplateSpecification": {"LaunchTemplateId": template.id, "Version": template.version},
                "Overrides": listed,
            }
            for template, listed in overrides.items()
        ],
        "TagSpecifications": [
            {
                "ResourceType": "instance",
                "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
            }
        ],
        **{options: {"AllocationStrategy": name} for options, name in strategy.items()},
    }


def _requirements(requirements: Json, avoided_types: list[str]) -> Json:
    if not avoided_types or requirements.get("AllowedInstanceTypes"):  # EC2 takes one list or the other
        return requirements
    excluded = [*requirements.get("ExcludedInstanceTypes", []), *avoided_types]
    return requirements | {"ExcludedInstanceTypes": excluded[:400]}


def launch(purchase: LaunchRequest) -> tuple[list[Launched], list[LaunchError]]:
    """Raises where the purchase should be sent again: AWS was busy, or its answer is unknown."""
    try:
        request = purchase.request | {"ClientToken": purchase.token}
        reply = call("ec2", "create_fleet", tries=1, read_seconds=FLEET_SECONDS, **request)
    except AwsError as error:
        if error.transient:
            raise
        return [], [LaunchError(code=error.code, message=str(error))]

    def place(entry: Json) -> dict[str, str]:
        override = entry.get("LaunchTemplateAndOverrides", {}).get("Overrides", {})
        zone = purchase.zones.get(override.get("SubnetId")) or override.get("AvailabilityZone", "")
        return {"instance_type": entry.get("InstanceType") or override.get("InstanceType", ""), "zone": zone}

    launched = [Launched(id=id, **place(e)) for e in reply.get("Instances", []) for id in e["InstanceIds"]]
    errors = [
        LaunchError(code=e["ErrorCode"], message=e.get("ErrorMessage", ""), **place(e))
        for e in reply.get("Errors", [])
    ]
    return launched, errors


def read_vcpu_prices(instance_types: list[str]) -> dict[tuple[str, str], float]:
    """The present spot price of a vCPU, by type and zone."""
    filters = [{"Name": "instance-type", "Values": instance_types}]
    specs = pages("ec2", "describe_instance_types", "InstanceTypes", tries=1, Filters=filters)
    vcpus = {spec["InstanceType"]: spec["VCpuInfo"]["DefaultVCpus"] for spec in specs}
    prices = read_spot_prices(instance_types)
    return {
        offering: price / vcpus[offering[0]] for offering, price in prices.items() if offering[0] in vcpus
    }


def read_spot_prices(instance_types: list[str]) -> dict[tuple[str, str], float]:
    request = {"InstanceTypes": instance_types, "ProductDescriptions": ["Linux/UNIX"]}
    records = pages(
        "ec2",
        "describe_spot_price_history",
        "SpotPriceHistory",
        tries=1,
        StartTime=datetime.now(UTC),
        **request,
    )
    return {
        (record["InstanceType"], record["AvailabilityZone"]): float(record["SpotPrice"])
        for record in sorted(records, key=lambda record: record["Timestamp"])
    }
