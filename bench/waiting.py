"""What a drain asks of AWS and Kubernetes while it waits for room, and how soon it acts on news."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from bench.rows import Row
from spotkeeper.aws.table import typed
from spotkeeper.capacity import bodies
from spotkeeper.capacity.model.departures import Cause, Departure
from spotkeeper.capacity.store import DEPARTURE
from spotkeeper.kube.model.pods import RELEASED
from spotkeeper.values import NOTICE_SECONDS
from spotkeeper_sandbox.cluster.objects import deployment, pod, template
from spotkeeper_sandbox.sandbox import CLUSTER, Sandbox
from spotkeeper_sandbox.waiting import until

SETTLING_SECONDS, COUNTED_SECONDS = 15, 40
FULL_NODES = 20
REQUESTS = re.compile(r'^apiserver_request_total\{.*resource="(\w+)".*verb="(\w+)".*\} (\S+)$', re.MULTILINE)
UNITS = {
    "reads of the table and of Nodes": "a second",
    "writes and reads of Leases": "a second",
    "all other calls": "a second",
    "from room on a full node to a hand-over": "s",
    "from a drain that only the table knows of to its cordon": "s",
}


def run(repeats: int) -> Iterator[Row]:
    with ProcessPoolExecutor(repeats, get_context("fork")) as processes:  # they only wait
        results = [each.result() for each in [processes.submit(_play) for _ in range(repeats)]]
    for (measure, unit), samples in zip(UNITS.items(), zip(*results, strict=True), strict=True):
        yield Row(measure, unit, samples)


def _play() -> list[float]:
    with Sandbox(boot=float("inf")) as sandbox:
        cluster = sandbox.cluster
        old, other = sandbox.add_group("pool", 2, on_demand_percent=0)
        cluster.apply(pod("filler", template("filler", cpu="1900m"), nodeName=other.private_dns))
        cluster.apply(deployment("web", 4, template("web", cpu="450m")))
        cluster.settle()
        for name in (cluster.add_node(f"full-{n}", cpu=2) for n in range(FULL_NODES)):
            cluster.apply(pod(name, template("filler", cpu="2"), nodeName=name))
        sandbox.run_schedule()
        idle = _rates(sandbox, COUNTED_SECONDS / 2)
        sandbox.cloud.interrupt([old.id])
        time.sleep(SETTLING_SECONDS)
        rates = {kind: max(0, n - idle.get(kind, 0)) for kind, n in _rates(sandbox, COUNTED_SECONDS).items()}
        polls = sum(rates.pop(kind, 0) for kind in ("dynamodb", "nodes"))
        leases = rates.pop("leases", 0)
        to_cordon = _seconds(
            lambda: _order_drain(sandbox, other.id),
            lambda: cluster.node(other.private_dns)["spec"].get("unschedulable"),
        )
        to_release = _seconds(
            lambda: cluster.api.delete(f"/api/v1/namespaces/default/pods/full-{FULL_NODES // 2}"),
            lambda: cluster.pods(RELEASED),
        )
        return [polls, leases, sum(rates.values()), to_release, to_cordon]


def _rates(sandbox: Sandbox, seconds: float) -> dict[str, float]:
    """Calls a second: to the API server by resource, and to AWS by service."""

    def count() -> Counter[str]:
        counts = Counter(call.service for call in sandbox.cloud.calls)
        for resource, verb, total in REQUESTS.findall(sandbox.cluster.kubectl("get", "--raw", "/metrics")):
            counts["watches" if verb == "WATCH" else resource] += int(float(total))
        return counts

    before = count()
    time.sleep(seconds)
    return {kind: calls / seconds for kind, calls in (count() - before).items()}


def _order_drain(sandbox: Sandbox, instance_id: str) -> None:
    """As reconcile does with a notice whose event was lost."""
    sandbox.cloud.interrupt([instance_id], announce=False)
    table = sandbox.stack.outputs["TableName"]
    now = time.time()
    departure = Departure(
        instance_id=instance_id,
        pool="pool",
        cluster=CLUSTER,
        cause=Cause.SPOT,
        noticed_at=now,
        deadline=now + NOTICE_SECONDS,
    )
    item = typed(**bodies.item(DEPARTURE, f"pool/{instance_id}", departure))
    sandbox.cloud.client("dynamodb").put_item(TableName=table, Item=item)
    sandbox.lambdas.send("drain", {"action": "resume", "cluster": CLUSTER})


def _seconds(act: Callable[[], object], done: Callable[[], object]) -> float:
    act()
    began = time.monotonic()
    until(done, "the drain to act", every=0.02)
    return time.monotonic() - began
