"""A warm function's time from one notice to the cordon and to the fleet request, and its round trips."""

import time
from statistics import median

from bench.rows import Row
from spotkeeper.values import Json
from spotkeeper_sandbox.sandbox import Sandbox
from spotkeeper_sandbox.waiting import until

SAMPLES = 3  # for each repeat


def run(repeats: int) -> list[Row]:
    samples = [_play(function, repeats * SAMPLES) for function in ("drain", "compensate")]
    rows = []
    for title, (milliseconds, trips) in zip(("the cordon", "the fleet request"), samples, strict=True):
        met = median(milliseconds) < 150
        rows.append(Row(f"warm, notice to {title}", "ms", milliseconds, target="under 150 ms", met=met))
        rows.append(Row(f"warm, notice to {title}: AWS calls before it", "calls", trips))
    return rows


def _play(function: str, count: int) -> tuple[list[float], list[float]]:
    """Each function alone, as on Lambda, where the two do not share cores."""
    milliseconds, trips, cordons = list[float](), list[float](), list[float]()

    def node_changed(before: Json | None, node: Json | None) -> None:
        if before and node and node["spec"].get("unschedulable") and not before["spec"].get("unschedulable"):
            cordons.append(time.time())

    def moments() -> list[float]:
        fleets = [call.time for call in sandbox.cloud.calls if call.operation == "CreateFleet"]
        return cordons if function == "drain" else fleets

    with Sandbox(boot=1) as sandbox:
        groups = [sandbox.add_group(f"pool-{n}", 3, on_demand_percent=0) for n in range(count + 1)]
        sandbox.run_schedule()
        sandbox.triggers.rules.clear()
        mirror = sandbox.cluster.mirror("/api/v1/nodes", node_changed)
        mirror.start()
        for old, *_ in groups:
            [event] = sandbox.cloud.interrupt([old.id], announce=False)
            sandbox.cloud.clear_calls()
            cordons.clear()
            started = time.time()
            sandbox.lambdas.send(function, event)
            time.sleep(0.5)
            at = until(moments, "the function's first act")[0]
            milliseconds.append((at - started) * 1000)
            trips.append(sum(call.time < at for call in sandbox.cloud.calls))
            sandbox.cloud.crash([old.id])
            sandbox.lambdas.wait_idle()
        mirror.close()
    return milliseconds[1:], trips[1:]  # the first opens the connections
