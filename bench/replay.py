"""How long `spotkeeper replay` takes on generated traces."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from bench._command import timed
from bench._traces import generate
from bench.rows import Row

DAYS = (4.5, 45)


def run(repeats: int) -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        for days in DAYS:
            trace = generate(Path(scratch, f"{days}-days"), seed=2, days=days, zones=4, up=3600, down=3600)
            seconds = [timed("replay", trace, "--plot", Path(scratch, "plot.png"))[0] for _ in range(repeats)]
            yield Row(f"{days} days in 4 zones", "s", seconds, target="under 10 s", met=median(seconds) < 10)
