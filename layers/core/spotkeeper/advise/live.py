"""Reads from AWS: side by side, cached on disk, and with progress on a terminal."""

import hashlib
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, TypeVar, cast

import msgspec
import polars as pl
from platformdirs import user_cache_path
from rich.progress import Progress

from spotkeeper.advise import readers
from spotkeeper.advise.advice import Group
from spotkeeper.advise.history import DAY
from spotkeeper.advise.specs import Spec, described
from spotkeeper.aws.market import OnPage, SpotMarket
from spotkeeper.capacity.policy.placement import usable_options, usable_zones
from spotkeeper.capacity.providers.groups import read_group
from spotkeeper.errors import SpotkeeperError
from spotkeeper.settings import read_settings

T = TypeVar("T")
READERS = 8
PRICES_FRESH = 600
# AWS limits how many different placement requests an account may make in a day.
SCORE_FRESH = 3600
# One request's pages can only be read in turn, so the types are split over several requests.
TYPES_A_REQUEST = 20


class Live:
    def __init__(self, market: SpotMarket, progress: Progress, refresh: bool) -> None:
        self.market = market
        self._progress = progress
        self._refresh = refresh
        self._folder = user_cache_path("spotkeeper") / "advise"
        self._pool = ThreadPoolExecutor(READERS)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        with suppress(OSError):
            for path in self._folder.iterdir():
                if time.time() - path.stat().st_mtime > DAY:
                    path.unlink()

    def group(self, name: str, architecture: str | None) -> Group:
        """As its tags narrow it."""
        group = read_group(name)
        if group is None:
            raise SpotkeeperError(f"there is no Auto Scaling group {name!r} in {self.market.region}")
        settings, _ = read_settings(name, group.tags)
        running = sorted({member.instance_type for member in group.members.values()} - {""})
        architecture = architecture or (Spec(running[0]).architecture if running else "x86_64")
        types = []
        for option in usable_options(settings, group.options):
            if option.requirements:
                types += self.market.types_meeting(option.requirements, architecture)
            elif option.instance_type:
                types.append(option.instance_type)
        # With no overrides the type is the launch template's, and the members show which.
        if not (types := types or running):
            raise SpotkeeperError(f"the group {name!r} lists no instance types and runs no instances")
        return Group(name, tuple(dict.fromkeys(types)), usable_zones(settings, group.zones), group.desired)

    def specs(self) -> dict[str, Spec]:
        records = self._cached("types", DAY, lambda: self.market.types(self._counter("instance types")))
        return {record["InstanceType"]: described(record) for record in records}

    def on_demand(self) -> Future[dict[str, float]]:
        def read() -> dict[str, float]:
            products = self.market.price_list(self._counter("on-demand prices"))
            return readers.listed_prices(products, self.market.region)

        return self._pool.submit(self._cached, "on-demand", DAY, read)

    def prices(self, types: Iterable[str], days: float) -> pl.DataFrame:
        names, start, count = sorted(types), time.time() - days * DAY, self._counter("spot prices")

        def read(some: Sequence[str]) -> list[dict[str, Any]]:
            key = f"prices {days} {some}"
            return self._cached(key, PRICES_FRESH, lambda: self.market.prices(some, start, count))

        requests = [names[at : at + TYPES_A_REQUEST] for at in range(0, len(names), TYPES_A_REQUEST)]
        records = [record for found in self._pool.map(read, requests) for record in found]
        if not records:
            raise SpotkeeperError(
                f"{self.market.region} has no spot price for any type that the filters admit"
            )
        return readers.live_prices(records)

    def placement_score(self, types: Sequence[str], nodes: int) -> int | None:
        names = sorted(types)
        return self._cached(
            f"score {nodes} {names}", SCORE_FRESH, lambda: self.market.placement_score(names, nodes)
        )

    def _counter(self, what: str) -> OnPage:
        task = self._progress.add_task(what, total=None)
        return lambda count: self._progress.advance(task, count)

    def _cached(self, key: str, seconds: float, read: Callable[[], T]) -> T:
        """A cache that is damaged or cannot be written costs only time."""
        path = self._folder / hashlib.sha256(f"{self.market.viewpoint} {key}".encode()).hexdigest()
        with suppress(OSError, msgspec.DecodeError):
            if not self._refresh and time.time() - path.stat().st_mtime < seconds:
                return cast(T, msgspec.json.decode(path.read_bytes()))
        value = read()
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with NamedTemporaryFile(dir=self._folder, delete=False) as draft:
                draft.write(msgspec.json.encode(value))
            Path(draft.name).replace(path)
        return value
