"""Reading a cluster's layout, and making its placeholders what a plan says."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from spotkeeper.drain.api.pods import PODS
from spotkeeper.drain.model.occupancy import is_placeholder
from spotkeeper.drain.policy.verdicts import reason_to_leave
from spotkeeper.headroom import manifest, model
from spotkeeper.headroom.model import Footprint, HeadroomPlan, Layout, Load, Placeholder
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.scheduling import Node
from spotkeeper.kube.nodes import NODES, unless_deleted
from spotkeeper.names import CAPACITY_TYPE_LABEL, DELETION_COST, HEADROOM
from spotkeeper.values import Json, Market

DEPLOYMENTS = f"/apis/apps/v1/namespaces/{HEADROOM}/deployments"
PLACEHOLDERS = f"/api/v1/namespaces/{HEADROOM}/pods"
BOUND = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"


def deployments(api: Api) -> list[Json]:
    return list(api.items(DEPLOYMENTS, labelSelector=manifest.SHAPE_LABEL))


def pool_of(item: Json) -> str:
    """Of a placeholder or its Deployment."""
    return str(item["metadata"].get("annotations", {}).get(manifest.POOL_ANNOTATION, ""))


def read_nodes(api: Api, markets: Mapping[str, Market]) -> dict[str, Node]:
    """`markets` are by instance, and known before a Node says its own."""
    found = {}
    for node in map(Node.parse, api.items(NODES)):
        known = {CAPACITY_TYPE_LABEL: markets[node.instance_id]} if node.instance_id in markets else {}
        found[node.name] = replace(node, annotations={**node.annotations, **known})
    return found


def read_layout(api: Api, nodes: Mapping[str, Node], zonal: Collection[str]) -> Layout:
    """Pods are only counted, so that a large cluster takes little memory. `zonal` nodes have such volumes."""
    loads: dict[str, Load] = defaultdict(Load)
    placeholders, known = [], dict[Footprint, Footprint]()
    for raw in api.items(PODS, fieldSelector=BOUND):
        if not (pod := Pod.parse(raw)).live:
            continue
        if pod.namespace == HEADROOM and manifest.SHAPE_LABEL in pod.labels:
            placeholders.append(_placeholder(pod, pool_of(raw)))
        elif reason_to_leave(pod):
            loads[pod.node].overhead.update(dict(pod.constraints.requests))
        elif not is_placeholder(pod):
            need = Footprint.of(pod, zonal=bool(pod.claims) and pod.node in zonal)
            loads[pod.node].needs[known.setdefault(need, need)] += 1
    return Layout(nodes, dict(loads), tuple(placeholders))


def _placeholder(pod: Pod, pool: str) -> Placeholder:
    pods = pod.annotations.get(manifest.PODS_ANNOTATION, "")
    amounts = dict(pod.constraints.requests)
    amounts[model.PODS] = (int(pods) if pods.isdecimal() else 1) * model.ONE_POD
    return Placeholder(pod.name, pod.labels[manifest.SHAPE_LABEL], pool, pod.node, amounts)


def apply(api: Api, plan: HeadroomPlan, present: Collection[Json], nodes: Mapping[str, Node]) -> bool:
    """`present` are the pool's Deployments. Gives whether anything was changed."""
    new = {manifest.name_of(shape): shape for shape in plan.added}
    wanted = Counter(each.deployment for each in plan.kept)
    wanted.update({name: plan.added[shape] for name, shape in new.items()})
    before = {each["metadata"]["name"]: each["spec"]["replicas"] for each in present}
    for each in (each for each in plan.dropped if wanted[each.deployment]):
        with unless_deleted():
            if each.node in nodes and nodes[each.node].open:
                costs = {"metadata": {"annotations": {DELETION_COST: "-1"}}}
                api.patch(f"{PLACEHOLDERS}/{each.pod}", costs)
            else:  # no drain moves it
                api.delete(f"{PLACEHOLDERS}/{each.pod}")
    for name, replicas in before.items():
        with unless_deleted():
            if not wanted[name]:
                api.delete(f"{DEPLOYMENTS}/{name}")
            elif wanted[name] != replicas:
                api.patch(f"{DEPLOYMENTS}/{name}", {"spec": {"replicas": wanted[name]}})
    for name in sorted(new.keys() - before.keys()):
        try:
            api.create(DEPLOYMENTS, manifest.deployment(new[name], wanted[name]))
        except ClusterError as error:
            if error.status != 409:  # runs may overlap
                raise
    return before != dict(wanted)


def remove(api: Api, chosen: Callable[[str], bool]) -> None:
    """All placeholders of the `chosen` pools."""
    apply(api, HeadroomPlan(), [each for each in deployments(api) if chosen(pool_of(each))], {})
