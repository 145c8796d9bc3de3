"""What the command line costs before it does anything."""

from statistics import median

from bench._command import timed
from bench.rows import Row


def run(repeats: int) -> list[Row]:
    seconds = [timed("--help")[0] for _ in range(3 * repeats)]
    return [Row("spotkeeper --help", "s", seconds, target="under 0.3 s", met=median(seconds) < 0.3)]
