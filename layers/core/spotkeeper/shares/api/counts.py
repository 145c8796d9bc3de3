"""What admit reads of a pod's workload, in as few bytes as will do."""

from dataclasses import dataclass
from hashlib import sha256
from urllib.parse import quote

from pydantic_core import to_json

from spotkeeper.kube.client import CACHED, Api
from spotkeeper.kube.model.scheduling import condition
from spotkeeper.kube.model.selectors import Selector
from spotkeeper.shares.model.shares import SIDE_LABEL, Counts, Round, Slot
from spotkeeper.shares.policy.slots import census_of, rank_of
from spotkeeper.values import Market

# Above this many pods we read table rows, which are a tenth the size of metadata but hold no rank.
MOST_RANKED = 120
# From the server's cache, which the controller reads too. A consistent list may wait 100 ms for etcd.
_UNFINISHED = {**CACHED, "fieldSelector": "status.phase!=Failed,status.phase!=Succeeded"}


@dataclass(frozen=True)
class Scaling:
    namespace: str
    selector: Selector
    round: Round


def owner_path(namespace: str, kind: str, name: str) -> str:
    return f"/apis/apps/v1/namespaces/{quote(namespace, safe='')}/{kind.lower()}s/{quote(name, safe='')}"


def read_revision(api: Api, namespace: str, name: str) -> Scaling:
    raw = api.get(owner_path(namespace, "ReplicaSet", name))
    meta, spec, status = raw["metadata"], raw["spec"], raw["status"]
    # The time of the last write tells a status from an equal one that came before it.
    written = [
        each.get("time") for each in meta.get("managedFields", ()) if each.get("subresource") == "status"
    ]
    round_ = Round(
        status=sha256(to_json([status, written])).hexdigest()[:16],
        version=meta["resourceVersion"],
        generation=meta["generation"],
        replicas=spec["replicas"],
        full=status["replicas"] >= spec["replicas"],
        refused=bool(condition(raw, "ReplicaFailure")),
        edited=meta["generation"] > status.get("observedGeneration", 0),
    )
    return Scaling(namespace, Selector.parse(spec["selector"]), round_)


def first_ordinal(api: Api, namespace: str, name: str) -> int:
    return int(
        api.get(owner_path(namespace, "StatefulSet", name))["spec"].get("ordinals", {}).get("start", 0)
    )


def read_census(api: Api, revision: Scaling) -> Counts:
    """A released pod has left the selector, so its seat is free for its successor."""
    path = f"/api/v1/namespaces/{quote(revision.namespace, safe='')}/pods"

    def rows(side: Market) -> int:
        selector = f"{revision.selector},{SIDE_LABEL}={side}"
        table = api.view(path, "Table", labelSelector=selector, includeObject="None", **_UNFINISHED)
        status = [column["name"] for column in table["columnDefinitions"]].index("Status")
        return sum(row["cells"][status] != "Terminating" for row in table["rows"] or ())

    if revision.round.replicas > MOST_RANKED:
        return Counts(rows(Market.SPOT), rows(Market.ON_DEMAND))
    selector = f"{revision.selector},{SIDE_LABEL} in ({','.join(Market)})"
    listed = api.view(path, "PartialObjectMetadataList", labelSelector=selector, **_UNFINISHED)
    return census_of(
        Slot(Market(meta["labels"][SIDE_LABEL]), rank_of(meta.get("annotations", {})))
        for meta in (item["metadata"] for item in listed["items"] or ())
        if "deletionTimestamp" not in meta
    )
