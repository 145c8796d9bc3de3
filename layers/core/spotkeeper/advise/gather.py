"""Collects the inputs from files and from AWS, and works out the advice."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import polars as pl
from rich.console import Console

from spotkeeper.advise import archive, readers
from spotkeeper.advise.advice import AdviceRequest, RatedGroup, SpotAdvice, rate
from spotkeeper.advise.history import summarise
from spotkeeper.advise.mix import Mix, recommend
from spotkeeper.advise.ranking import rank
from spotkeeper.advise.sources import InputFile, load
from spotkeeper.advise.specs import Spec, guessed
from spotkeeper.errors import SpotkeeperError
from spotkeeper.values import DAY, printable, some

if TYPE_CHECKING:
    from spotkeeper.advise.live import Live

T = TypeVar("T")
ADVISOR_URL = "https://spot-bid-advisor.s3.amazonaws.com/spot-advisor-data.json"
NODES = 10
STALE_DAYS = 30


def advise(request: AdviceRequest) -> SpotAdvice:
    if request.prices and not request.group:
        return Inquiry(request, None).answer()
    # Imported here because boto3 takes longer to load than a small file takes to rank.
    from spotkeeper.advise.live import Live

    with (
        Console(stderr=True).status("reading from AWS"),
        closing(Live(request.region, request.profile, request.refresh)) as live,
    ):
        return Inquiry(replace(request, region=live.aws.region), live).answer()


class Inquiry:
    """A file always takes the place of the matching call to AWS."""

    def __init__(self, request: AdviceRequest, live: "Live | None") -> None:
        self.request = request
        self.live = live
        self.region = request.region
        self.notes: list[str] = []
        self.on_demand_file = load(request.on_demand) if request.on_demand else None
        self.interruptions_file = load(request.interruptions) if request.interruptions else None

    def answer(self) -> SpotAdvice:
        request, live, wanted = self.request, self.live, self.request.wanted
        group = live.group(request.group, wanted.architecture) if live and request.group else None
        price_list = live.on_demand() if live and not self.on_demand_file else None
        specs = self._specs()
        if live and not request.prices:
            records, until = live.prices(self._worth_pricing(specs, group), request.days), time.time()
        else:
            records, until = self._filed_prices()
        on_demand = self._for_region(self.on_demand_file, readers.on_demand)
        if price_list:
            try:
                on_demand = price_list.result()
            except SpotkeeperError as error:
                self.notes.append(f"Discounts are unknown: {error}")
        bands = self._for_region(self.interruptions_file, readers.interruptions)
        if not (request.interruptions or request.prices):
            self.notes.append(f"For interruption rates, add --interruptions {ADVISOR_URL}")

        names = records["instance_type"].unique().to_list()
        known = self._complete(specs, names)
        offerings = summarise(records, until, request.days, known, on_demand, bands)
        if group:
            wanted = wanted.like([known.get(name, Spec(name)) for name in group.types])
        ranked = rank(offering for offering in offerings if wanted.admits(offering.spec))
        if not ranked and not group:
            raise SpotkeeperError(
                f"none of the {len(names)} priced types passes the filters ({wanted}); see --help"
            )
        if unsized := {offering.spec.name for offering in ranked if offering.spec.vcpus is None}:
            self.notes.append(f"Ranked last, as their size is unknown: {some(sorted(unsized))}.")
        priced = {offering.spec.name for offering in offerings if offering.price}
        unpriced = sorted(name for name, spec in known.items() if name not in priced and wanted.admits(spec))
        if unpriced:
            self.notes.append(f"No spot price is known for {some(unpriced)}.")

        rating, mix = rate(group, offerings, wanted) if group else (None, recommend(ranked))
        nodes = request.nodes or (group and group.size) or NODES
        if rating:
            rating = replace(rating, mix=self._scored(rating.mix, nodes))
        mix = self._scored(mix, nodes)
        notes = list(dict.fromkeys(map(printable, self.notes)))
        return SpotAdvice(self.region, until, request.days, ranked, unpriced, mix, rating, notes)

    def _specs(self) -> dict[str, Spec]:
        if self.request.types:
            return readers.specs(load(self.request.types))
        if self.live:
            return self.live.specs()
        found: dict[str, Spec] = {}
        for source in (self.on_demand_file, self.interruptions_file):
            if source and readers.carries_specs(source):
                found = readers.specs(source) | found
        return found

    def _complete(self, specs: Mapping[str, Spec], names: list[str]) -> dict[str, Spec]:
        missing = [name for name in names if name not in specs]
        if self.request.types or self.live or not missing:
            return {**specs, **{name: Spec(name) for name in missing}}
        self.notes.append(
            f"Without --types, vCPUs are read from the name, and memory is unknown and not filtered, "
            f"for {some(sorted(missing))}."
        )
        return {**specs, **{name: guessed(name) for name in missing}}

    def _worth_pricing(self, specs: Mapping[str, Spec], group: RatedGroup | None) -> set[str]:
        own = [specs[name] for name in group.types if name in specs] if group else []
        alike = {name for name, spec in specs.items() if any(map(spec.can_replace, own))}
        return alike | {name for name, spec in specs.items() if self.request.wanted.admits(spec)}

    def _filed_prices(self) -> tuple[pl.DataFrame, float]:
        sift = partial(archive.thinned, region=self.region)
        records = pl.concat(readers.prices(load(path, sift=sift)) for path in self.request.prices)
        if others := records.height - records["linux"].sum():
            records = records.filter("linux")
            if records.is_empty():
                raise SpotkeeperError("the price files hold no Linux/UNIX price, and no other is ranked")
            self.notes.append(f"Left out {others} prices that are not for Linux/UNIX.")
        counts = dict(records["region"].drop_nulls().value_counts().sort("region").iter_rows())
        if counts:
            self.region = self._choose_region(counts)
            records = records.filter(pl.col("region") == self.region)
        if blank := records["price"].null_count():
            self.notes.append(f"Left out {blank} prices that are 0 or missing.")
        until: float = records.select(pl.col("time").max()).item()
        if time.time() - until > STALE_DAYS * DAY:
            day = datetime.fromtimestamp(until, UTC).date()
            self.notes.append(
                f"The prices end on {day}: check the price cap against today's before using it."
            )
        return records, until

    def _choose_region(self, counts: dict[str, int]) -> str:
        if self.region:
            if self.region not in counts:
                raise SpotkeeperError(f"no price is for {self.region}; the files cover {some(counts, 40)}")
            return self.region
        configured = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        region = configured if configured in counts else max(counts, key=counts.__getitem__)
        if configured and configured != region:
            self.notes.append(f"No price is for your region, {configured}. These are for {region}.")
        elif len(counts) > 1:
            self.notes.append(
                f"The prices cover {len(counts)} regions. This is {region}; --region picks another."
            )
        return region

    def _for_region(
        self, source: InputFile | None, read: Callable[[InputFile, str | None], dict[str, T]]
    ) -> dict[str, T]:
        found = read(source, self.region) if source else {}
        if source and not found:
            self.notes.append(
                f"{Path(source.name).name} holds nothing for {self.region}, so it was not used."
            )
        return found

    def _scored(self, mix: Mix | None, nodes: int) -> Mix | None:
        if not (mix and self.live):
            return mix
        try:
            return replace(mix, placement_score=self.live.placement_score(mix.types, nodes))
        except SpotkeeperError as error:
            self.notes.append(f"The strength leaves out placement: {error}")
            return mix
