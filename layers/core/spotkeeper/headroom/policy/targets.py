"""Which nodes a pool's placeholders may go to. An autoscaler must see the same labels on a new node."""

from collections.abc import Iterable, Sequence
from typing import Literal

from spotkeeper.headroom.model import HeadroomRequest
from spotkeeper.kube.model.scheduling import Node
from spotkeeper.kube.model.selectors import Requirement, Selector
from spotkeeper.names import NODE_GROUP_LABEL, NODE_POOL_LABEL

_PLATFORM = ("kubernetes.io/os", "kubernetes.io/arch")
_GROUP_NAMES = ("alpha.eksctl.io/nodegroup-name", "kops.k8s.io/instancegroup")
_NODE_POOL = "NodePool:"  # no group's name has a colon


def pool_name(node_pool: str) -> str:
    return _NODE_POOL + node_pool


def is_node_pool(pool: str) -> bool:
    return pool.startswith(_NODE_POOL)


def of_node_pool(name: str, headroom: int | Literal["auto"], nodes: Iterable[Node]) -> HeadroomRequest:
    members = [node for node in nodes if node.labels.get(NODE_POOL_LABEL) == name]
    selector = Selector((Requirement(NODE_POOL_LABEL, "In", (name,)), *_shared(members, _PLATFORM)))
    return HeadroomRequest(
        pool_name(name), headroom, frozenset(node.name for node in members), selector, True
    )


def of_group(
    pool: str, headroom: int | Literal["auto"], members: Sequence[Node], node_groups: Sequence[str]
) -> HeadroomRequest:
    """`node_groups` are EKS's names for its group and for the one that stands in. Empty where it has none."""
    rules = _shared(members, _PLATFORM)
    if all(node_groups):
        rules.append(Requirement(NODE_GROUP_LABEL, "In", tuple(node_groups)))
    else:
        rules += _shared(members, _GROUP_NAMES)
    return HeadroomRequest(pool, headroom, frozenset(node.name for node in members), Selector(tuple(rules)))


def _shared(nodes: Sequence[Node], keys: Iterable[str]) -> list[Requirement]:
    values = {key: {node.labels.get(key, "") for node in nodes} for key in keys}
    return [Requirement(key, "In", (*sorted(seen),)) for key, seen in values.items() if seen and all(seen)]
