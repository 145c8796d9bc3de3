"""EC2: what a launch names. Templates, instance types, images, zones and subnets."""

from spotkeeper.values import Json
from spotkeeper_sandbox.cloud import catalog
from spotkeeper_sandbox.cloud.calls import AwsError, Call
from spotkeeper_sandbox.cloud.listing import filtered, page, specified_tags
from spotkeeper_sandbox.cloud.network import DEFAULT_VPC, Subnet
from spotkeeper_sandbox.cloud.world import World

IMAGE = "ami-0123456789abcdef0"


def create_launch_template(world: World, call: Call) -> Json:
    name, data = call.params["LaunchTemplateName"], call.params.get("LaunchTemplateData", {})
    template = world.templates.create(name, data, specified_tags(call.params, "launch-template"))
    return {"LaunchTemplate": template.describe()}


def create_launch_template_version(world: World, call: Call) -> Json:
    template, source = world.templates.find(call.params), call.params.get("SourceVersion")
    data = (template.version(source).data if source else {}) | call.params.get("LaunchTemplateData", {})
    return {"LaunchTemplateVersion": template.describe_version(template.add(data))}


def modify_launch_template(world: World, call: Call) -> Json:
    template = world.templates.find(call.params)
    template.default = template.version(call.params.get("DefaultVersion", "$Default")).number
    return {"LaunchTemplate": template.describe()}


def delete_launch_template(world: World, call: Call) -> Json:
    return {"LaunchTemplate": world.templates.all.pop(world.templates.find(call.params).id).describe()}


def describe_launch_templates(world: World, call: Call) -> Json:
    keys = ("LaunchTemplateId", "LaunchTemplateName")
    named = [world.templates.find({key: each}) for key in keys for each in call.params.get(key + "s", [])]
    candidates = named or list(world.templates.all.values())
    found = filtered(candidates, call.params, {"launch-template-name": lambda t: t.name}, lambda t: t.tags)
    return {"LaunchTemplates": [each.describe() for each in found]}


def describe_launch_template_versions(world: World, call: Call) -> Json:
    template = world.templates.find(call.params)
    versions = [template.version(each) for each in call.params.get("Versions", [])] or template.versions[::-1]
    return {"LaunchTemplateVersions": [template.describe_version(each) for each in versions]}


def describe_instance_types(world: World, call: Call) -> Json:
    names = call.params.get("InstanceTypes", [])
    if len(names) > 100:
        raise AwsError("InvalidParameterValue", "At most 100 instance types can be named in one call.")
    if unknown := [name for name in names if name not in catalog.TYPES]:
        message = f"The following supplied instance types do not exist: [{', '.join(unknown)}]"
        raise AwsError("InvalidInstanceType", message)
    found = filtered(
        [catalog.TYPES[name] for name in names or catalog.TYPES],
        call.params,
        {
            "instance-type": lambda each: each.name,
            "current-generation": lambda _: "true",
            "supported-usage-class": lambda _: "spot",
            "processor-info.supported-architecture": lambda each: each.architecture,
            "vcpu-info.default-vcpus": lambda each: each.vcpus,
            "memory-info.size-in-mib": lambda each: each.memory_mib,
        },
    )
    shown, more = page(found, call.params, default=100)
    return {"InstanceTypes": [each.describe() for each in shown], **more}


def describe_instance_type_offerings(world: World, call: Call) -> Json:
    kind = call.params.get("LocationType", "region")
    places = {"availability-zone": list(world.network.zones), "region": [world.region]}
    pairs = [
        (name, place) for name in catalog.TYPES for place in places.get(kind, world.network.zones.values())
    ]
    found = filtered(pairs, call.params, {"instance-type": lambda p: p[0], "location": lambda p: p[1]})
    shown, more = page(found, call.params)
    offerings = [{"InstanceType": name, "Location": place, "LocationType": kind} for name, place in shown]
    return {"InstanceTypeOfferings": offerings, **more}


def get_instance_types_from_instance_requirements(world: World, call: Call) -> Json:
    wanted = call.params["InstanceRequirements"]
    found = [each for kind in call.params["ArchitectureTypes"] for each in catalog.meeting(wanted, kind)]
    return {"InstanceTypes": [{"InstanceType": each.name} for each in found]}


def describe_images(world: World, call: Call) -> Json:
    """Every image exists, and is for x86."""
    same = {"Name": "sandbox-node", "State": "available", "Architecture": "x86_64", "RootDeviceType": "ebs"}
    return {"Images": [{"ImageId": each, **same} for each in call.params.get("ImageIds", [IMAGE])]}


def describe_availability_zones(world: World, call: Call) -> Json:
    same = {"State": "available", "RegionName": world.region, "ZoneType": "availability-zone"}
    zones = [{"ZoneName": name, "ZoneId": zone_id, **same} for name, zone_id in world.network.zones.items()]
    return {"AvailabilityZones": zones}


def describe_subnets(world: World, call: Call) -> Json:
    found = filtered(
        [world.network.subnet(each) for each in call.params.get("SubnetIds") or world.network.subnets],
        call.params,
        {
            "subnet-id": lambda each: each.id,
            "vpc-id": lambda each: each.vpc,
            "availability-zone": lambda each: each.zone,
            "default-for-az": lambda each: str(each is world.network.defaults[each.zone]).lower(),
        },
        lambda each: each.tags,
    )
    return {"Subnets": [each.describe() for each in found]}


def create_subnet(world: World, call: Call) -> Json:
    vpc, home = call.params["VpcId"], world.network.default(call.params.get("AvailabilityZone"))
    if vpc not in world.network.vpcs:
        raise AwsError("InvalidVpcID.NotFound", f"The vpc ID '{vpc}' does not exist")
    cidr, tags = call.params.get("CidrBlock", ""), specified_tags(call.params, "subnet")
    subnet = Subnet(world.new_id("subnet"), home.zone, home.zone_id, vpc, cidr, tags)
    world.network.subnets[subnet.id] = subnet
    return {"Subnet": subnet.describe()}


def _vpc(world: World, vpc: str) -> Json:
    return {
        "VpcId": vpc,
        "CidrBlock": world.network.vpcs[vpc],
        "State": "available",
        "IsDefault": vpc == DEFAULT_VPC,
    }


def create_vpc(world: World, call: Call) -> Json:
    world.network.vpcs[vpc := world.new_id("vpc")] = call.params.get("CidrBlock", "")
    return {"Vpc": _vpc(world, vpc)}


def describe_vpcs(world: World, call: Call) -> Json:
    named = [each for each in world.network.vpcs if each in call.params.get("VpcIds", [each])]
    defaults = dict.fromkeys(("is-default", "isDefault"), lambda vpc: str(vpc == DEFAULT_VPC).lower())
    return {"Vpcs": [_vpc(world, each) for each in filtered(named, call.params, {"vpc-id": str, **defaults})]}
