"""The commands that need no stack: what the command line itself costs, and the sandbox's start."""

import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from bench._command import COMMAND, growth_rows, timed
from bench.rows import Row
from spotkeeper.aws.session import Aws
from spotkeeper_sandbox.waiting import until

NODES = (4, 40)
HELP_SECONDS = 0.3


def run(repeats: int) -> list[Row]:
    helps = [timed("--help")[0] for _ in range(3 * repeats)]
    sizes: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for nodes in NODES * repeats:
        for measure, seconds in _time_sandbox(nodes):
            sizes[f"{nodes} nodes"][measure].append(seconds)
    quick = median(helps) < HELP_SECONDS
    return [Row("`--help`", "s", helps, target=f"under {HELP_SECONDS} s", met=quick), *growth_rows(sizes)]


def _time_sandbox(nodes: int) -> Iterator[tuple[str, float]]:
    with TemporaryDirectory() as folder:
        ready, began = Path(folder, "env"), time.perf_counter()
        command = [str(COMMAND), "sandbox", "up", f"--env-file={ready}", f"--size={nodes}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as sandbox:
            try:
                until(ready.exists, "the sandbox to start", timeout=300, every=0.02)
                yield "`sandbox up`, until it is ready", time.perf_counter() - began
                with patch.dict(os.environ, (line.split("=", 1) for line in ready.read_text().splitlines())):
                    found = Aws().pages("ec2", "describe_instances", "Reservations")
                    machines = [machine for each in found for machine in each["Instances"]]
                    spot = [each["InstanceId"] for each in machines if "InstanceLifecycle" in each]
                    yield "`sandbox interrupt`, of every spot node", timed("sandbox", "interrupt", *spot)[0]
            finally:
                sandbox.terminate()
