"""What `advise` is asked, and its answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from spotkeeper.advise.history import PricedOffering
from spotkeeper.advise.mix import ZONES, Mix, extend
from spotkeeper.advise.ranking import Wanted
from spotkeeper.values import some


@dataclass(frozen=True)
class AdviceRequest:
    wanted: Wanted = field(default_factory=Wanted)
    region: str | None = None
    profile: str | None = None
    days: float = 7
    nodes: int | None = None
    group: str | None = None
    prices: Sequence[Path] = ()
    types: Path | None = None
    on_demand: Path | None = None
    interruptions: str | None = None
    refresh: bool = False


@dataclass(frozen=True)
class RatedGroup:
    """What an existing group may launch."""

    name: str
    types: tuple[str, ...]
    zones: tuple[str, ...]
    size: int


@dataclass(frozen=True)
class Rating:
    group: RatedGroup
    mix: Mix | None
    add_types: list[str]
    add_zones: list[str]
    problems: list[str]


@dataclass(frozen=True)
class SpotAdvice:
    region: str | None
    until: float
    days: float
    offerings: list[PricedOffering]
    unpriced: list[str]
    mix: Mix | None
    rating: Rating | None
    notes: list[str]


def rate(group: RatedGroup, offerings: Sequence[PricedOffering], wanted: Wanted) -> tuple[Rating, Mix | None]:
    """The group as it is, and as it would be with what it should add."""
    own = [offering for offering in offerings if offering.spec.name in group.types and offering.price]
    pools = [offering for offering in own if offering.zone in group.zones]
    priced = {pool.spec.name for pool in pools}
    unpriced = set(group.types) - priced
    problems = [f"no spot price in the group's zones for {some(sorted(unpriced))}"] if unpriced else []
    if not pools:
        return Rating(group, None, [], [], problems), None
    mix = Mix(tuple(sorted(pools, key=lambda pool: (group.types.index(pool.spec.name), pool.zone))))
    model = mix.smallest
    if unlike := [spec.name for spec in mix.specs if spec.vcpus and not spec.can_replace(model)]:
        problems.append(
            f"not the shape of {model.name} ({model.shape}): {some(sorted(unlike))}; "
            "cluster-autoscaler assumes that a group's nodes are alike"
        )
    candidates = [offering for offering in offerings if wanted.admits_family(offering.spec)]
    types = extend(mix, [offering for offering in candidates if offering.zone in group.zones]).types
    usable = [offering for offering in offerings if offering.spec.name in types and offering.price]
    # A local zone's name is longer than its region's zones', and it is no stand-in for one.
    elsewhere = [o.zone for o in usable if o.zone not in group.zones and len(o.zone) == len(mix.zones[0])]
    fullest = sorted(set(elsewhere), key=lambda zone: (-elsewhere.count(zone), zone))
    add_zones = sorted(fullest[: max(ZONES - len(mix.zones), 0)])
    better = [offering for offering in usable if offering.zone in (*group.zones, *add_zones)]
    better.sort(key=lambda pool: (types.index(pool.spec.name), pool.zone))
    add_types = [name for name in types if name not in group.types]
    return Rating(group, mix, add_types, add_zones, problems), Mix(tuple(better))
