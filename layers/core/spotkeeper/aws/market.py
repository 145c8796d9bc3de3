"""What EC2 sells and at what price. For the command line only: these reads are slow and rationed."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from botocore.config import Config

from spotkeeper.aws.session import AwsError, call, client, forget, session, translated
from spotkeeper.values import Json

TRIES, READ_SECONDS = 4, 30
# The Price List is served from a few regions only, and covers its whole partition from each.
PRICE_LIST_REGIONS = {"cn": "cn-northwest-1", "eu": "eu-central-1", "ap": "ap-south-1"}
LINUX_ON_DEMAND = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
}
OnPage = Callable[[int], object]


class SpotMarket:
    """One region, as one account sees it. Its reads may run on several threads."""

    def __init__(self, region: str | None, profile: str | None) -> None:
        forget()
        for name, value in (("profile", profile), ("region", region)):
            if value:
                session().set_config_variable(name, value)
        with translated("sts", "get_caller_identity"):
            self.region: str = session().get_config_variable("region")
            if not self.region:
                raise AwsError("no region is configured: give --region, or --prices FILE to work offline")
            if session().get_credentials() is None:
                raise AwsError("found no AWS credentials: give --profile, or --prices FILE to work offline")
            self._ec2 = client("ec2", TRIES, READ_SECONDS)
            nearest = PRICE_LIST_REGIONS.get(self.region[:2], "us-east-1")
            patient = Config(connect_timeout=5, read_timeout=READ_SECONDS, retries={"mode": "standard"})
            self._pricing = session().create_client("pricing", nearest, config=patient)
        # Whose view this is: the name us-east-1a stands for a different zone in each account.
        account = call("sts", "get_caller_identity")["Account"]
        self.viewpoint = f"{account} {self.region} {self._ec2.meta.endpoint_url}"

    def types(self, on_page: OnPage) -> list[Json]:
        found = _all(self._ec2, "describe_instance_types", "InstanceTypes", on_page, 100)
        return [each for each in found if "spot" in each.get("SupportedUsageClasses", ["spot"])]

    def types_meeting(self, requirements: Json, architecture: str) -> list[str]:
        """The types that a group which selects by attributes may launch."""
        found = _all(
            self._ec2,
            "get_instance_types_from_instance_requirements",
            "InstanceTypes",
            lambda _: None,
            1000,
            ArchitectureTypes=[architecture],
            VirtualizationTypes=["hvm"],
            InstanceRequirements=requirements,
        )
        return sorted(each["InstanceType"] for each in found)

    def prices(self, types: Sequence[str], start: float, on_page: OnPage) -> list[Json]:
        """Every change since `start`, and the price that held then."""
        records = _all(
            self._ec2,
            "describe_spot_price_history",
            "SpotPriceHistory",
            on_page,
            1000,
            InstanceTypes=list(types),
            ProductDescriptions=["Linux/UNIX"],
            StartTime=datetime.fromtimestamp(start, UTC),
        )
        return [record | {"Timestamp": record["Timestamp"].isoformat()} for record in records]

    def price_list(self, on_page: OnPage) -> list[str]:
        request = price_query(regionCode=self.region)
        return _all(self._pricing, "get_products", "PriceList", on_page, 100, **request)

    def placement_score(self, types: Sequence[str], nodes: int) -> int | None:
        """From 1 to 10: how likely a request for that many nodes is to be filled in the region."""
        with translated("ec2", "get_spot_placement_scores"):
            scores = self._ec2.get_spot_placement_scores(
                InstanceTypes=list(types), TargetCapacity=nodes, RegionNames=[self.region]
            )["SpotPlacementScores"]
        return next((int(each["Score"]) for each in scores if each["Region"] == self.region), None)


def price_query(**attributes: str) -> dict[str, object]:
    wanted = (LINUX_ON_DEMAND | attributes).items()
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in wanted]
    return {"ServiceCode": "AmazonEC2", "Filters": filters}


def _all(reader: Any, operation: str, key: str, on_page: OnPage, size: int, **request: object) -> list[Any]:
    found = []
    with translated(reader.meta.service_model.service_name, operation):
        for page in reader.get_paginator(operation).paginate(**request, PaginationConfig={"PageSize": size}):
            found += page.get(key, [])
            on_page(len(page.get(key, [])))
    return found
