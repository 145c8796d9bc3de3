"""What EC2 charges for Linux, in US dollars an hour: on spot by type and zone, and on demand by type."""

from __future__ import annotations

import json
import re
import threading
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from cachetools import TTLCache, cached

from spotkeeper.values import DAY, Json, Prices

if TYPE_CHECKING:  # a saved Price List is parsed without loading botocore
    from spotkeeper.aws.session import Aws
    from spotkeeper.clock import NewExecutor

READERS = 4
# By how a region's name starts. A few regions serve the Price List, each for its whole partition.
PRICE_LIST_REGIONS = {
    "us-gov-": None,
    "cn-": "cn-northwest-1",
    "eusc-": "eusc-de-east-1",
    "eu-": "eu-central-1",
    "ap-": "ap-south-1",
    "": "us-east-1",
}
# It also holds each type with licences, on dedicated hosts, as reservations and as capacity blocks.
LINUX = {"operatingSystem": "Linux", "tenancy": "Shared", "preInstalledSw": "NA", "capacitystatus": "Used"}
ON_DEMAND = {"marketoption": "OnDemand", "licenseModel": "No License required"}


def spot_history(aws: Aws, types: list[str], since: datetime, tries: int = 0) -> Iterator[Json]:
    """The price that held at `since`, and every change after it."""
    request: Json = {"InstanceTypes": types, "ProductDescriptions": ["Linux/UNIX"], "StartTime": since}
    return aws.pages("ec2", "describe_spot_price_history", "SpotPriceHistory", tries=tries, **request)


def spot_prices(aws: Aws, instance_types: list[str]) -> dict[tuple[str, str], float]:
    """The present price, by type and zone."""
    records = spot_history(aws, instance_types, datetime.now(UTC), tries=1)
    return {
        (record["InstanceType"], record["AvailabilityZone"]): float(record["SpotPrice"])
        for record in sorted(records, key=lambda record: record["Timestamp"])
    }


def read_prices(aws: Aws, instance_types: list[str], executor: NewExecutor) -> Prices:
    if not instance_types:
        return Prices()
    spot = spot_prices(aws, instance_types)
    with executor(READERS) as threads:
        listed = zip(instance_types, threads.map(partial(on_demand_price, aws), instance_types), strict=True)
        return Prices(spot=spot, on_demand={name: price for name, price in listed if price})


def vcpu_prices(aws: Aws, instance_types: list[str]) -> dict[tuple[str, str], float]:
    """The present spot price of a vCPU, by type and zone."""
    filters = [{"Name": "instance-type", "Values": instance_types}]
    specs = aws.pages("ec2", "describe_instance_types", "InstanceTypes", tries=1, Filters=filters)
    vcpus = {spec["InstanceType"]: spec["VCpuInfo"]["DefaultVCpus"] for spec in specs}
    prices = spot_prices(aws, instance_types)
    return {(name, zone): price / vcpus[name] for (name, zone), price in prices.items() if name in vcpus}


@cached(TTLCache(1024, DAY, timer=time.time), lock=threading.Lock())
def on_demand_price(aws: Aws, instance_type: str) -> float | None:
    """None where the Price List has no such price."""
    return on_demand_prices(aws, instanceType=instance_type).get(instance_type)


def price_list_region(region: str) -> str | None:
    return next(home for start, home in PRICE_LIST_REGIONS.items() if region.startswith(start))


def on_demand_prices(aws: Aws, **attributes: str) -> dict[str, float]:
    if not (home := price_list_region(aws.region)):
        return {}
    wanted = LINUX | {"regionCode": aws.region} | attributes
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in wanted.items()]
    request: Json = {"ServiceCode": "AmazonEC2", "Filters": filters}
    found = aws.pages("pricing", "get_products", "PriceList", region=home, **request)
    return parse_on_demand_prices(found, aws.region)


def parse_products(price_list: Iterable[str | Json]) -> Iterator[Json]:
    """The Price List gives each product as a string of JSON, which people often decode before saving."""
    products = (json.loads(entry) if isinstance(entry, str) else entry for entry in price_list)
    return (product for product in products if "instanceType" in product["product"]["attributes"])


def parse_on_demand_prices(price_list: Iterable[str | Json], region: str | None) -> dict[str, float]:
    wanted = LINUX | ON_DEMAND | ({"regionCode": region} if region else {})
    return {
        attributes["instanceType"].strip().lower(): usd
        for product in parse_products(price_list)
        if _matches(attributes := product["product"]["attributes"], wanted)
        for term in product["terms"].get("OnDemand", {}).values()
        for rate in term["priceDimensions"].values()
        if (usd := float(rate["pricePerUnit"].get("USD", 0))) > 0
    }


def _matches(attributes: Json, wanted: dict[str, str]) -> bool:
    """Whatever the case and the punctuation."""
    pairs = ((attributes.get(key, value), value) for key, value in wanted.items())
    return all(re.sub(r"\W", "", a).lower() == re.sub(r"\W", "", b).lower() for a, b in pairs)
