"""Requests that fail behind the sandbox's load balancers, at their real pace, until a node has ended."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from bench._side_by_side import side_by_side
from bench.rows import Row
from spotkeeper.values import Json
from spotkeeper_sandbox.balancing.bindings import GATE_LABEL
from spotkeeper_sandbox.balancing.front import Front
from spotkeeper_sandbox.cloud.balancers import CLASSIC, NETWORK
from spotkeeper_sandbox.cloud.values import Instance
from spotkeeper_sandbox.cluster.objects import deployment, service, template
from spotkeeper_sandbox.sandbox import Sandbox
from spotkeeper_sandbox.waiting import until

REPEATS = 2
GROUP, START, DELAY = "pool", 3, 30
WAYS = MOVE, NOTICE, TERMINATION, COMMAND, PEER = (
    "a voluntary move",
    "a notice",
    "a scale-in",
    "a notice, `spotkeeper drain`",
    "a notice, `kubectl drain`",
)
HOOK = {"LifecycleHookName": "spotkeeper", "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"}
SERVICES = {
    "alb-ip": ("ClusterIP", None),
    "alb-instance": ("NodePort", "Cluster"),
    "alb-instance-local": ("NodePort", "Local"),
    "nlb-ip": ("LoadBalancer", "Cluster"),
    "nlb-instance": ("LoadBalancer", "Cluster"),
    "nlb-instance-local": ("LoadBalancer", "Local"),
    "classic": ("LoadBalancer", "Cluster"),
    "classic-local": ("LoadBalancer", "Local"),
    "group": ("NodePort", "Cluster"),
    "group-local": ("NodePort", "Local"),
}
ATTACHED = [name for name in SERVICES if name.startswith("group")]
TITLES = {
    "alb-ip": "ALB, IP targets",
    "alb-ip-gated": "ALB, IP targets, readiness gates",
    "alb-instance": "ALB, instance targets",
    "alb-instance-local": "ALB, instance targets, `Local`",
    "nlb-ip": "NLB, IP targets",
    "nlb-instance": "NLB, instance targets",
    "nlb-instance-local": "NLB, instance targets, `Local`",
    "classic": "Classic",
    "classic-local": "Classic, `Local`",
    "group": "Classic, attached to the group",
    "group-local": "Classic, attached to the group, `Local`",
}


def run(repeats: int) -> Iterator[Row]:
    outcomes = side_by_side({way: partial(play, way) for way in WAYS}, repeats)
    for kind, title in TITLES.items():
        for way, runs in outcomes.items():
            if failed := [each[kind] for each in runs if kind in each]:
                target, met = ("", None) if way == PEER else ("0", not any(failed))
                yield Row(title, "", failed, target=target, met=met, table="failed requests", column=way)


def play(way: str) -> dict[str, int]:
    """One replica behind each balancer, and 100 requests a second through each."""
    ours = way in (NOTICE, TERMINATION, MOVE)
    with Sandbox(functions=ours, schedule=60 if ours else None) as sandbox, ExitStack() as stack:
        for name in ATTACHED:
            sandbox.cloud.add_classic_balancer(name, DELAY)
        options: Json = {
            "LoadBalancerNames": ATTACHED,
            "LifecycleHookSpecificationList": [HOOK] * (way == TERMINATION),
        }
        (old,) = sandbox.add_group(GROUP, 1, on_demand_percent=0, zones=1, **options)
        front = stack.enter_context(Front(sandbox.cloud, sandbox.cluster))
        balancers = _build(sandbox, front, way == MOVE)
        if way != MOVE:  # which buys its own
            sandbox.cloud.client("autoscaling").set_desired_capacity(
                AutoScalingGroupName=GROUP, DesiredCapacity=2
            )
            until(lambda: len(list(sandbox.cluster.api.items("/api/v1/nodes"))) == 2, "a spare node")
        time.sleep(3)
        for each in balancers.values():
            front.settle(each, timeout=300)
        meters = {kind: stack.enter_context(front.meter(each)) for kind, each in balancers.items()}
        _remove(sandbox, old, way)
        until(lambda: not sandbox.cloud.instance(old.id).alive, "the instance to end", 900, every=1)
        time.sleep(CLASSIC.failures * CLASSIC.interval + 5)  # any health check has failed by then
        return {kind: requests.failed for kind, requests in meters.items()}


def _build(sandbox: Sandbox, front: Front, voluntary: bool) -> dict[str, str]:
    cluster, balancers = sandbox.cluster, dict[str, str]()
    for name, (kind, policy) in SERVICES.items():
        if voluntary and name == "group-local":  # it would block the move
            continue
        cluster.apply(service(name, type=kind, externalTrafficPolicy=policy))
        cluster.apply(deployment(name, 1, template(name, start=START)))
        if name in ATTACHED:
            front.forward(balancers.setdefault(name, name), name)
        elif name.startswith("classic"):
            balancers[name] = front.provision(name)
        elif name.startswith("nlb"):
            balancers[name] = front.bind(name, name.split("-")[1], NETWORK, DELAY)
        else:
            balancers[name] = front.bind(name, name.split("-")[1], delay=DELAY)
    gated = cluster.add_namespace("gated")
    cluster.kubectl("label", "namespace", gated, f"{GATE_LABEL}=enabled")
    cluster.apply(service("web"), namespace=gated)
    balancers["alb-ip-gated"] = front.bind("web", delay=DELAY, namespace=gated)
    cluster.apply(deployment("web", 1, template("web", start=START)), namespace=gated)
    cluster.settle()
    return balancers


def _remove(sandbox: Sandbox, old: Instance, way: str) -> None:
    scaling, node = sandbox.cloud.client("autoscaling"), old.private_dns
    if way == TERMINATION:
        scaling.terminate_instance_in_auto_scaling_group(
            InstanceId=old.id, ShouldDecrementDesiredCapacity=True
        )
    elif way == MOVE:
        tag = {"Key": "spotkeeper.io/on-demand-base", "Value": "1", "PropagateAtLaunch": False}
        scaling.create_or_update_tags(
            Tags=[{"ResourceId": GROUP, "ResourceType": "auto-scaling-group", **tag}]
        )
    else:
        sandbox.cloud.interrupt([old.id])
    if way == PEER:
        sandbox.cluster.kubectl("drain", node)
    elif way == COMMAND:
        command = [f"{sys.prefix}/bin/spotkeeper", "drain", node, "--deadline", "118"]
        subprocess.run(
            [*command, f"--kubeconfig={sandbox.cluster.kubeconfig}"], check=True, stdout=sys.stderr
        )
