"""How a group buys one instance."""

import math
from collections import Counter

from spotkeeper.values import Json, Market
from spotkeeper_sandbox.cloud import members
from spotkeeper_sandbox.cloud.calls import AwsError, invalid
from spotkeeper_sandbox.cloud.groups import Group, Member
from spotkeeper_sandbox.cloud.market import Offer, types_of, weight_of
from spotkeeper_sandbox.cloud.network import Subnet
from spotkeeper_sandbox.cloud.templates import Version
from spotkeeper_sandbox.cloud.values import GROUP_TAG
from spotkeeper_sandbox.cloud.world import World


def subnets(world: World, config: Json) -> list[Subnet]:
    if config.get("VPCZoneIdentifier"):
        return [world.network.subnet(each.strip()) for each in config["VPCZoneIdentifier"].split(",")]
    return [world.network.default(zone) for zone in config.get("AvailabilityZones", [])]


def _version(world: World, spec: Json) -> Version:
    # A group keeps both the id and the name, of which EC2 takes one.
    return world.templates.resolve({"LaunchTemplateId": spec["LaunchTemplateId"], "Version": spec["Version"]})


def _sources(world: World, config: Json) -> list[tuple[Json, Version]]:
    if name := config.get("LaunchConfigurationName"):
        if name not in world.launch_configurations:
            raise invalid(f"Launch configuration name not found - Launch configuration {name} not found")
        data = world.launch_configurations[name]
        spot = {"InstanceMarketOptions": {"MarketType": "spot"}} if data.get("SpotPrice") else {}
        profile = {"IamInstanceProfile": {"Name": data.get("IamInstanceProfile", "")}}
        return [({}, Version({**data, **spot, **profile, "TagSpecifications": []}, name=name))]
    if "LaunchTemplate" in config:
        return [({}, _version(world, config["LaunchTemplate"]))]
    mixed = config["MixedInstancesPolicy"]["LaunchTemplate"]
    return [
        (each, _version(world, each.get("LaunchTemplateSpecification", mixed["LaunchTemplateSpecification"])))
        for each in mixed.get("Overrides") or [{}]
    ]


def offers(world: World, config: Json) -> list[Offer]:
    cap = config.get("MixedInstancesPolicy", {}).get("InstancesDistribution", {}).get("SpotMaxPrice")
    unit = config.get("DesiredCapacityType")
    return [
        Offer(kind, subnet, version, weight_of(kind, override, unit), priority, float(cap or math.inf))
        for priority, (override, version) in enumerate(_sources(world, config))
        for kind in types_of(override, version)
        for subnet in subnets(world, config)
    ]


def zone_loads(group: Group, counted: list[Member]) -> Counter[str]:
    loads = Counter(dict.fromkeys(group.config["AvailabilityZones"], 0))
    for member in counted:
        loads[member.zone] += member.weight
    return loads


def launch(
    world: World, group: Group, market: Market | None, zones: list[str], cause: str, warm: bool = False
) -> Member | None:
    """Launch in the first zone that has capacity. A group never tries the other market."""
    failure: tuple[str, Json] | None = None
    member = None
    try:
        choices = offers(world, group.config)
    except AwsError as error:
        choices, failure = [], (error.message, {})
    strategy = "SpotAllocationStrategy" if market is Market.SPOT else "OnDemandAllocationStrategy"
    ranked = world.market.ranked(choices, market or Market.ON_DEMAND, group.distribution.get(strategy, ""))
    for zone in zones:
        member, refusal = _launch_in(
            world, group, market, [each for each in ranked if each.subnet.zone == zone]
        )
        failure = failure or refusal
        if member:
            member.warm = warm
            member.activity = members.begin(world, group, f"Launching a new EC2 instance: {member.id}", cause)
            break
    if failure:
        message = f"{failure[0]} Launching EC2 instance failed."
        activity = members.begin(
            world, group, f"Launching a new EC2 instance.  Status Reason: {message}", cause
        )
        members.finish(world, activity, "Failed", message)
        members.announce(world, group, "Launch Unsuccessful", activity, "", failure[1])
    if not member:
        group.retry_at = world.now + max(world.timings.launch_retry, 0.1)
        world.due(group.retry_at)
    return member


def _launch_in(
    world: World, group: Group, market: Market | None, ranked: list[Offer]
) -> tuple[Member | None, tuple[str, Json] | None]:
    refusal = None
    for offer in ranked:
        bought = market or offer.version.market
        try:
            tags = group.propagated_tags | {GROUP_TAG: group.name}
            instance = world.machines.launch(offer, bought, tags, "autoscaling")
        except AwsError as error:
            kind = "Spot" if bought is Market.SPOT else "On-Demand"
            place = {"Availability Zone": offer.subnet.zone, "Subnet ID": offer.subnet.id}
            refusal = (f"Could not launch {kind} Instances. {error.code} - {error.message}", place)
            continue
        protected = group.config["NewInstancesProtectedFromScaleIn"]
        member = Member(
            instance.id, offer.type.name, instance.zone, int(offer.weight), protected, offer.version
        )
        group.members[member.id] = member
        return member, None
    return None, refusal
