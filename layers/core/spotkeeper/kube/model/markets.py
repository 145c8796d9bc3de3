"""The labels by which a Node names its market."""

from collections.abc import Mapping

from spotkeeper.names import CAPACITY_TYPE_LABEL, PREFIX
from spotkeeper.values import Market

# How nodes name their market. The first of these labels that a node has decides.
MARKET_LABELS: dict[str, dict[str, Market]] = {
    CAPACITY_TYPE_LABEL: {"spot": Market.SPOT, "on-demand": Market.ON_DEMAND},
    "eks.amazonaws.com/capacityType": {"SPOT": Market.SPOT, "ON_DEMAND": Market.ON_DEMAND},
    "karpenter.sh/capacity-type": {
        "spot": Market.SPOT,
        "on-demand": Market.ON_DEMAND,
        "reserved": Market.ON_DEMAND,
    },
}


def market_of(labels: Mapping[str, str]) -> Market | None:
    """A node's market, or None where it is unknown."""
    return next((values.get(labels[key]) for key, values in MARKET_LABELS.items() if key in labels), None)


def market_key(market: Market) -> str:
    """A label that only this market's nodes have."""
    return PREFIX + market


def market_labels(market: Market | None) -> dict[str, str | None]:
    return {market_key(each): "true" if each is market else None for each in Market}


def capacity_labels(market: Market) -> dict[str, str | None]:
    """The labels of a merge patch that tells a node its market."""
    return {CAPACITY_TYPE_LABEL: market, **market_labels(market)}
