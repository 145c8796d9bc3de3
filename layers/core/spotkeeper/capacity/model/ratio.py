"""The spot/on-demand ratio, by Auto Scaling's own rule."""

from dataclasses import dataclass

from spotkeeper.values import Market


@dataclass(frozen=True)
class Ratio:
    base: int
    percent: int

    def on_demand_target(self, size: int) -> int:
        """Fractions round up, to on-demand."""
        return min(size, self.base) + -(-max(0, size - self.base) * self.percent // 100)

    def markets_to_buy(self, size: int, on_demand: int, count: int) -> list[Market]:
        """The market of each of `count` new nodes, for a pool of `size` that keeps `on_demand` nodes."""
        missing = min(count, max(0, self.on_demand_target(size) - on_demand))
        return [Market.ON_DEMAND] * missing + [Market.SPOT] * (count - missing)


def most_moves(size: int) -> int:
    """How many of a pool's nodes may be in a voluntary move at once."""
    return max(1, size // 10)
