"""A warm function's time from one notice to the cordon and to the fleet request, and its round trips."""

import time
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from bench._round_trips import slowed
from bench.rows import Row
from spotkeeper.values import Json
from spotkeeper_sandbox.sandbox import Sandbox
from spotkeeper_sandbox.waiting import until

SAMPLES = 2  # for each repeat
ROUND_TRIP = 0.03
LONG_ROUND_TRIP = 0.3  # for counting: calls that are sent together then overlap on a busy machine too
MOST_IN_SEQUENCE = 4


class Sample(NamedTuple):
    milliseconds: float
    in_sequence: int  # calls before the act's own


def run(repeats: int) -> Iterator[Row]:
    for function, act in (("drain", "the cordon"), ("compensate", "the fleet request")):
        count, title = repeats * SAMPLES, f"warm, notice to {act}"
        round_trips = [0] * count + [ROUND_TRIP] * count + [LONG_ROUND_TRIP] * SAMPLES
        _, *samples = _play(function, [0, *round_trips])  # the first opens the connections
        times = [each.milliseconds for each in samples]
        yield Row(title, "ms", times[:count], target="under 150 ms", met=median(times[:count]) < 150)
        yield Row(
            f"{title}, with {ROUND_TRIP * 1000:.0f} ms added to every call", "ms", times[count:-SAMPLES]
        )
        calls, target = [each.in_sequence for each in samples[-SAMPLES:]], f"at most {MOST_IN_SEQUENCE}"
        met = max(calls) <= MOST_IN_SEQUENCE
        yield Row(f"{title}: calls in sequence before it", "calls", calls, target=target, met=met)


def _play(function: str, round_trips: list[float]) -> list[Sample]:
    """Each function alone, as on Lambda, where the two do not share cores."""
    samples, cordons = list[Sample](), list[float]()

    def node_changed(before: Json | None, node: Json | None) -> None:
        if before and node and node["spec"].get("unschedulable") and not before["spec"].get("unschedulable"):
            cordons.append(time.time())

    def moments() -> list[float]:
        """Each with the act's own round trip."""
        fleets = [
            call.time + trips.seconds for call in sandbox.cloud.calls if call.operation == "CreateFleet"
        ]
        return cordons if function == "drain" else fleets

    with Sandbox(boot=1) as sandbox, slowed(sandbox) as trips:
        groups = [sandbox.add_group(f"pool-{n}", 3, on_demand_percent=0) for n in range(len(round_trips))]
        sandbox.run_schedule()
        sandbox.triggers.rules.clear()
        mirror = sandbox.cluster.mirror("/api/v1/nodes", node_changed)
        mirror.start()
        for (old, *_), seconds in zip(groups, round_trips, strict=True):
            [event] = sandbox.cloud.interrupt([old.id], announce=False)
            sandbox.cloud.clear_calls()
            cordons.clear()
            trips.seconds, trips.began, started = seconds, [], time.time()
            sandbox.lambdas.send(function, event)
            time.sleep(0.5)
            at = until(moments, "the function's first act")[0]
            samples.append(Sample((at - started) * 1000, trips.in_sequence(until=at - seconds)))
            trips.seconds = 0
            sandbox.cloud.crash([old.id])
            sandbox.lambdas.wait_idle()
        mirror.close()
    return samples
