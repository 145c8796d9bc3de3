"""What we write on a pool's Nodes. cluster-autoscaler balances only groups whose nodes' labels all agree.

So a node's market is an annotation, and also a label only in a cluster whose pods are placed by it.
"""

from collections.abc import Iterable, Iterator

from pydantic_core import to_json

from spotkeeper.drain.api.pods import PODS
from spotkeeper.kube import nodes
from spotkeeper.kube.client import Api
from spotkeeper.kube.model.markets import capacity_labels, unpinned
from spotkeeper.kube.model.pods import HASH_LABEL
from spotkeeper.kube.model.scheduling import REQUIRED
from spotkeeper.names import CAPACITY_TYPE_LABEL, INSTANCE_ID_ANNOTATION, INSTANCE_ID_LABEL
from spotkeeper.values import Json, Market

SEARCH_MINUTES = 15  # between looks at all pods, for one that merely prefers a market
_MARKET_KEYS = tuple(capacity_labels(Market.SPOT))
_PLACING = ("nodeSelector", "affinity", "topologySpreadConstraints")
_WORKLOADS = (
    "/apis/apps/v1/daemonsets",
    "/apis/batch/v1/cronjobs",
    "/apis/apps/v1/statefulsets",
    "/apis/apps/v1/deployments",
)


def is_market_selected(api: Api, known: Iterable[Json], now: float) -> bool:
    """Whether a pod or a template names one of our market labels.

    A pod that requires a missing label has no node. A DaemonSet that does so has no pod.
    """
    labelled = any(CAPACITY_TYPE_LABEL in node["metadata"].get("labels", {}) for node in known)
    everywhere = labelled or now // 60 % SEARCH_MINUTES == 0
    return any(_names_market([*map(spec.get, _PLACING)]) for _, spec in _pod_specs(api, everywhere))


def requiring_market(api: Api) -> Iterator[str]:
    """The workloads, and the pods of no other kind of controller, that need one of our market labels."""
    for metadata, spec in _pod_specs(api, everywhere=True):
        owners = {each["kind"] for each in metadata.get("ownerReferences", ())}
        spec = unpinned(spec, metadata.get("annotations", {}))
        required = [
            spec.get("nodeSelector"),
            spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED),
            [
                c
                for c in spec.get("topologySpreadConstraints", ())
                if c["whenUnsatisfiable"] == "DoNotSchedule"
            ],
        ]
        listed = owners & {"DaemonSet", "StatefulSet"} or HASH_LABEL in metadata.get("labels", {})
        if _names_market(required) and not listed:
            yield f"{metadata['namespace']}/{metadata['name']}"


def _names_market(rules: object) -> bool:
    text = to_json(rules).decode()
    return any(f'"{key}"' in text for key in _MARKET_KEYS)


def _pod_specs(api: Api, everywhere: bool) -> Iterator[tuple[Json, Json]]:
    """Each with the metadata of the object that holds it."""
    for path in _WORKLOADS if everywhere else _WORKLOADS[:1]:
        for each in api.items(path):
            yield each["metadata"], each["spec"].get("jobTemplate", each)["spec"]["template"]["spec"]
    pods = api.items(PODS, fieldSelector="" if everywhere else "spec.nodeName=")
    yield from ((pod["metadata"], pod["spec"]) for pod in pods)


def is_described(node: Json, market: Market) -> bool:
    return bool(node["metadata"].get("annotations", {}).get(CAPACITY_TYPE_LABEL) == market)


def describe(api: Api, node: Json, market: Market, selected: bool) -> None:
    labels = capacity_labels(market) if selected else dict.fromkeys(_MARKET_KEYS)
    _write(api, node, labels | {INSTANCE_ID_LABEL: nodes.instance_id_of(node)}, {CAPACITY_TYPE_LABEL: market})


def describe_like_others(api: Api, node: Json, market: Market) -> None:
    describe(
        api, node, market, bool(api.get(nodes.NODES, labelSelector=CAPACITY_TYPE_LABEL, limit=1)["items"])
    )


def identify(api: Api, node: Json, instance_id: str) -> None:
    """For a Node whose providerID names no instance."""
    _write(api, node, {INSTANCE_ID_LABEL: instance_id}, {INSTANCE_ID_ANNOTATION: instance_id})


def migrate(api: Api, node: Json) -> None:
    """Release 0.1.0 wrote that annotation's key as a label, which made each node unlike any other."""
    _write(api, node, {INSTANCE_ID_ANNOTATION: None}, {})


def _write(api: Api, node: Json, labels: Json, annotations: Json) -> None:
    wanted, meta = {"labels": labels, "annotations": annotations}, node["metadata"]
    changes = {
        field: changed
        for field, values in wanted.items()
        if (changed := {k: v for k, v in values.items() if meta.get(field, {}).get(k) != v})
    }
    if changes:
        api.patch(nodes.node_path(nodes.name_of(node)), {"metadata": changes})
