"""50 notices for a self-managed group, beside `kubectl drain` and the control plane's own limit."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import median

from bench._storms import BOOT, DEFAULT_RATE, FIFTY, HIGH_RATE, NODE_MILLICPU, START, plays, workloads
from bench.rows import Row
from spotkeeper.drain.policy.grace import LEAST_GRACE, MARGIN_SECONDS
from spotkeeper.values import NOTICE_SECONDS, Json
from spotkeeper_sandbox.cluster.objects import is_serving
from spotkeeper_sandbox.cluster.plane import ControlPlane
from spotkeeper_sandbox.waiting import until

REPEATS = 2
PEER = "`kubectl drain`"
LAST_CALL = NOTICE_SECONDS - MARGIN_SECONDS - LEAST_GRACE
PODS = FIFTY.nodes * FIFTY.pods
HEADLINE = (
    f"{FIFTY.nodes} full nodes with {PODS:,} pods at once, at Kubernetes' default rates,"
    f" with a boot of {BOOT} s and a start of {START} s: replica-seconds lost"
)


def run(repeats: int) -> Iterator[Row]:
    for rate in (DEFAULT_RATE, HIGH_RATE):
        ours, peer = (plays(replace(FIFTY, rate=rate, alone=alone), repeats) for alone in (False, True))
        fast, table = rate == HIGH_RATE, f"controllers at {rate} requests a second"
        rows = [
            Row("all cordoned", "s", ours["cordoned"], peer["cordoned"], PEER),
            Row("all replacements requested", "s", ours["requested"]),
            Row(
                "replica-seconds lost",
                "",
                ours["lost"],
                peer["lost"],
                PEER,
                target="under 1,000" * fast,
                met=median(ours["lost"]) < 1000 if fast else None,
                headline=HEADLINE * (not fast),
            ),
            Row("the least that the control plane allows", "", [_least_loss(rate) for _ in range(repeats)]),
            Row(
                "workloads taken to zero",
                "",
                ours["at_zero"],
                peer["at_zero"],
                PEER,
                "0",
                not any(ours["at_zero"]),
            ),
            Row(
                "pods killed by the reclaim",
                "",
                ours["killed"],
                peer["killed"],
                PEER,
                "0",
                not any(ours["killed"]),
            ),
        ]
        if fast:
            held = plays(replace(FIFTY, headroom=True), repeats)["lost"]
            rows.append(Row("replica-seconds lost with headroom", "", held, target="0", met=not any(held)))
        yield from (replace(row, table=table) for row in rows)


def _least_loss(rate: int) -> float:
    """An idle control plane is asked for every pod at once, and gets its nodes after the boot.

    A pod that is Ready after the latest last call counts from then.
    """
    ready_at: dict[str, float] = {}

    def changed(_: Json | None, pod: Json | None) -> None:
        if pod and is_serving(pod):
            ready_at.setdefault(pod["metadata"]["uid"], time.monotonic())

    with ControlPlane(pod_start=START, controller_rate=rate) as plane, ThreadPoolExecutor(8) as threads:
        mirror = plane.mirror("/api/v1/pods", changed)
        mirror.start()
        plane.apply(*(_as_replica_set(each) for each in workloads(PODS, FIFTY.pods)))
        began = time.monotonic()
        time.sleep(BOOT)
        list(threads.map(lambda n: plane.add_node(f"node-{n}", f"{NODE_MILLICPU}m"), range(FIFTY.nodes)))
        until(lambda: len(ready_at) == PODS, "every pod", 600, every=1)
        mirror.close()
    return sum(max(0, at - began - LAST_CALL) for at in ready_at.values())


def _as_replica_set(deployment: Json) -> Json:
    spec = {key: deployment["spec"][key] for key in ("replicas", "selector", "template")}
    return deployment | {"kind": "ReplicaSet", "spec": spec}
