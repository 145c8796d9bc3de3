"""What each model's drains cost with spotkeeper and without, at the tools' own pace."""

from collections.abc import Iterator
from functools import partial

from bench._drainers import SCENES, Outcome, Play
from bench._side_by_side import side_by_side
from bench.rows import Row
from spotkeeper_sandbox.sandbox import Sandbox

REPEATS = 2
BOOT, START = 45, 10
# The slow tests play the other scenes, which differ from these only in who hears the notice.
MEASURED = (
    "EKS, a notice",
    "EKS, a rebalance recommendation",
    "EKS, an upgrade of two nodes",
    "EKS, a scale-down",
    "Karpenter, a notice",
    "Karpenter with no queue, a notice",
    "Karpenter, a consolidation",
    "Karpenter, drift of two nodes",
    "cluster-autoscaler, a scale-down",
)


def run(repeats: int) -> Iterator[Row]:
    longest_first = sorted(MEASURED, key=lambda title: -SCENES[title].launched)
    scenes = {(title, ours): partial(_play, title, ours) for title in longest_first for ours in (True, False)}
    outcomes = side_by_side(scenes, repeats)
    for title in MEASURED:
        ours, alone = ([each.lost for each in outcomes[title, side]] for side in (True, False))
        met = all(map(SCENES[title].is_met_by, outcomes[title, True]))
        target, table = "0, and no extra node", "replica-seconds lost"
        yield Row(title, "", ours, alone, "the drainer alone", target, met, table=table)


def _play(title: str, ours: bool) -> Outcome:
    with Sandbox(boot=BOOT, functions=ours, parameters={"EnableGuard": str(ours).lower()}) as sandbox:
        return Play(sandbox, start=START).run(SCENES[title].play)
