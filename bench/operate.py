"""`spotkeeper status`, `doctor` and `connect` against the sandbox, in a small account and a large one."""

import json
import os
from unittest.mock import patch

from bench._command import timed
from bench.rows import Row
from spotkeeper_sandbox.sandbox import Sandbox

SIZES = ((1, 4), (20, 25))  # pools, and the nodes of each


def run(repeats: int) -> list[Row]:
    rows = []
    for pools, nodes in SIZES:
        with Sandbox(webhook=True) as sandbox, patch.dict(os.environ, sandbox.env()):
            for number in range(pools):
                sandbox.add_group(f"pool-{number}", nodes, max_size=2 * nodes)
            sandbox.run_schedule()
            if len(json.loads(timed("status", "--output", "json")[2])["pools"]) != pools:
                raise RuntimeError("status missed pools")
            for command in (("status",), ("doctor",), ("connect", "demo")):
                what = f"{command[0]}, {pools * nodes} nodes in {pools} pool{'s' * (pools > 1)}"
                rows.append(Row(what, "s", [timed(*command)[0] for _ in range(repeats)]))
    return rows
