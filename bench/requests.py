"""Requests that fail when a real node departs, beside `kubectl drain`. docs/sandbox.md has the method."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import attrgetter

from bench._departures import (
    CLIENT,
    NOTICE,
    START,
    Departure,
    Scene,
    Site,
    by_kubectl,
    by_the_agent,
    by_the_stack,
)
from bench.rows import Row
from spotkeeper_sandbox.cluster.plane import ControlPlane
from spotkeeper_sandbox.real import agent
from spotkeeper_sandbox.real.traffic import Traffic
from spotkeeper_sandbox.sandbox import CLUSTER, Sandbox

DEFAULT_RATE = 20
PEERS = {
    Scene.NOTICE: Scene.PEER_WITHOUT_ROOM,
    Scene.FALLBACK: Scene.PEER_WITHOUT_ROOM,
    Scene.RETURN: Scene.PEER_WITH_ROOM,
    Scene.AGENT: Scene.PEER_WITH_ROOM,
}
# Three pools depart side by side. Each has its own types, so that spot can sell out for one alone.
TYPES = (("m5.large", "m5a.large"), ("m6i.large", "c5.large"), ("m5d.large", "r5.large"))
RAW, RETRIED = attrgetter("failed"), attrgetter("failed_after_retry")
HEADLINE = (
    f"spot notices cut to {NOTICE} s on real nodes, with no spare room, a boot of about 5 s and a start of "
    f"{START} s, at Kubernetes' default rates: requests that fail"
)

Results = Mapping[Scene, list[Departure]]


def run(repeats: int) -> Iterator[Row]:
    results = _play(repeats)
    for table, failed in (("failed requests", RETRIED), ("failed requests, with no retry", RAW)):
        for scene in PEERS:
            yield _row(results, scene, table, failed)
    calm = results[Scene.CALM]  # one stream, which lasts through all runs
    if any(traffic.failed for traffic in calm[0].values()):
        raise RuntimeError("requests failed on a node that stayed, so the machine was too busy")


def _play(rounds: int) -> Results:
    results: Results = {scene: [] for scene in Scene}
    # The agent has a cluster of its own, or the stack's function might carry out its drains.
    with (
        ControlPlane(CLUSTER, real_nodes=True, controller_rate=DEFAULT_RATE) as plane,
        Sandbox(plane, real_nodes=True, boot=0, schedule=5) as sandbox,
        ControlPlane(real_nodes=True, controller_rate=DEFAULT_RATE) as apart,
    ):

        def pools(lane: int) -> None:
            for number in range(lane, rounds, len(TYPES)):
                by_the_stack(sandbox, Site(sandbox.cluster, f"pool-{number}", results), TYPES[lane])

        for cluster in (sandbox.cluster, apart):
            cluster.add_node(CLIENT)
        apart.machines.add_image(agent.image())
        calm = Site(sandbox.cluster, "calm", results)
        calm.add_node()
        calm.deploy()
        lanes: list[Callable[[], None]] = [
            partial(by_kubectl, Site(sandbox.cluster, "peer", results), rounds),
            partial(by_the_agent, Site(apart, "agent", results), rounds),
            *(partial(pools, number) for number in range(min(rounds, len(TYPES)))),
        ]
        with calm.measured(Scene.CALM, rate=2.5), ThreadPoolExecutor(len(lanes)) as threads:
            for each in [threads.submit(lane) for lane in lanes]:
                each.result()
    return results


def _row(results: Results, scene: Scene, table: str, failed: Callable[[Traffic], int]) -> Row:
    sides = results[scene], results[PEERS[scene]]
    ours, peer = ([sum(map(failed, one.values())) for one in side] for side in sides)
    sent, peer_sent = (sum(each.sent for one in side for each in one.values()) for side in sides)
    # A connection that is kept alive must break when its server stops.
    target, met = ("", None) if failed is RAW else ("0", not any(ours))
    headline = HEADLINE if (scene, failed) == (Scene.NOTICE, RETRIED) else ""
    return Row(scene, "", ours, peer, "`kubectl drain`", target, met, (sent, peer_sent), headline, table)
