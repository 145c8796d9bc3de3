"""What the policy costs on recorded traces, and how much of the time every pod serves."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench._replays import recorded, replay, title
from bench.rows import Row
from spotkeeper.values import Json

REPEATS = 1  # a replay always gives the same result
BOOTS = (30, 70, 120, 220)
USUAL_BOOT = 70
MOST_OVER_HINDSIGHT, LEAST_AVAILABLE = 1.05, 99.9


def run(repeats: int) -> Iterator[Row]:
    for trace in recorded():
        for boot in BOOTS:
            report = replay(trace, f"--boot={boot}", "--no-az-rebalance", "--no-curve")
            if boot == USUAL_BOOT:
                yield from _costs(trace, report["otherwise"])
                yield from _costs(trace, report | report["policies"]["spotkeeper"])
            yield from _availability(trace, boot, report["policies"])


def _costs(trace: Path, outcome: Json) -> Iterator[Row]:
    row = partial(Row, title(trace, outcome["az_rebalance"]), table="trace, AZRebalance")
    yield row("%", [100 * outcome["cost"]], column="cost", decimals=1)
    over = row("x", [outcome["cost_over_optimal"]], column="over hindsight", decimals=3)
    target, met = f"at most {MOST_OVER_HINDSIGHT}x", over.ours[0] <= MOST_OVER_HINDSIGHT
    yield over if outcome["az_rebalance"] else replace(over, target=target, met=met)
    for count in ("interruptions", "moves"):
        yield row("", [outcome[count]], column=count)


def _availability(trace: Path, boot: int, policies: Json) -> Iterator[Row]:
    def row(policy: str, column: str) -> Row:
        percent = math.floor(10_000 * policies[policy]["availability"]) / 100  # a loss never reads as 100%
        table = "availability by trace and boot, AZRebalance suspended"
        return Row(f"{trace.name}, {boot} s", "%", [percent], table=table, column=column, decimals=2)

    ours = row("spotkeeper", "spotkeeper")
    target, met = f"at least {LEAST_AVAILABLE}%", ours.ours[0] >= LEAST_AVAILABLE
    yield replace(ours, target=target, met=met) if boot == USUAL_BOOT else ours
    yield row("spot", "plain group")
    yield row("capacity_rebalance", "Capacity Rebalance")
