"""Memory of what went wrong: each repeat bars the same try for longer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from spotkeeper.capacity.model.state import Backoff
from spotkeeper.values import Market

Strikes = Mapping[str, Backoff]
FORGET_SECONDS = 1800  # this long after a bar ends, its record is dropped


@dataclass(frozen=True)
class Curve:
    first: float
    longest: float
    growth: float = 2
    memory: float = FORGET_SECONDS  # trouble this long after the bar ended is new trouble, not a repeat


# These three are tuned with `spotkeeper replay`; docs/replay.md has its results.
# An offering that was reclaimed, or is about to be.
INTERRUPTED = Curve(first=180, longest=1800, memory=600)
# An offering that could not be launched. Asking again harms nobody, and each idle minute is paid on-demand.
SOLD_OUT = Curve(first=10, longest=110, memory=300)
# Moves to spot after a fallback. One fallback is ordinary; a third in quick succession is flapping.
RETURN_TO_SPOT = Curve(first=10, longest=1800, growth=8, memory=900)
FAILED_MOVE = Curve(first=60, longest=6 * 3600)  # a node, or a pool, whose move had to be undone

SPOT = "spot"
MOVES = "moves"
_SPOT_OUT = "spot-out"


def offering(market: Market, instance_type: str, zone: str) -> str:
    return f"{market}/{instance_type}/{zone}"


def barred(strikes: Strikes, key: str, now: float) -> bool:
    return key in strikes and now < strikes[key].until


def strike(strikes: Strikes, key: str, curve: Curve, now: float) -> dict[str, Backoff]:
    """Bar `key`. Trouble while it is barred is the same trouble, so a wave of notices counts once."""
    kept = {name: old for name, old in strikes.items() if now < old.until + FORGET_SECONDS}
    if barred(kept, key, now):
        return kept | {key: replace(kept[key], until=max(kept[key].until, now + curve.first))}
    repeats = min(kept[key].count, 32) if key in kept and now < kept[key].until + curve.memory else 0
    seconds = min(curve.longest, curve.first * curve.growth**repeats)
    return kept | {key: Backoff(count=repeats + 1, until=now + seconds)}


def spot_still_out(strikes: Strikes, now: float) -> dict[str, Backoff]:
    """After a move to spot bought nothing. That disturbed no pod, so it does not lengthen the hold-off."""
    return strike(strikes, _SPOT_OUT, SOLD_OUT, now)


def spot_held_off(strikes: Strikes, now: float) -> bool:
    return barred(strikes, SPOT, now) or barred(strikes, _SPOT_OUT, now)
