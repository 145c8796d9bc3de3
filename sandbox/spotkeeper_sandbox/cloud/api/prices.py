"""Spot prices, placement scores and the Price List. All figures are made up."""

import json

from spotkeeper.values import Json
from spotkeeper_sandbox.cloud import catalog
from spotkeeper_sandbox.cloud.agenda import moment
from spotkeeper_sandbox.cloud.calls import Call
from spotkeeper_sandbox.cloud.listing import filtered, page
from spotkeeper_sandbox.cloud.world import World

LINUX = "Linux/UNIX"


def describe_spot_price_history(world: World, call: Call) -> Json:
    params = call.params
    zones = [zone for zone in world.network.zones if zone == params.get("AvailabilityZone", zone)]
    names = params.get("InstanceTypes") or catalog.TYPES
    pools = [(catalog.TYPES[name], zone) for name in names if name in catalog.TYPES for zone in zones]
    found = filtered(
        pools if LINUX in params.get("ProductDescriptions", [LINUX]) else [],
        params,
        {
            "instance-type": lambda pool: pool[0].name,
            "availability-zone": lambda pool: pool[1],
            "product-description": lambda _: LINUX,
        },
    )
    shown, more = page(found, params)
    history = [
        {
            "InstanceType": kind.name,
            "AvailabilityZone": zone,
            "AvailabilityZoneId": world.network.zones[zone],
            "ProductDescription": LINUX,
            "SpotPrice": f"{world.market.spot_price(kind, zone):.6f}",
            "Timestamp": moment(world.now // 3600 * 3600),
        }
        for kind, zone in shown
    ]
    return {"SpotPriceHistory": history, "NextToken": "", **more}  # EC2's last token is empty, not absent


def get_spot_placement_scores(world: World, call: Call) -> Json:
    wanted = call.params.get("InstanceRequirementsWithMetadata", {}).get("InstanceRequirements", {})
    kinds = [catalog.named(name) for name in call.params.get("InstanceTypes", [])] or catalog.meeting(wanted)

    def score(zones: list[str]) -> int:
        best = max((world.market.depth(kind, zone) for kind in kinds for zone in zones), default=0)
        return max(1, round(best * (9 if len(kinds) >= 3 else 3)))

    if not call.params.get("SingleAvailabilityZone"):
        return {"SpotPlacementScores": [{"Region": world.region, "Score": score(list(world.network.zones))}]}
    zones = world.network.zones.items()
    scores = [
        {"Region": world.region, "AvailabilityZoneId": id_, "Score": score([zone])} for zone, id_ in zones
    ]
    return {"SpotPlacementScores": scores}


def _product(world: World, kind: catalog.InstanceType) -> Json:
    sku = kind.name.upper().replace(".", "")
    attributes = {
        "servicecode": "AmazonEC2",
        "instanceType": kind.name,
        "regionCode": world.region,
        "vcpu": str(kind.vcpus),
        "memory": f"{kind.memory_mib // 1024} GiB",
        "operatingSystem": "Linux",
        "tenancy": "Shared",
        "preInstalledSw": "NA",
        "capacitystatus": "Used",
        "marketoption": "OnDemand",
        "licenseModel": "No License required",
        "operation": "RunInstances",
    }
    rate = {"unit": "Hrs", "pricePerUnit": {"USD": f"{kind.price:.10f}"}}
    return {
        "serviceCode": "AmazonEC2",
        "product": {"productFamily": "Compute Instance", "sku": sku, "attributes": attributes},
        "terms": {"OnDemand": {f"{sku}.TERM": {"sku": sku, "priceDimensions": {f"{sku}.TERM.RATE": rate}}}},
    }


def _matches(product: Json, wanted: Json) -> bool:
    fields = {"productFamily": product["productFamily"], **product["attributes"]}
    value = {key.lower(): value for key, value in fields.items()}.get(wanted["Field"].lower(), "")
    values = wanted["Value"].lower().split(",") if wanted["Type"] == "ANY_OF" else [wanted["Value"].lower()]
    return value.lower() in values


def get_products(world: World, call: Call) -> Json:
    products = [_product(world, kind) for kind in catalog.TYPES.values()]
    found = [
        p for p in products if all(_matches(p["product"], each) for each in call.params.get("Filters", []))
    ]
    shown, more = page(found, call.params, default=100)
    return {"FormatVersion": "aws_v1", "PriceList": [json.dumps(each) for each in shown], **more}
