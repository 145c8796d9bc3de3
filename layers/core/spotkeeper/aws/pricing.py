"""The on-demand price of one instance type."""

import json

from spotkeeper.aws.market import PRICE_LIST_REGIONS, price_query
from spotkeeper.aws.session import client, translated


def read_on_demand_price(instance_type: str) -> float | None:
    """For Linux, in US dollars an hour. None where the Price List has no such price."""
    region = client("ec2").meta.region_name
    with translated("pricing", "get_products"):
        reader = client("pricing", region=PRICE_LIST_REGIONS.get(region[:2], "us-east-1"))
        products = reader.get_products(**price_query(regionCode=region, instanceType=instance_type))[
            "PriceList"
        ]
    rates = (
        float(rate["pricePerUnit"].get("USD", 0))
        for product in map(json.loads, products)
        for term in product["terms"].get("OnDemand", {}).values()
        for rate in term["priceDimensions"].values()
    )
    return min(filter(None, rates), default=None)  # a capacity block is listed beside it, at 0
