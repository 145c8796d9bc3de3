"""Memory of what went wrong: each repeat bars the same try for longer."""

from collections.abc import Mapping
from dataclasses import dataclass

from spotkeeper.model.base import Market
from spotkeeper.model.ledger import Strike

Strikes = Mapping[str, Strike]


@dataclass(frozen=True)
class Curve:
    first: float
    longest: float
    growth: float = 2


INTERRUPTED = Curve(first=180, longest=3600)  # an offering that was reclaimed, or is about to be
SOLD_OUT = Curve(first=10, longest=300)  # an offering that could not be launched
RETURN_TO_SPOT = Curve(first=10, longest=1800)  # voluntary moves to spot, after spot let us down
FAILED_MOVE = Curve(first=60, longest=6 * 3600)  # a node, or a pool, whose move had to be undone
FORGET_SECONDS = 1800  # this long after a bar ends, its repeats no longer count

SPOT = "spot"
MOVES = "moves"


def offering(market: Market, instance_type: str, zone: str) -> str:
    return f"{market}/{instance_type}/{zone}"


def barred(strikes: Strikes, key: str, now: float) -> bool:
    return key in strikes and now < strikes[key].until


def strike(strikes: Strikes, key: str, curve: Curve, now: float) -> dict[str, Strike]:
    """Bar `key`. Trouble while it is barred is the same trouble, so a wave of notices counts once."""
    kept = {name: old for name, old in strikes.items() if now < old.until + FORGET_SECONDS}
    if barred(kept, key, now):
        return kept | {key: kept[key].but(until=max(kept[key].until, now + curve.first))}
    repeats = min(kept[key].count, 32) if key in kept else 0
    seconds = min(curve.longest, curve.first * curve.growth**repeats)
    return kept | {key: Strike(count=repeats + 1, until=now + seconds)}
