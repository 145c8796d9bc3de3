"""The on-demand price of one instance type."""

import json

from spotkeeper.aws.market import LINUX_ON_DEMAND, PRICE_LIST_REGIONS
from spotkeeper.aws.session import client, translated


def read_on_demand_price(instance_type: str) -> float | None:
    """For Linux, in US dollars an hour. None where the Price List has no such price."""
    region = client("ec2").meta.region_name
    wanted = LINUX_ON_DEMAND | {"regionCode": region, "instanceType": instance_type}
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in wanted.items()]
    with translated("pricing", "get_products"):
        reader = client("pricing", region=PRICE_LIST_REGIONS.get(region[:2], "us-east-1"))
        products = reader.get_products(ServiceCode="AmazonEC2", Filters=filters)["PriceList"]
    rates = (
        float(rate["pricePerUnit"].get("USD", 0))
        for product in map(json.loads, products)
        for term in product["terms"].get("OnDemand", {}).values()
        for rate in term["priceDimensions"].values()
    )
    return min(filter(None, rates), default=None)  # a capacity block is listed beside it, at 0
