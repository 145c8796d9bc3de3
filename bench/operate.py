"""The commands that work on a stack, in an account of the usual size and in one ten times as large."""

import json
import os
import random
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import median
from unittest.mock import patch

from bench._command import growth_rows, on_terminal, timed
from bench.rows import Row
from spotkeeper.aws.session import Aws
from spotkeeper.aws.table import Table
from spotkeeper.capacity.model.departures import Cause, Departure
from spotkeeper.capacity.store import Store
from spotkeeper.history.archive import Archive
from spotkeeper.history.model import Day, Usage
from spotkeeper.history.policy import entry_of
from spotkeeper.losses import Loss, Losses
from spotkeeper.values import DAY
from spotkeeper_sandbox.cluster.objects import deployment, template
from spotkeeper_sandbox.sandbox import CLUSTER, Sandbox

POOLS = (2, 20)
NODES, WORKLOADS, INTERRUPTIONS = 25, 10, 5  # of each pool; the last is for a day
DAYS = 30  # of history
FIRST_FINDING, FIRST_SECONDS = "`doctor`, to its first finding on a terminal", 1


def run(repeats: int) -> list[Row]:
    sizes = {f"{pools} pools of {NODES} nodes": _time_commands(pools, repeats) for pools in POOLS}
    return [
        replace(row, target=f"under {FIRST_SECONDS} s", met=median(row.ours) < FIRST_SECONDS)
        if row.measure == FIRST_FINDING
        else row
        for row in growth_rows(sizes)
    ]


def _time_commands(pools: int, repeats: int) -> dict[str, list[float]]:
    samples, names = defaultdict(list), [f"pool-{number}" for number in range(pools)]
    with Sandbox(webhook=True) as sandbox, patch.dict(os.environ, sandbox.env()):
        machines = [each for name in names for each in sandbox.add_group(name, NODES, max_size=2 * NODES)]
        _add_workloads(sandbox, pools * WORKLOADS)
        _add_history(Archive(Store(Table(Aws(), sandbox.stack.outputs["TableName"]))), names)
        sandbox.run_schedule()
        if len(json.loads(timed("status", "--output", "json")[2])["pools"]) != pools:
            raise RuntimeError("status missed pools")
        if not json.loads(timed("report", "--output", "json")[2])["figures"]["interruptions"]["value"]:
            raise RuntimeError("report missed the history")
        node = next(each.private_dns for each in machines if each.market == "spot")
        for _ in range(repeats):
            for measure, seconds in _round(node, names):
                samples[measure].append(seconds)
    return samples


def _round(node: str, pools: list[str]) -> Iterator[tuple[str, float]]:
    """It ends as it began, with every pool connected."""
    yield "`--version`, with the stack's", timed("--version")[0]
    yield "`status`", timed("status")[0]
    yield "`status NODE`", timed("status", node)[0]
    yield f"`report`, of {DAYS} days", timed("report")[0]
    yield "`report --output html`", timed("report", "--output", "html")[0]
    began = time.perf_counter()
    shown = [time.perf_counter() for text in on_terminal("doctor") if re.search(r"  (ok  |warn|note)", text)]
    yield FIRST_FINDING, shown[0] - began
    yield "`doctor`, to its end", time.perf_counter() - began
    yield "`drill NODE`, to its question", timed("drill", node, error="nothing was changed")[0]
    connect = ("connect", CLUSTER, *(f"--group={name}" for name in pools))
    yield "`connect --print`, of every pool", timed(*connect, "--print")[0]
    yield "`connect --undo`, of the cluster", timed("connect", CLUSTER, "--undo", "--yes")[0]
    yield "`connect`, of every pool, after that undo", timed(*connect)[0]
    yield "`connect` again, with nothing to change", timed(*connect)[0]


def _add_workloads(sandbox: Sandbox, number: int) -> None:
    draw, cluster = random.Random(0), sandbox.cluster
    cluster.kubelet.start_seconds = 0
    for name in (f"app-{each}" for each in range(number)):
        cluster.apply(deployment(name, draw.choice((1, 2, 2, 3, 5, 12)), template(name, cpu="50m")))
    cluster.settle(timeout=300)


def _add_history(archive: Archive, pools: list[str]) -> None:
    draw, today = random.Random(0), int(time.time() // DAY)

    def interruption(pool: str, day: int) -> Departure:
        at, id = (day + draw.random()) * DAY, f"i-{draw.getrandbits(68):017x}"
        workload = f"app-{draw.randrange(len(pools) * WORKLOADS)}"
        loss = Loss(
            namespace="default", kind="Deployment", name=workload, before=2, fewest=1, seconds_short=9
        )
        lost = Losses.of([loss] if draw.random() < 0.2 else [])
        known = Departure(
            instance_id=id, pool=pool, cluster=CLUSTER, cause=Cause.SPOT, noticed_at=at, node=id
        )
        return replace(known, lost=lost, deadline=at + 120, drained_at=at + 60, closed_at=at + 180)

    for day in range(today - DAYS, today):
        usage = {pool: Usage(hours=24, saved=draw.uniform(30, 50)) for pool in pools}
        entries = tuple(entry_of(interruption(pool, day)) for pool in pools * INTERRUPTIONS)
        archive.save_day(Day(number=day, hours=24, pools=usage, entries=entries))
