"""Freeing the pods and volumes of a Node whose instance is down."""

from spotkeeper.drain.api.marks import OURS
from spotkeeper.kube.client import Api
from spotkeeper.kube.nodes import has_taint, name_of, node_path, taints_but, unless_deleted, update
from spotkeeper.values import Json

OUT_OF_SERVICE = {"key": "node.kubernetes.io/out-of-service", "value": OURS, "effect": "NoExecute"}


def clear_dead_node(api: Api, node: Json, terminated: bool) -> None:
    """Free the pods and volumes of a node that EC2 says is down. On a live one this would corrupt data."""
    from spotkeeper.drain.api import pods

    def change(node: Json) -> Json | None:
        taints = node["spec"].get("taints", [])
        if any(taint["key"] == OUT_OF_SERVICE["key"] for taint in taints):
            return None
        return {"spec": {"taints": [*taints, OUT_OF_SERVICE]}}

    name, uid = name_of(node), node["metadata"]["uid"]
    with unless_deleted():
        # A new instance may have registered under the dead one's name.
        if api.get(node_path(name))["metadata"]["uid"] != uid:
            return
        update(api, node, change)
        for pod in pods.pods_on(api, name):
            # A DaemonSet would replace its pod on a node that stays, on every call.
            if terminated or not (pod.owner and pod.owner.kind in ("DaemonSet", "Node")):
                pods.delete(api, pod, grace=0)
        if terminated:
            api.delete(node_path(name), {"preconditions": {"uid": uid}})


def revive(api: Api, node: Json) -> None:
    """Lift our out-of-service taint from a node whose instance runs again."""

    def change(node: Json) -> Json | None:
        lifted = {"spec": {"taints": taints_but(node, OUT_OF_SERVICE)}}
        return lifted if has_taint(node, OUT_OF_SERVICE) else None

    update(api, node, change)
