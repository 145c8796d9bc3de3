"""Whether a cluster calls the guard, and which of the nodes that other tools drain it leaves out."""

from collections.abc import Iterator, Mapping

from spotkeeper.checks.access import connect_again
from spotkeeper.checks.findings import Check, Cover, Finding, digest, failure, fine, warning
from spotkeeper.guard.registration import NAME, REGISTRATION
from spotkeeper.kube.client import Api
from spotkeeper.kube.model.markets import market_of
from spotkeeper.kube.nodes import name_of
from spotkeeper.names import NODE_GROUP_LABEL, NODE_POOL_LABEL
from spotkeeper.values import Json, Market, some

_AUTO_MODE = ("eks.amazonaws.com/compute-type", "auto")
_TURN_ON = "deploy the stack with EnableGuard=true, and"


def check_registration(api: Api, cluster: str, expected: str | None) -> Iterator[Finding]:
    """`expected` is the digest of its URL: "" while the guard is off, and None where any will do."""
    listed = api.items(REGISTRATION.rpartition("/")[0], fieldSelector=f"metadata.name={NAME}")
    hooks = (hook for each in listed for hook in each.get("webhooks", ()))
    found = next((digest(hook["clientConfig"].get("url", "")) for hook in hooks), None)
    fix, harm = connect_again(cluster), "so other tools' drains stop pods before their successors serve"
    if expected == "":
        yield warning(Check.GUARD, f"the guard is off, {harm}", f"{_TURN_ON} {fix}")
        if found:
            yield warning(Check.GUARD, "a guard is registered, but the stack's is off", fix)
    elif found and expected in (None, found):
        yield fine(Check.GUARD, "the cluster asks the guard about each eviction")
    else:
        state = "points at another address" if found else "is not registered"
        yield failure(Check.GUARD, f"the guard {state}, {harm}", fix)


def drained_by(node: Json) -> str | None:
    """The tool that drains this node by itself."""
    labels = node["metadata"].get("labels", {})
    if _AUTO_MODE in labels.items():
        return "Auto Mode"
    return "Karpenter" if NODE_POOL_LABEL in labels else "EKS" if NODE_GROUP_LABEL in labels else None


def is_spot(node: Json) -> bool:
    return market_of(node["metadata"].get("labels", {})) is Market.SPOT


def left_out(nodes: Mapping[str, Json], cover: Cover) -> list[Json]:
    """`nodes` are by instance."""
    covered = set(nodes if cover.all_nodes else cover.pooled) if cover.guard else set()
    return [node for id, node in nodes.items() if drained_by(node) and id not in covered]


def describe(nodes: list[Json]) -> str:
    return some(sorted(f"{name_of(node)} ({drained_by(node)})" for node in nodes))


def check_coverage(cluster: str, nodes: Mapping[str, Json], cover: Cover) -> Iterator[Finding]:
    """Whoever turned the guard off has chosen that for drains that can wait, but a reclaim cannot."""
    fix = connect_again(cluster, "--all-nodes")
    if exposed := [node for node in left_out(nodes, cover) if cover.guard or is_spot(node)]:
        message = f"the guard does not cover nodes that another tool drains: {describe(exposed)}"
        yield failure("coverage", message, fix if cover.guard else f"{_TURN_ON} {fix}")
    elif cover.all_nodes:
        yield fine("coverage", "nodes of no pool are covered too")
