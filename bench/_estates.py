"""A drawn cluster of any size, written straight to an API server whose controllers have been ended."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from random import Random
from typing import TypeVar

from bench._copies import copy_of, store
from spotkeeper.values import Json
from spotkeeper_sandbox.cluster import objects, statuses
from spotkeeper_sandbox.cluster.plane import ControlPlane

T = TypeVar("T")

PODS_PER_NODE = 30
PODS_PER_NAMESPACE = 500
TYPES = ("m6i.2xlarge", "m6a.2xlarge", "m7i.2xlarge", "r6i.2xlarge", "r6a.2xlarge", "c6i.2xlarge")
ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")
ZONE, HOSTNAME = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
HASH = "7d9c6b5f48"


@dataclass
class _Node:
    name: str
    zone: str
    millicores: int = 0


@dataclass
class _Workload:
    namespace: str
    name: str
    stateful: bool
    template: Json
    start: int
    recreate: bool
    service: bool
    budget: bool
    nodes: list[str] = field(default_factory=list)


class _Dice(Random):
    def pick(self, weights: dict[T, float]) -> T:
        return self.choices(list(weights), list(weights.values()))[0]


def build(cluster: ControlPlane, pods: int) -> int:
    """Four nodes in five are spot, and few have room left. Gives the number of workloads."""
    dice = _Dice(pods)
    nodes = [
        _Node(f"ip-10-0-{n // 250}-{n % 250}.ec2.internal", ZONES[n % len(ZONES)])
        for n in range(-(-pods // PODS_PER_NODE))
    ]
    workloads = list(_draw(dice, pods, nodes))
    for namespace in {each.namespace for each in workloads}:
        cluster.add_namespace(namespace)
    cluster.freeze()
    for node in nodes:
        market = dice.pick({"SPOT": 4, "ON_DEMAND": 1})
        labels = {ZONE: node.zone, "eks.amazonaws.com/capacityType": market}
        labels["node.kubernetes.io/instance-type"] = dice.choice(TYPES)
        cpu = node.millicores + dice.pick({0: 4, 100: 3, 300: 2, 1000: 1})
        _add_node(cluster, node.name, labels, {"cpu": f"{cpu}m", "memory": "64Gi", "pods": "58"})
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda each: _write(cluster, each), workloads))
    return len(workloads)


def _draw(dice: _Dice, pods: int, nodes: list[_Node]) -> Iterator[_Workload]:
    placed = number = 0
    while placed < pods:
        name, millicores = f"service-{number}", dice.pick({50: 2, 100: 4, 250: 3, 500: 2, 1000: 1})
        rule = dice.pick({None: 17, HOSTNAME: 2, ZONE: 1})
        replicas = min(
            pods - placed, len(nodes), dice.pick({1: 30, 2: 25, 3: 20, 5: 10, 10: 8, 30: 5, 100: 2})
        )
        grace = dice.pick({30: 16, 60: 2, 10: 1, 300: 1})
        workload = _Workload(
            f"team-{placed // PODS_PER_NAMESPACE}",
            name,
            stateful=dice.random() < 0.1,
            template=_template(name, millicores, grace, dice.pick({0: 3, 5: 1}), rule),
            start=round(dice.lognormvariate(2.5, 0.8)),
            recreate=dice.random() < 0.05,
            service=dice.random() < 0.8,
            budget=replicas > 1 and dice.random() < 0.4,
        )
        first = dice.randrange(len(nodes) - replicas + 1)
        for node in nodes[first : first + replicas] if rule else dice.choices(nodes, k=replicas):
            node.millicores += millicores
            workload.nodes.append(node.name)
        placed, number = placed + replicas, number + 1
        yield workload


def _template(name: str, millicores: int, grace: int, pause: int, rule: str | None) -> Json:
    own = {"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": rule}
    rules: dict[str | None, Json] = {
        HOSTNAME: {
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [own]}}
        },
        ZONE: {"topologySpreadConstraints": [own | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]},
    }
    template = objects.template(name, cpu=f"{millicores}m", grace=grace, spec=rules.get(rule))
    [container] = template["spec"]["containers"]
    container["resources"]["requests"]["memory"] = f"{2 * millicores}Mi"
    container["env"] = [{"name": f"SETTING_{n}", "value": f"value of setting {n}"} for n in range(5)]
    container["ports"] = [{"containerPort": 8080, "name": "http"}]
    container["readinessProbe"] = {"httpGet": {"path": "/ready", "port": "http"}}
    if pause:
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": pause}}}
    return template


def _add_node(cluster: ControlPlane, name: str, labels: dict[str, str], room: Json) -> None:
    status = {"capacity": room, "allocatable": room, "conditions": [statuses.condition("Ready", "True")]}
    metadata = {"name": name, "labels": labels | {HOSTNAME: name}}
    cluster.api.create("/api/v1/nodes", {"metadata": metadata, "status": status})
    cluster.api.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": None}})


def _write(cluster: ControlPlane, workload: _Workload) -> None:
    name, replicas, template = workload.name, len(workload.nodes), workload.template

    def create(root: str, kind: str, item: Json, status: Json | None = None, **metadata: object) -> Json:
        path = f"{root}/namespaces/{workload.namespace}/{kind}"
        made = cluster.api.create(path, item | {"metadata": item["metadata"] | metadata})
        if status:
            cluster.api.patch(f"{path}/{made['metadata']['name']}/status", {"status": status})
        return {key: made[key] for key in ("apiVersion", "kind")} | {
            "name": made["metadata"]["name"],
            "uid": made["metadata"]["uid"],
            "controller": True,
        }

    labels = template["metadata"]["labels"]
    if workload.stateful:
        owner = create("/apis/apps/v1", "statefulsets", objects.stateful_set(name, replicas, template))
    else:
        strategy = {"type": "Recreate" if workload.recreate else "RollingUpdate"}
        deployment = objects.deployment(name, replicas, template, strategy=strategy)
        owner = create("/apis/apps/v1", "deployments", deployment, {"observedGeneration": 1})
        labels = labels | {"pod-template-hash": HASH}
        revision = objects.replica_set(name, replicas, template)
        owner = create(
            "/apis/apps/v1",
            "replicasets",
            revision,
            name=f"{name}-{HASH}",
            labels=labels,
            ownerReferences=[owner],
        )
    _write_pods(cluster, workload, labels, owner)
    if workload.service:
        create("/api/v1", "services", objects.service(name))
    if workload.budget:
        counted = {"currentHealthy": replicas, "expectedPods": replicas, "desiredHealthy": replicas - 1}
        budget = objects.budget(name, maxUnavailable=1)
        create("/apis/policy/v1", "poddisruptionbudgets", budget, counted | {"disruptionsAllowed": 1})


def _write_pods(cluster: ControlPlane, workload: _Workload, labels: Json, owner: Json) -> None:
    dice, path = Random(workload.name), f"/api/v1/namespaces/{workload.namespace}/pods"
    pod = objects.pod(name := f"{owner['name']}-0", workload.template, nodeName=workload.nodes[0])
    states = [_running(pod, workload.start * dice.uniform(0.8, 1.2)) for _ in workload.nodes]
    metadata = pod["metadata"] | {"labels": labels, "ownerReferences": [owner]}
    cluster.api.create(path, pod | {"metadata": metadata})
    first = cluster.api.patch(f"{path}/{name}/status", {"status": states[0]})
    copies = [
        copy_of(first, f"{owner['name']}-{number}", node) | {"status": first["status"] | states[number]}
        for number, node in enumerate(workload.nodes)
    ]
    store(cluster, copies[1:])


def _running(pod: Json, took: float) -> Json:
    began = statuses.timestamp(ago=took)
    status = statuses.running(pod | {"status": {}}, "100.64.0.1", began, ready=True)
    status["conditions"].append(statuses.condition("PodScheduled", "True", at=began))
    return status
