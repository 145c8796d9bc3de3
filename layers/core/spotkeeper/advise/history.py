"""From price records to one offering for each type and zone."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from spotkeeper.advise.specs import Spec
from spotkeeper.values import DAY

SPARKS = "▁▂▃▄▅▆▇█"
SPARK_WIDTH = 10
# A sparkline spans at least this share of the price, so that a ripple does not look like a swing.
SPARK_SPAN = 0.1


@dataclass(frozen=True)
class PricedOffering:
    """One type in one zone: what AWS calls a spot pool. None stands for unknown."""

    spec: Spec
    zone: str
    price: float | None = None
    peak: float | None = None
    volatility: float | None = None
    on_demand: float | None = None
    stated_discount: float | None = None
    band: int | None = None
    placement: float | None = None
    # Each price in the window, with the share of the window that had passed when it began.
    steps: tuple[pl.Series, pl.Series] | None = field(default=None, compare=False, repr=False)

    @property
    def price_per_core_hour(self) -> float | None:
        return self.price / self.spec.vcpus if self.price and self.spec.vcpus else None

    @property
    def discount(self) -> float | None:
        if not self.price:
            return None
        return 1 - self.price / self.on_demand if self.on_demand else self.stated_discount

    @property
    def sparkline(self) -> str | None:
        if self.volatility is None or self.steps is None:
            return None
        starts, prices = (series.to_numpy() for series in self.steps)
        knots = np.append(starts, 1.0)
        edges = np.linspace(0, 1, SPARK_WIDTH + 1).clip(starts[0])
        paid = np.interp(edges, knots, np.append(0, np.cumsum(prices * np.diff(knots))))
        covered = np.diff(edges) > 1e-9
        means = np.diff(paid)[covered] / np.diff(edges)[covered]
        if not means.size:
            return None
        levels = (means - means.min()) / max(np.ptp(means), SPARK_SPAN * means.mean()) * (len(SPARKS) - 1)
        return "".join(SPARKS[round(level)] for level in levels).rjust(SPARK_WIDTH)


def summarise(
    records: pl.DataFrame,
    end: float,
    days: float,
    specs: Mapping[str, Spec],
    on_demand: Mapping[str, float],
    bands: Mapping[str, int],
) -> list[PricedOffering]:
    """A price holds until the next record, so each weighs as much as the time for which it held.

    Volatility is the standard deviation over the mean: the same for a large type as for a small one.
    """
    start, pool = end - days * DAY, ["instance_type", "zone"]
    name, price, held, began = map(pl.col, ("instance_type", "price", "held", "began"))
    same_pool = pl.all_horizontal(pl.col(key).shift(-1) == pl.col(key) for key in pool)
    until = pl.when(same_pool).then(pl.col("time").shift(-1)).otherwise(end).clip(start)
    mean = (price * held).sum() / held.sum()
    spread = ((price - mean) ** 2 * held).sum() / held.sum()
    # A lone record of the last few hours is a snapshot: it does not show that the price is calm.
    watched = (held.sum() > 0) & ((pl.len() > 1) | (held.sum() >= min(days, 1) * DAY))
    priced = (
        records.lazy()
        .drop_nulls("price")
        .sort(*(pl.col(key).to_physical() for key in pool), "time", "price")
        .with_columns(began=pl.col("time").clip(start))
        .with_columns(held=until - began)
        .filter((held > 0) | ~same_pool.fill_null(False))
        .group_by(pool)
        .agg(
            pl.col("price", "stated_discount", "placement", "band").last(),
            peak=price.max(),
            volatility=pl.when(watched).then((spread.sqrt() / mean).round(6)),
            starts=(began - start) / (end - start),
            prices=price,
        )
        .collect()
    )
    pools = (
        records.select(pool)
        .unique()
        .join(priced, on=pool, how="left")
        .with_columns(
            on_demand=name.replace_strict(on_demand, default=None, return_dtype=pl.Float64),
            band=name.replace_strict(bands, default=pl.col("band"), return_dtype=pl.Int8),
        )
    )
    rows = pools.drop("starts", "prices").iter_rows(named=True)
    return [
        PricedOffering(
            specs[row.pop("instance_type")], **row, steps=None if starts is None else (starts, prices)
        )
        for row, starts, prices in zip(rows, pools["starts"], pools["prices"], strict=True)
    ]
