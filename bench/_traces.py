"""Generated spot availability. `python -m bench._traces` writes the sample that the package ships."""

import json
import math
import random
from pathlib import Path

from spotkeeper.replay.trace import DAY, SAMPLE


def _spells(chance: random.Random, samples: int, up: float, down: float) -> list[bool]:
    """Spells with these median lengths, in samples. Most are short and a few are very long."""
    states: list[bool] = []
    available = True
    while len(states) < samples:
        states += [available] * math.ceil(chance.lognormvariate(math.log(up if available else down), 1.2))
        available = not available
    return states[:samples]


def generate(
    folder: Path, seed: int, days: float, zones: int = 3, up: float = 7200, down: float = 1800, gap: int = 120
) -> Path:
    """Each zone has shortages of its own, and the region has rarer ones that take every zone."""
    chance, samples = random.Random(seed), int(days * DAY / gap)
    region = _spells(chance, samples, 3 * up / gap, down / gap)
    folder.mkdir(parents=True, exist_ok=True)
    for letter in "abcdefgh"[:zones]:
        own = _spells(chance, samples, up / gap, down / gap)
        metadata = {"gap_seconds": gap, "generated": f"by bench/_traces.py with seed {seed}; not a recording"}
        data = [int(mine and shared) for mine, shared in zip(own, region, strict=True)]
        document = json.dumps({"metadata": metadata, "data": data}, separators=(",", ":"))
        (folder / f"zone-{letter}.json").write_text(document + "\n")
    return folder


if __name__ == "__main__":
    generate(SAMPLE, seed=1, days=4, gap=300)
