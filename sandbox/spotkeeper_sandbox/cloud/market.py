"""What can be bought, at which price, and which pool an allocation strategy picks."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from zlib import crc32

from spotkeeper.values import Json, Market
from spotkeeper_sandbox.cloud import catalog
from spotkeeper_sandbox.cloud.catalog import InstanceType
from spotkeeper_sandbox.cloud.network import Subnet
from spotkeeper_sandbox.cloud.templates import Version

MESSAGES = {
    "InsufficientInstanceCapacity": "We currently do not have sufficient {type} capacity in the Availability "
    "Zone you requested ({zone}).",
    "UnfulfillableCapacity": "Unable to fulfill capacity due to your request configuration. Please adjust "
    "your request and try again.",
    "SpotMaxPriceTooLow": "Your Spot request price is lower than the minimum required Spot request "
    "fulfillment price of {price}.",
    "MaxSpotInstanceCountExceeded": "Max spot instance count exceeded",
    "VcpuLimitExceeded": "You have requested more vCPU capacity than your current vCPU limit allows.",
    "InsufficientFreeAddressesInSubnet": "There are not enough free addresses in subnet '{subnet}' to "
    "satisfy the requested number of instances.",
    "Unsupported": "Your requested instance type ({type}) is not supported in your requested Availability "
    "Zone ({zone}).",
    "UnauthorizedOperation": "You are not authorized to perform this operation.",
}
NO_SPOT = "There is no Spot capacity available that matches your request."


@dataclass(frozen=True)
class Offer:
    """One way to launch: a type in a subnet, from a template."""

    type: InstanceType
    subnet: Subnet
    version: Version
    weight: float = 1
    priority: float = math.inf
    max_price: float = math.inf
    override: Json = field(default_factory=dict)


@dataclass
class Switch:
    market: Market
    zone: str | None
    instance_type: str | None
    code: str
    left: float  # launches that succeed before the code is given


def weight_of(kind: InstanceType, override: Json, unit: str | None) -> float:
    by_unit = {"vcpu": kind.vcpus, "memory-mib": kind.memory_mib}
    return by_unit.get(unit or "units") or float(override.get("WeightedCapacity", 1))


def types_of(override: Json, version: Version) -> list[InstanceType]:
    """The types that an override of a fleet or a group stands for."""
    source = override if {"InstanceType", "InstanceRequirements"} & override.keys() else version.data
    if "InstanceRequirements" in source:
        return catalog.meeting(source["InstanceRequirements"])
    return [catalog.named(source.get("InstanceType", "m5.large"))]


def _luck(*words: str) -> float:
    return crc32("/".join(words).encode()) / 2**32


class Marketplace:
    def __init__(self) -> None:
        self.prices: dict[tuple[str, str], float] = {}
        self.has_spot_role = True
        self._switches: list[Switch] = []

    def switch(self, switch: Switch) -> None:
        self._switches.insert(0, switch)

    def spot_price(self, kind: InstanceType, zone: str) -> float:
        usual = round(kind.price * (0.3 + 0.2 * _luck("price", kind.name, zone)), 4)
        return self.prices.get((kind.name, zone), usual)

    def depth(self, kind: InstanceType, zone: str) -> float:
        """How much spot a pool has to spare, from 0 to 1."""
        switch = self._switch(Market.SPOT, kind, zone)
        return 0 if switch and switch.left <= 0 else 0.3 + 0.7 * _luck("depth", kind.name, zone)

    def _switch(self, market: Market, kind: InstanceType, zone: str) -> Switch | None:
        for each in self._switches:
            if (
                each.market is market
                and each.zone in (None, zone)
                and each.instance_type in (None, kind.name)
            ):
                return each
        return None

    def take(self, market: Market, offer: Offer) -> str | None:
        """Take one instance from the pool, or give the code of the refusal."""
        if market is Market.SPOT and not self.has_spot_role:
            return "AuthFailure.ServiceLinkedRoleCreationNotPermitted"
        if market is Market.SPOT and offer.max_price < self.spot_price(offer.type, offer.subnet.zone):
            return "SpotMaxPriceTooLow"
        if switch := self._switch(market, offer.type, offer.subnet.zone):
            if switch.left <= 0:
                return switch.code
            switch.left -= 1
        return None

    def explain(self, code: str, market: Market, offer: Offer) -> str:
        if market is Market.SPOT and code == "InsufficientInstanceCapacity":
            return NO_SPOT
        zone, price = offer.subnet.zone, self.spot_price(offer.type, offer.subnet.zone)
        text = MESSAGES.get(code, "The launch failed.")
        return text.format(type=offer.type.name, zone=zone, subnet=offer.subnet.id, price=price)

    def ranked(self, offers: Iterable[Offer], market: Market, strategy: str) -> list[Offer]:
        def price(offer: Offer) -> float:
            spot = self.spot_price(offer.type, offer.subnet.zone)
            return (spot if market is Market.SPOT else offer.type.price) / offer.weight

        def shallow(offer: Offer) -> float:
            return -self.depth(offer.type, offer.subnet.zone)

        orders: dict[str, Callable[[Offer], tuple[float, ...]]] = {
            "prioritized": lambda offer: (offer.priority,),
            "capacity-optimized": lambda offer: (shallow(offer),),
            "capacity-optimized-prioritized": lambda offer: (offer.priority, shallow(offer)),
            "price-capacity-optimized": lambda offer: (shallow(offer) > -0.6, price(offer)),
        }
        return sorted(offers, key=orders.get(strategy, lambda offer: (price(offer),)))
