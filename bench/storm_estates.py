"""The storm of 50 notices on a managed node group and on Karpenter's nodes, beside each of them alone."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from bench._storms import FIFTY, Estate, plays
from bench.rows import Row

REPEATS = 2
ESTATES = {"a managed node group": Estate.NODE_GROUP, "Karpenter": Estate.KARPENTER}


def run(repeats: int) -> Iterator[Row]:
    for name, estate in ESTATES.items():
        ours, peer = (plays(replace(FIFTY, estate=estate, alone=alone), repeats) for alone in (False, True))
        met = median(ours["lost"]) <= median(peer["lost"]) / 20
        yield Row("replica-seconds lost", "", ours["lost"], peer["lost"], "alone", "0.05x", met, table=name)
        for measure, field in (
            ("workloads taken to zero", "at_zero"),
            ("pods killed by the reclaim", "killed"),
            ("nodes launched", "launched"),
        ):
            yield Row(measure, "", ours[field], peer[field], "alone", table=name)
