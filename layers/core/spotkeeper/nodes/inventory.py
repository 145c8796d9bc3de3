"""The cluster's nodes as machines: each one's instance and market, and whether volumes tie it to a zone."""

from collections.abc import Collection, Iterator

from spotkeeper.kube import nodes
from spotkeeper.kube.client import Api
from spotkeeper.kube.model.markets import capacity_labels
from spotkeeper.names import INSTANCE_ID_LABEL
from spotkeeper.values import Json, Market

IDS_IN_A_SELECTOR = 100


def nodes_of(api: Api, instance_ids: Collection[str]) -> dict[str, Json]:
    """By instance. Only nodes that we have not labelled yet are searched through."""
    found: dict[str, Json] = {}
    # A node that is labelled between the first two lists is in neither, hence the third.
    for by_label in (True, False, True):
        if missing := sorted(set(instance_ids) - found.keys()):
            for selector in _selectors(missing) if by_label else [f"!{INSTANCE_ID_LABEL}"]:
                listed = api.items(nodes.NODES, labelSelector=selector)
                found |= {id: node for node in listed if (id := nodes.instance_id_of(node) or "") in missing}
    return found


def _selectors(ids: list[str]) -> Iterator[str]:
    for start in range(0, len(ids), IDS_IN_A_SELECTOR):
        yield f"{INSTANCE_ID_LABEL} in ({','.join(ids[start : start + IDS_IN_A_SELECTOR])})"


def all_nodes(api: Api) -> dict[str, Json]:
    """By instance, cut down to what upkeep reads: most of a Node is its images and managed fields."""
    found = {}
    for node in api.items(nodes.NODES):
        if id := nodes.instance_id_of(node):
            meta, conditions = node["metadata"], node.get("status", {}).get("conditions") or ()
            meta.pop("managedFields", None)
            states = [{"type": each["type"], "status": each["status"]} for each in conditions]
            found[id] = {"metadata": meta, "spec": node["spec"], "status": {"conditions": states}}
    return found


def label(api: Api, node: Json, market: Market) -> None:
    wanted = capacity_labels(market) | {INSTANCE_ID_LABEL: nodes.instance_id_of(node)}
    labels = node["metadata"].get("labels", {})
    if any(labels.get(key) != value for key, value in wanted.items()):
        api.patch(nodes.node_path(nodes.name_of(node)), {"metadata": {"labels": wanted}})


def takes_pods(node: Json | None) -> bool:
    return node is not None and nodes.is_ready(node) and not node["spec"].get("unschedulable")


def nodes_with_zonal_volumes(api: Api) -> set[str]:
    claims: dict[str, set[str]] = {}
    for volume in api.items("/api/v1/persistentvolumes"):
        claim = volume["spec"].get("claimRef")
        if claim and _is_zonal(volume):
            claims.setdefault(claim["namespace"], set()).add(claim["name"])
    return {
        pod["spec"]["nodeName"]
        for namespace, names in claims.items()
        for pod in api.items(f"/api/v1/namespaces/{namespace}/pods", fieldSelector="spec.nodeName!=")
        if any(
            v.get("persistentVolumeClaim", {}).get("claimName") in names
            for v in pod["spec"].get("volumes", ())
        )
    }


def _is_zonal(volume: Json) -> bool:
    terms = volume["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", ())
    keys = [rule["key"] for term in terms for rule in term.get("matchExpressions", ())]
    return any(key.endswith("/zone") for key in (*keys, *volume["metadata"].get("labels", ())))
