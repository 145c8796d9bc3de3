"""Which offerings the user asked about, and in what order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Self

from spotkeeper.advise.history import PricedOffering
from spotkeeper.advise.specs import Spec


@dataclass(frozen=True)
class Wanted:
    mincpu: int = 1
    maxcpu: int = 32
    minmem: float = 2
    maxmem: float = 64
    families: tuple[str, ...] = ()
    architecture: str | None = None
    gpu: bool | None = None
    burstable: bool = True  # whether such types will do

    def __str__(self) -> str:
        gpu = {True: "with a GPU", False: "without a GPU", None: None}[self.gpu]
        sizes = f"{self.mincpu} to {self.maxcpu} vCPUs, {self.minmem:g} to {self.maxmem:g} GiB"
        return ", ".join(filter(None, (sizes, " or ".join(self.families), self.architecture, gpu)))

    def admits(self, spec: Spec) -> bool:
        """What is unknown rules nothing out."""
        return (
            (spec.vcpus is None or self.mincpu <= spec.vcpus <= self.maxcpu)
            and (spec.memory_gib is None or self.minmem <= spec.memory_gib <= self.maxmem)
            and self.admits_family(spec)
            and self.architecture in (None, spec.architecture)
            and self.gpu in (None, spec.has_gpu)
            and (self.burstable or not spec.burstable)
        )

    def like(self, own: Sequence[Spec]) -> Self:
        """For a group of these types: what its image boots on and its pods expect, unless asked otherwise."""
        return replace(
            self,
            architecture=self.architecture or own[0].architecture,
            burstable=bool(self.families) or any(each.burstable for each in own),
        )

    def admits_family(self, spec: Spec) -> bool:
        return not self.families or spec.name.startswith(self.families)


def rank(offerings: Iterable[PricedOffering]) -> list[PricedOffering]:
    """Cheapest core first, and the calmer of two equals. Whatever is unknown counts as the worst."""

    def order(offering: PricedOffering) -> tuple[float, float, float, float, str, str]:
        return (
            round(offering.price_per_core_hour or inf, 12),
            offering.price or inf if offering.price_per_core_hour is None else 0,
            inf if offering.band is None else offering.band,
            inf if offering.volatility is None else offering.volatility,
            offering.spec.name,
            offering.zone,
        )

    return sorted(offerings, key=order)
