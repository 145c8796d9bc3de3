"""Reads from one AWS account and region, side by side and cached on disk."""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar, cast

import polars as pl
from joblib import Memory
from platformdirs import user_cache_path

from spotkeeper.advise import readers
from spotkeeper.advise.advice import RatedGroup
from spotkeeper.advise.specs import Spec, described
from spotkeeper.aws.prices import on_demand_prices, spot_history
from spotkeeper.aws.session import Aws
from spotkeeper.capacity.model.groups import usable_options, usable_zones
from spotkeeper.capacity.providers import groups
from spotkeeper.errors import SpotkeeperError
from spotkeeper.settings import read_settings
from spotkeeper.values import DAY, Json, batches

T = TypeVar("T")
READERS = 8
PRICES_FRESH = 600
# AWS limits how many different placement requests an account may make in a day.
SCORE_FRESH = 3600
# One request's pages can only be read in turn, so the types are split over several requests.
TYPES_A_REQUEST = 20


class Live:
    def __init__(self, region: str | None, profile: str | None, refresh: bool) -> None:
        self.aws = Aws.log_in(region, profile, or_else=", or --prices FILE to work offline")
        # The name us-east-1a stands for a different zone in each account.
        account = self.aws.call("sts", "get_caller_identity")["Account"]
        self._viewpoint = f"{account} {self.aws.region} {self.aws.client('ec2').meta.endpoint_url}"
        self._refresh = refresh
        self._pool = ThreadPoolExecutor(READERS)
        try:
            self._cache = Memory(user_cache_path("spotkeeper") / "advise", verbose=0)
            # joblib sets up a function's folder on first use, which is not safe on several threads.
            self._cache.cache(_read).check_call_in_cache(None, None, None)
        except OSError:  # a cache that cannot be written costs only time
            self._cache = Memory(None)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._cache.reduce_size(age_limit=timedelta(days=1))

    def specs(self) -> dict[str, Spec]:
        return {record["InstanceType"]: described(record) for record in self._cached(DAY, _spot_types)}

    def on_demand(self) -> Future[dict[str, float]]:
        return self._pool.submit(self._cached, DAY, on_demand_prices)

    def prices(self, types: Iterable[str], days: float) -> pl.DataFrame:
        requests = batches(sorted(types), TYPES_A_REQUEST)
        found = list(self._pool.map(lambda some: self._cached(PRICES_FRESH, _history, some, days), requests))
        if not any(found):
            raise SpotkeeperError(f"{self.aws.region} has no spot price for any type that the filters admit")
        return readers.live_prices(found)

    def placement_score(self, types: Sequence[str], nodes: int) -> int | None:
        return self._cached(SCORE_FRESH, _placement_score, sorted(types), nodes)

    def group(self, name: str, architecture: str | None) -> RatedGroup:
        """As its tags narrow it."""
        group = groups.find_group(self.aws, name)
        if group is None:
            raise SpotkeeperError(f"there is no Auto Scaling group {name!r} in {self.aws.region}")
        settings, _ = read_settings(name, group.tags)
        running = sorted({member.instance_type for member in group.members.values() if member.instance_type})
        architecture = architecture or (Spec(running[0]).architecture if running else "x86_64")
        types = []
        for option in usable_options(settings, group.options):
            if option.requirements:
                types += _types_meeting(self.aws, option.requirements, architecture)
            elif option.instance_type:
                types.append(option.instance_type)
        # With no overrides the type is the launch template's, and the members show which.
        if not (distinct := tuple(dict.fromkeys(types or running))):
            raise SpotkeeperError(f"the group {name!r} lists no instance types and runs no instances")
        return RatedGroup(name, distinct, usable_zones(settings, group.zones), group.desired)

    def _cached(self, seconds: float, reader: Callable[..., T], *arguments: object) -> T:
        def is_fresh(entry: Json) -> bool:
            return not self._refresh and bool(time.time() - entry.get("time", 0) < seconds)

        read = self._cache.cache(_read, ignore=["aws"], cache_validation_callback=is_fresh)
        return cast(T, read(self.aws, self._viewpoint, reader, *arguments))


def _read(aws: Aws, viewpoint: str, reader: Callable[..., Any], *arguments: object) -> Any:
    """`viewpoint` stands for `aws` in the cache's key."""
    return reader(aws, *arguments)


def _spot_types(aws: Aws) -> list[Json]:
    found = aws.pages("ec2", "describe_instance_types", "InstanceTypes", PaginationConfig={"PageSize": 100})
    return [each for each in found if "spot" in each.get("SupportedUsageClasses", ["spot"])]


def _types_meeting(aws: Aws, requirements: Json, architecture: str) -> list[str]:
    request: Json = {"ArchitectureTypes": [architecture], "VirtualizationTypes": ["hvm"]}
    operation = "get_instance_types_from_instance_requirements"
    found = aws.pages("ec2", operation, "InstanceTypes", InstanceRequirements=requirements, **request)
    return sorted(each["InstanceType"] for each in found)


def _history(aws: Aws, types: list[str], days: float) -> list[Json]:
    records = spot_history(aws, types, datetime.now(UTC) - timedelta(days))
    return [record | {"Timestamp": record["Timestamp"].isoformat()} for record in records]


def _placement_score(aws: Aws, types: list[str], nodes: int) -> int | None:
    """From 1 to 10: how likely a request for that many nodes is to be filled in the region."""
    request: Json = {"InstanceTypes": types, "TargetCapacity": nodes, "RegionNames": [aws.region]}
    scores = aws.call("ec2", "get_spot_placement_scores", **request)["SpotPlacementScores"]
    return next((int(each["Score"]) for each in scores if each["Region"] == aws.region), None)
