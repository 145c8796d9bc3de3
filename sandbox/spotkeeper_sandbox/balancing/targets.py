"""Which targets each controller wants registered."""

from collections.abc import Iterator

from spotkeeper.values import Json
from spotkeeper_sandbox.balancing.bindings import service_of
from spotkeeper_sandbox.balancing.view import View
from spotkeeper_sandbox.cluster.objects import selects
from spotkeeper_sandbox.neighbours.objects import AUTOSCALER_TAINT, EXCLUDED, KARPENTER_TAINT, has_taint


def of_binding(binding: Json, view: View) -> set[str]:
    """The AWS Load Balancer Controller. With nothing Ready it keeps what it has lost touch with."""
    if service_of(binding) not in view.services:
        return set()
    found = list(_pods(binding, view) if binding["spec"]["targetType"] == "ip" else _nodes(binding, view))
    ready = {id for id, status in found if status == "True"}
    return ready or {id for id, status in found if status == "Unknown"}


def of_classic(view: View) -> set[str]:
    """Kubernetes' service controller leaves a node that is not Ready to the health checks."""
    return {id for id, node in view.instances.items() if _takes_traffic(node, AUTOSCALER_TAINT)}


def _pods(binding: Json, view: View) -> Iterator[tuple[str, str]]:
    """A pod that waits only for its readiness gates is registered too, or they would never open."""
    pods, nodes = view.pods, view.nodes
    for endpoint in view.endpoints(service_of(binding)):
        address, conditions = endpoint["addresses"][0], endpoint["conditions"]
        if conditions.get("ready", True):
            yield address, "True"
        elif _status(pods.get(address, {}), "ContainersReady") == "True":
            status = _status(nodes.get(endpoint["nodeName"], {}), "Ready")
            if status != "True" or not conditions.get("terminating"):
                yield address, status


def _nodes(binding: Json, view: View) -> Iterator[tuple[str, str]]:
    for id, node in view.instances.items():
        chosen = selects(binding["spec"].get("nodeSelector", {}), node["metadata"]["labels"])
        if chosen and _takes_traffic(node, AUTOSCALER_TAINT, KARPENTER_TAINT):
            yield id, _status(node, "Ready")


def _takes_traffic(node: Json, *taints: str) -> bool:
    return not has_taint(node, *taints) and EXCLUDED not in node["metadata"]["labels"]


def _status(item: Json, kind: str) -> str:
    conditions = item.get("status", {}).get("conditions", [])
    return next((each["status"] for each in conditions if each["type"] == kind), "False")
