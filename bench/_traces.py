"""Generated spot availability. `python -m bench._traces` writes the sample that the package ships."""

import json
import math
import random
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from spotkeeper.replay.trace import SAMPLE
from spotkeeper.values import DAY

UP, DOWN, GAP = 7200, 1800, 120
MIX = ("m5.large", "m5a.large", "m5d.large", "m6a.large", "m6i.large", "m7i.large")


def _spells(chance: random.Random, samples: int, up: float, down: float) -> list[bool]:
    """Spells with these median lengths, in samples. Most are short and a few are very long."""
    states: list[bool] = []
    available = True
    while len(states) < samples:
        states += [available] * math.ceil(chance.lognormvariate(math.log(up if available else down), 1.2))
        available = not available
    return states[:samples]


def generate(
    folder: Path, seed: int, days: float, zones: int = 3, up: float = UP, down: float = DOWN, gap: int = GAP
) -> Path:
    """Each zone has shortages of its own, and the region has rarer ones that take every zone."""
    chance, samples = random.Random(seed), int(days * DAY / gap)
    region = _spells(chance, samples, 3 * up / gap, down / gap)
    folder.mkdir(parents=True, exist_ok=True)
    for letter in "abcdefgh"[:zones]:
        own = _spells(chance, samples, up / gap, down / gap)
        _write(folder / f"zone-{letter}.json", seed, gap, own, region)
    return folder


def generate_mix(folder: Path, seed: int, days: float, types: Sequence[str] = MIX, zones: int = 3) -> Path:
    """As `generate` draws a zone, for each type in each zone. The region's shortages still take them all."""
    folder.mkdir(parents=True, exist_ok=True)
    chance, samples = random.Random(seed), int(days * DAY / GAP)
    region = _spells(chance, samples, 3 * UP / GAP, DOWN / GAP)
    for letter, name in product("abcdefgh"[:zones], types):
        own = _spells(chance, samples, UP / GAP, DOWN / GAP)
        named = {"zone": f"zone-{letter}", "instance_type": name}
        _write(folder / f"zone-{letter}-{name}.json", seed, GAP, own, region, **named)
    return folder


def _write(path: Path, seed: int, gap: int, own: list[bool], region: list[bool], **named: str) -> None:
    metadata = {"gap_seconds": gap, "generated": f"by bench/_traces.py with seed {seed}; not a recording"}
    data = [int(mine and shared) for mine, shared in zip(own, region, strict=True)]
    path.write_text(json.dumps({"metadata": metadata | named, "data": data}, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    generate(SAMPLE, seed=1, days=4, gap=300)
