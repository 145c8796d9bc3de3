"""Zones, VPCs and subnets. The account starts with one VPC, and a subnet in each zone."""

from dataclasses import dataclass, field

from spotkeeper.values import Json
from spotkeeper_sandbox.cloud.calls import AwsError
from spotkeeper_sandbox.cloud.listing import tag_list

DEFAULT_VPC = "vpc-0123456789abcdef0"


@dataclass(frozen=True)
class Subnet:
    id: str
    zone: str
    zone_id: str
    vpc: str
    cidr: str
    tags: dict[str, str] = field(default_factory=dict)

    def describe(self) -> Json:
        place = {"AvailabilityZone": self.zone, "AvailabilityZoneId": self.zone_id, "VpcId": self.vpc}
        rest = {"CidrBlock": self.cidr, "State": "available", "AvailableIpAddressCount": 4091}
        return {"SubnetId": self.id, **place, **rest, "Tags": tag_list(self.tags)}


class Network:
    def __init__(self, region: str) -> None:
        area, side, number = region.split("-")[0], *region.split("-")[-2:]
        self.zones = {region + letter: f"{area}{side[0]}{number}-az{n}" for n, letter in enumerate("abc", 1)}
        self.vpcs = {DEFAULT_VPC: "10.0.0.0/16"}
        self.defaults = {
            zone: Subnet(f"subnet-0{zone[-1] * 16}", zone, zone_id, DEFAULT_VPC, f"10.0.{n * 16}.0/20")
            for n, (zone, zone_id) in enumerate(self.zones.items())
        }
        self.subnets = {subnet.id: subnet for subnet in self.defaults.values()}

    def subnet(self, subnet_id: str) -> Subnet:
        if subnet_id not in self.subnets:
            raise AwsError("InvalidSubnetID.NotFound", f"The subnet ID '{subnet_id}' does not exist")
        return self.subnets[subnet_id]

    def default(self, zone: str | None = None) -> Subnet:
        if zone and zone not in self.zones:
            raise AwsError("InvalidParameterValue", f"Invalid availability zone: [{zone}]")
        return self.defaults[zone or min(self.zones)]
