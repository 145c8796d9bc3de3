"""Collects the inputs from files and from AWS, and works out the advice."""

import os
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import polars as pl
from rich.progress import Progress

from spotkeeper.advise import readers
from spotkeeper.advise.advice import Advice, Group, Question, listing, rate
from spotkeeper.advise.history import DAY, summarise
from spotkeeper.advise.mix import Mix, recommend
from spotkeeper.advise.ranking import rank
from spotkeeper.advise.sources import Source, load
from spotkeeper.advise.specs import Spec, guessed
from spotkeeper.errors import SpotkeeperError

if TYPE_CHECKING:
    from spotkeeper.advise.live import Live

ADVISOR_URL = "https://spot-bid-advisor.s3.amazonaws.com/spot-advisor-data.json"
NODES = 10
STALE_DAYS = 30


def advise(question: Question, progress: Progress) -> Advice:
    if question.prices and not question.group:
        return Inquiry(question, None).answer()
    # Imported here because boto3 takes longer to load than a small file takes to rank.
    from spotkeeper.advise.live import Live
    from spotkeeper.aws.market import SpotMarket

    market = SpotMarket(question.region, question.profile)
    with progress, closing(Live(market, progress, question.refresh)) as live:
        return Inquiry(replace(question, region=market.region), live).answer()


class Inquiry:
    """A file always takes the place of the matching call to AWS."""

    def __init__(self, question: Question, live: "Live | None") -> None:
        self.question = question
        self.live = live
        self.region = question.region
        self.notes: list[str] = []
        self.on_demand_file = load(question.on_demand) if question.on_demand else None
        self.interruptions_file = load(question.interruptions) if question.interruptions else None

    def answer(self) -> Advice:
        question, live, wanted = self.question, self.live, self.question.wanted
        group = live.group(question.group, wanted.architecture) if live and question.group else None
        price_list = live.on_demand() if live and not self.on_demand_file else None
        specs = self._specs()
        if live and not question.prices:
            records, until = live.prices(self._worth_pricing(specs, group), question.days), time.time()
        else:
            records, until = self._filed_prices()
        on_demand = self._filed_on_demand()
        if price_list:
            try:
                on_demand = price_list.result()
            except SpotkeeperError as error:
                self.notes.append(f"Discounts are unknown: {error}")

        names = records["instance_type"].unique().to_list()
        known = self._complete(specs, names)
        offerings = summarise(records, until, question.days, known, on_demand, self._bands())
        ranked = rank(offering for offering in offerings if wanted.admits(offering.spec))
        if not ranked and not group:
            raise SpotkeeperError(
                f"none of the {len(names)} priced types passes the filters ({wanted}); see --help"
            )
        if unsized := {offering.spec.name for offering in ranked if offering.spec.vcpus is None}:
            self.notes.append(f"Ranked last, as their size is unknown: {listing(unsized)}.")
        priced = {offering.spec.name for offering in offerings if offering.price}
        unpriced = sorted(name for name, spec in known.items() if name not in priced and wanted.admits(spec))
        if unpriced:
            self.notes.append(f"No spot price is known for {listing(unpriced)}.")

        rating, mix = rate(group, offerings, wanted) if group else (None, recommend(ranked))
        nodes = question.nodes or (group and group.size) or NODES
        if rating:
            rating = replace(rating, mix=self._scored(rating.mix, nodes))
        mix = self._scored(mix, nodes)
        notes = list(dict.fromkeys(self.notes))
        return Advice(self.region, until, question.days, ranked, unpriced, mix, rating, notes)

    def _specs(self) -> dict[str, Spec]:
        if self.question.types:
            return readers.specs(load(self.question.types))
        if self.live:
            return self.live.specs()
        found: dict[str, Spec] = {}
        for source in (self.on_demand_file, self.interruptions_file):
            if source and readers.carries_specs(source):
                found = readers.specs(source) | found
        return found

    def _complete(self, specs: Mapping[str, Spec], names: list[str]) -> dict[str, Spec]:
        missing = [name for name in names if name not in specs]
        if self.question.types or self.live or not missing:
            return {**specs, **{name: Spec(name) for name in missing}}
        self.notes.append(
            f"Without --types, vCPUs are read from the name, and memory is unknown and not filtered, "
            f"for {listing(missing)}."
        )
        return {**specs, **{name: guessed(name) for name in missing}}

    def _worth_pricing(self, specs: Mapping[str, Spec], group: Group | None) -> set[str]:
        own = [specs[name] for name in group.types if name in specs] if group else []
        return {
            name
            for name, spec in specs.items()
            if self.question.wanted.admits(spec) or any(spec.can_replace(model) for model in own)
        }

    def _filed_prices(self) -> tuple[pl.DataFrame, float]:
        records = pl.concat(readers.prices(load(path)) for path in self.question.prices)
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
                raise SpotkeeperError(f"no price is for {self.region}; the files cover {listing(counts, 40)}")
            return self.region
        configured = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or ""
        region = configured if configured in counts else max(counts, key=counts.__getitem__)
        if len(counts) > 1:
            self.notes.append(
                f"The prices cover {len(counts)} regions. This is {region}; --region picks another."
            )
        return region

    def _filed_on_demand(self) -> dict[str, float]:
        if not self.on_demand_file:
            return {}
        found = readers.on_demand(self.on_demand_file, self.region)
        self._check_covers(self.on_demand_file, found)
        return found

    def _bands(self) -> dict[str, int]:
        if not self.interruptions_file:
            if not self.question.prices:
                self.notes.append(f"For interruption rates, add --interruptions {ADVISOR_URL}")
            return {}
        found = readers.interruptions(self.interruptions_file, self.region)
        self._check_covers(self.interruptions_file, found)
        return found

    def _check_covers(self, source: Source, found: Mapping[str, object]) -> None:
        if not found:
            self.notes.append(f"{source.file_name} holds nothing for {self.region}, so it was not used.")

    def _scored(self, mix: Mix | None, nodes: int) -> Mix | None:
        if not (mix and self.live):
            return mix
        try:
            return replace(mix, placement_score=self.live.placement_score(mix.types, nodes))
        except SpotkeeperError as error:
            self.notes.append(f"The strength leaves out placement: {error}")
            return mix
