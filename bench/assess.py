"""`spotkeeper assess` on drawn clusters of 500 and 50,000 pods, with nodes that boot in 100 s."""

import json
from statistics import median

from bench import _estates
from bench._command import timed
from bench.rows import Row
from spotkeeper_sandbox.cluster.plane import ControlPlane

REPEATS = 2
TARGET_SECONDS = {500: 2, 50_000: 20}
TARGET_MEGABYTES = 1000


def run(repeats: int) -> list[Row]:
    rows = []
    for pods, target in TARGET_SECONDS.items():
        with ControlPlane() as cluster:
            workloads = _estates.build(cluster, pods)
            arguments = ("--kubeconfig", cluster.kubeconfig, "--boot", "100", "--no-aws", "--output", "json")
            runs = [timed("assess", *arguments)[:2] for _ in range(repeats - 1)]
            *last, printed = timed("assess", *arguments)  # kept last: a child's memory starts from ours
        judged = [each for each in json.loads(printed)["workloads"] if each["verdict"] != "unknown"]
        if len(judged) != workloads:
            raise RuntimeError(f"assess judged {len(judged)} of {workloads} workloads")
        seconds, megabytes = map(list, zip(*runs, last, strict=True))
        what = f"{pods:,} pods of {workloads:,} workloads"
        rows += [
            Row(f"{what}: time", "s", seconds, target=f"under {target} s", met=median(seconds) < target),
            Row(
                f"{what}: peak memory",
                "MB",
                megabytes,
                target="under 1 GB",
                met=max(megabytes) < TARGET_MEGABYTES,
            ),
        ]
    return rows
