"""What each amount of headroom costs and saves on recorded and generated traces, when boots are slow."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from bench._replays import recorded, replay, title
from bench._traces import generate_mix
from bench.rows import Row

REPEATS = 1  # a replay always gives the same result
SLOW = ("--boot=150", "--start=40")
AMOUNTS = ("none", "a tenth", "a quarter", "half", "the whole pool", "`auto`")
# What a greedy count, with free boots, pays to survive any one zone. `auto` may cost a quarter more.
GREEDY = {"gpu-16-nodes": 0.87, "gpu-us-east-1": 0.77, "r5-us-east-1": 0.61}
MIX_COST = 0.5


def mix(folder: Path) -> Path:
    return generate_mix(folder / "generated-6-types", seed=3, days=14)


def run(repeats: int) -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        for trace in (*recorded(), mix(Path(scratch))):
            for az_rebalance in (True, False):
                yield from _curve(trace, az_rebalance)


def _curve(trace: Path, az_rebalance: bool) -> Iterator[Row]:
    curve = replay(trace, *SLOW, "--az-rebalance" if az_rebalance else "--no-az-rebalance", "--curve")[
        "curve"
    ]
    name, costs, losses = title(trace, az_rebalance), list[Row](), list[Row]()
    for amount, point in zip(AMOUNTS, curve, strict=True):
        cost, lost = 100 * point["cost"], point["pod_seconds_lost"]
        costs.append(
            Row(name, "%", [cost], table="cost, by trace and AZRebalance", column=amount, decimals=1)
        )
        losses.append(Row(name, "", [lost], table="pod-seconds lost", column=amount))
    most = 100 * (1.25 * GREEDY[trace.name] if trace.name in GREEDY else MIX_COST)
    costs[-1] = replace(costs[-1], target=f"`auto`: at most {most:.1f}%", met=costs[-1].ours[0] <= most)
    if trace.name in GREEDY:
        met = losses[-1].ours[0] <= losses[0].ours[0] / 7
        losses[-1] = replace(losses[-1], target="`auto`: a seventh of none", met=met)
    yield from costs + losses
