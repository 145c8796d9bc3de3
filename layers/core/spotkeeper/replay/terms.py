"""What a replay assumes, and what it measures."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spotkeeper.capacity.model.ratio import Ratio

SCHEDULE = 60  # reconcile's period, and how often a group tries a failed launch again
REACTION = 5  # from a notice to the launch that answers it
DRAIN = 20  # from a replacement being Ready to the end of the node that it relieves


@dataclass(frozen=True)
class Terms:
    nodes: int
    boot: float = 70
    price_ratio: float = 3
    on_demand_percent: int = 0
    az_rebalance: bool = False

    @property
    def on_demand_nodes(self) -> int:
        return Ratio(0, self.on_demand_percent).on_demand_target(self.nodes)

    @property
    def spot_price(self) -> float:
        """On-demand costs 1."""
        return 1 / self.price_ratio


@dataclass(frozen=True)
class Outcome:
    """`spot[i]` and `on_demand[i]` nodes serve from `times[i]` to `times[i + 1]`."""

    terms: Terms
    times: NDArray[np.float64]
    spot: NDArray[np.int64]
    on_demand: NDArray[np.int64]
    paid: float  # in on-demand node-seconds
    interruptions: int = 0
    moves: int = 0

    @property
    def cost(self) -> float:
        return float(self.paid / (self.terms.nodes * self.times[-1]))

    @property
    def seconds_short(self) -> float:
        return float(np.diff(self.times)[self.spot + self.on_demand < self.terms.nodes].sum())

    @property
    def availability(self) -> float:
        return max(0.0, 1 - self.seconds_short / float(self.times[-1]))
