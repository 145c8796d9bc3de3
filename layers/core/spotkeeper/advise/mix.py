"""Choosing interchangeable types, and rating how well a set of them withstands interruptions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from statistics import fmean, median

from spotkeeper.advise.history import PricedOffering
from spotkeeper.advise.readers import BANDS
from spotkeeper.advise.specs import Spec
from spotkeeper.kube.model.objects import grouped

# Where each part of the strength is full. AWS advises ten types; the rest is judgement.
TYPES, ZONES, POOLS = 10, 3, 30
RESTLESS = 0.2
# A type joins a mix only while it costs at most this many times what the best three do.
DEAREST = 1.5
# Among mixes within this many points of the strongest, the cheapest wins.
AS_STRONG = 10
# A cap near the price causes interruptions of its own.
CAP_OVER_PEAK = 1.25


@dataclass(frozen=True)
class Part:
    name: str
    weight: int
    share: float | None
    reason: str


@dataclass(frozen=True)
class Mix:
    """Priced pools, the best type's first."""

    pools: tuple[PricedOffering, ...]
    placement_score: int | None = None

    @cached_property
    def specs(self) -> list[Spec]:
        return list(dict.fromkeys(pool.spec for pool in self.pools))

    @property
    def types(self) -> list[str]:
        return [spec.name for spec in self.specs]

    @property
    def zones(self) -> list[str]:
        return sorted({pool.zone for pool in self.pools})

    @property
    def smallest(self) -> Spec:
        return min(self.specs, key=lambda spec: (spec.vcpus is None, spec.vcpus, spec.memory_gib or 0))

    @property
    def prices(self) -> list[float]:
        return sorted(pool.price for pool in self.pools if pool.price)

    @property
    def price_cap(self) -> float:
        """Above every price seen; and, where that allows, no more than the dearest type's on-demand price."""
        peak = max(pool.peak or 0 for pool in self.pools)
        cap = peak * CAP_OVER_PEAK
        if all(pool.on_demand for pool in self.pools):
            cap = min(cap, max(peak, *(pool.on_demand or 0 for pool in self.pools)))
        # EC2 refuses a cap of $0.001 or less.
        return max(ceil(round(cap * 10_000, 6)) / 10_000, 0.0011)

    @cached_property
    def parts(self) -> list[Part]:
        return [
            _counted("families", 20, len({spec.family for spec in self.specs}), TYPES),
            _counted("zones", 10, len(self.zones), ZONES),
            _counted("pools", 20, len(self.pools), POOLS, " pairs of type and zone"),
            Part("interruptions", 20, *self._interruptions()),
            Part("steadiness", 5, *self._steadiness()),
            Part("placement", 25, *self._placement()),
        ]

    @property
    def strength(self) -> int:
        """From 0 to 100, over the parts that are known."""
        known = [(part.share, part.weight) for part in self.parts if part.share is not None]
        return round(100 * fmean(*zip(*known, strict=True)))

    def _interruptions(self) -> tuple[float | None, str]:
        if all(pool.band is None for pool in self.pools):
            return None, "unknown; give --interruptions"
        bands = [_band(pool) for pool in self.pools]
        unrated = sum(pool.band is None for pool in self.pools)
        reason = f"the average pool loses {BANDS[round(fmean(bands))]} a month"
        reason += f"; {unrated} unrated count as the worst" if unrated else ""
        return 1 - fmean(bands) / (len(BANDS) - 1), reason

    def _steadiness(self) -> tuple[float | None, str]:
        known = [pool.volatility for pool in self.pools if pool.volatility is not None]
        if not known:
            return None, "unknown; the prices have no history"
        return max(1 - fmean(known) / RESTLESS, 0), f"prices move by {fmean(known):.1%} on average"

    def _placement(self) -> tuple[float | None, str]:
        if self.placement_score is not None:
            return (self.placement_score - 1) / 9, f"AWS scores these types {self.placement_score} of 10"
        if scores := [pool.placement for pool in self.pools if pool.placement]:
            # As a rule AWS gives one type alone at most 3, and scores fewer than three types low.
            share = fmean(min(max(score - 1, 0) / 2, 1) for score in scores) * min(len(self.specs) / 3, 1)
            return share, f"AWS scored the average pool {fmean(scores):.1f} alone, where 3 is good"
        return None, "unknown; it takes an AWS account"


def _counted(name: str, weight: int, count: int, full: int, unit: str = "") -> Part:
    return Part(name, weight, min(count / full, 1), f"{count}{unit}; {full} earn full marks")


def _band(pool: PricedOffering) -> int:
    return len(BANDS) - 1 if pool.band is None else pool.band


def _burden(pools: Sequence[PricedOffering]) -> float:
    """A type's price, with a tenth more for each interruption band, and more as it moves."""
    return fmean((pool.price or 0) * (1 + _band(pool) / 10 + (pool.volatility or 0)) for pool in pools)


def _by_type(offerings: Iterable[PricedOffering]) -> dict[Spec, list[PricedOffering]]:
    pools = grouped((offering for offering in offerings if offering.price), lambda offering: offering.spec)
    return dict(sorted(pools.items(), key=lambda item: (_burden(item[1]), item[0].name)))


def _grow(kept: Sequence[Spec], model: Spec, pools: dict[Spec, list[PricedOffering]]) -> Mix:
    fitting = [spec for spec in pools if spec in kept or spec.can_replace(model)]
    most = DEAREST * median(_burden(pools[spec]) for spec in fitting[:3])
    added = [spec for spec in fitting if spec not in kept and _burden(pools[spec]) <= most]
    chosen = [*kept, *added[: max(TYPES - len(kept), 0)]]
    return Mix(tuple(pool for spec in chosen for pool in pools[spec]))


def recommend(offerings: Iterable[PricedOffering]) -> Mix | None:
    """The cheapest of the strongest mixes. Special hardware is used only if nothing else is left."""
    sized = [offering for offering in offerings if offering.price_per_core_hour]
    pools = _by_type([offering for offering in sized if offering.spec.ordinary] or sized)
    mixes = [_grow((), model, pools) for model in pools]
    if not mixes:
        return None
    floor = max(mix.strength for mix in mixes) - AS_STRONG
    strong = [mix for mix in mixes if mix.strength >= floor]
    return min(strong, key=lambda mix: (_burden(mix.pools) / (mix.smallest.vcpus or 1), mix.types))


def extend(mix: Mix, offerings: Iterable[PricedOffering]) -> Mix:
    """The mix with the best types that can stand in for its smallest."""
    model = mix.smallest
    others = [o for o in offerings if o.spec not in mix.specs and (o.spec.current or not model.current)]
    return _grow(mix.specs, model, _by_type([*mix.pools, *others]))
