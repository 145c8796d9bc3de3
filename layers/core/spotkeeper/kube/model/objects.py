"""Reading objects of any kind."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import TypeVar

from spotkeeper.names import INSTANCE_ID_ANNOTATION
from spotkeeper.values import Json

T = TypeVar("T")
K = TypeVar("K")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def moment(timestamp: str | None) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None


def condition(raw: Json, kind: str) -> Json:
    """One of an object's status conditions; empty if it has none of that type."""
    return next((c for c in raw.get("status", {}).get("conditions") or () if c["type"] == kind), {})


def controller_of(raw: Json) -> Json:
    """The reference to the object's controller; empty if it has none."""
    owners = raw["metadata"].get("ownerReferences", ())
    return next((owner for owner in owners if owner.get("controller")), {})


def instance_id_of(node: Json) -> str | None:
    """From its providerID or, in a cluster with no cloud provider, from our annotation."""
    provider_id: str = node.get("spec", {}).get("providerID", "")
    last = provider_id.rpartition("/")[2]
    return (
        last if last.startswith("i-") else node["metadata"].get("annotations", {}).get(INSTANCE_ID_ANNOTATION)
    )


def pointer(field: str, key: str) -> str:
    """The path of one of the `labels` or `annotations`, in a JSON patch."""
    return f"/metadata/{field}/{escaped(key)}"


def escaped(key: str) -> str:
    return key.replace("/", "~1")
