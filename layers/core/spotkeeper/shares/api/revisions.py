"""Reading the workloads that declare a share, and marking their pods and nodes."""

import json
from collections.abc import Collection, Iterator, Mapping

from spotkeeper.clock import Clock
from spotkeeper.drain.api import marks
from spotkeeper.drain.api.balancers import TargetPoller
from spotkeeper.drain.api.cache import APPS, CORE, InformerCache
from spotkeeper.drain.api.networks import Unlistings
from spotkeeper.drain.api.pods import PODS
from spotkeeper.drain.model.occupancy import Occupancy
from spotkeeper.drain.model.requests import Phase, Progress
from spotkeeper.kube.client import Api
from spotkeeper.kube.informers import Informers
from spotkeeper.kube.model.markets import market_labels, market_of
from spotkeeper.kube.model.objects import grouped
from spotkeeper.kube.model.pods import Owner, Pod
from spotkeeper.kube.model.scheduling import Node
from spotkeeper.kube.model.workloads import Deployment, ReplicaSet
from spotkeeper.kube.nodes import NODES, name_of, node_path
from spotkeeper.names import DELETION_COST
from spotkeeper.shares.api.counts import owner_path
from spotkeeper.shares.api.webhook import WEBHOOK
from spotkeeper.shares.model.revisions import Revision, Snapshot
from spotkeeper.shares.model.shares import (
    SIDE_LABEL,
    SPOT_PERCENT,
    SUCCESSOR_PIN,
    BadShare,
    Declared,
    Pin,
    Slot,
)
from spotkeeper.shares.policy.slots import cost_of, read_declared
from spotkeeper.values import Json


def read_snapshot(api: Api, clock: Clock, namespaces: Collection[str] | None = None) -> Snapshot:
    """With no share declared and the webhook off, this costs two small requests."""
    started = clock.now()
    scopes = [""] if namespaces is None else [f"/namespaces/{name}" for name in sorted(namespaces)]
    revisions = [revision for scope in scopes for revision in _revisions(api, scope)]
    webhook = api.find(WEBHOOK) is not None
    nodes, phases = {}, {}
    for node in api.items(NODES) if revisions or webhook else ():
        nodes[name_of(node)] = Node.parse(node)
        if marks.request_of(node):
            phases[name_of(node)] = (marks.progress_of(node) or Progress()).phase
    draining = Phase.DRAINING in phases.values()
    return Snapshot(started, webhook, revisions, nodes, frozenset(phases), draining, clock.now() - started)


def _revisions(api: Api, scope: str) -> Iterator[Revision]:
    pods = map(Pod.parse, api.items(f"{CORE}{scope}/pods", labelSelector=SPOT_PERCENT))
    kept = (pod for pod in pods if pod.live and pod.owner and pod.owner.kind in ("ReplicaSet", "StatefulSet"))
    owned = grouped(kept, lambda pod: pod.owner)
    # A Deployment's ReplicaSets carry their template's labels. Other owners are read one by one.
    listed = api.items(f"{APPS}{scope}/replicasets", labelSelector=SPOT_PERCENT) if owned else ()
    sets = {raw["metadata"]["uid"]: raw for raw in listed if raw["spec"]["replicas"]}
    for owner in filter(None, owned):
        raw = sets.get(owner.uid) or api.find(owner_path(owned[owner][0].namespace, owner.kind, owner.name))
        if raw and raw["metadata"]["uid"] == owner.uid:
            yield _revision(owner, raw, owned[owner])


def _revision(owner: Owner, raw: Json, pods: list[Pod]) -> Revision:
    spec, status = raw["spec"], raw["status"]
    replica_set = ReplicaSet.parse(raw) if owner.kind == "ReplicaSet" else None
    deployment = replica_set.deployment if replica_set else None
    seen = status.get("observedGeneration") == raw["metadata"]["generation"]
    whole = status.get("updatedReplicas") == status.get("availableReplicas") == spec["replicas"]
    return Revision(
        namespace=raw["metadata"]["namespace"],
        kind="Deployment" if deployment else owner.kind,
        name=deployment or owner.name,
        uid=owner.uid,
        replicas=replica_set.replicas if replica_set else spec["replicas"],
        declared=_declared(spec["template"]["metadata"]),
        pods=[pod for pod in pods if not pod.release],
        released=[pod for pod in pods if pod.release],
        replica_set=replica_set,
        first_ordinal=spec.get("ordinals", {}).get("start", 0),
        settled=replica_set is not None or (seen and whole),
    )


def _declared(template: Json) -> Declared | BadShare:
    labels = template.get("labels", {})
    if SPOT_PERCENT not in labels:
        return BadShare(f"{SPOT_PERCENT} is on some of its pods, but not on its pod template")
    try:
        return read_declared(labels, template.get("annotations", {}))
    except BadShare as error:
        return error


def read_deployment(api: Api, revision: Revision) -> Deployment | None:
    path = owner_path(revision.namespace, revision.kind, revision.name)
    raw = api.find(path) if revision.kind == "Deployment" else None
    return Deployment.parse(raw) if raw else None


class BlockingCache(InformerCache):
    """A drain's cache of the cluster, for a caller that can wait for each read."""

    def __init__(
        self,
        api: Api,
        snapshot: Snapshot,
        unlistings: Unlistings | None = None,
        poller: TargetPoller | None = None,
    ) -> None:
        super().__init__(Informers(api), unlistings, poller)
        self._api, self._nodes = api, snapshot.nodes

    def nodes(self) -> Mapping[str, Node]:
        return self._nodes

    def occupancy(self, node: str) -> Occupancy:
        if node not in self._surveys:
            pods = self._api.items(PODS, fieldSelector=f"spec.nodeName={node}")
            self._record(node, 0, Occupancy.total([Occupancy.parse(raw) for raw in pods]))
        return self._surveys[node][1]

    def confirm(self, node: str) -> bool:
        return True


def mark_pod(api: Api, pod: Pod, slot: Slot) -> None:
    cost = {} if slot.rank is None else {DELETION_COST: cost_of(slot.rank)}
    metadata = {"uid": pod.uid, "labels": {SIDE_LABEL: slot.market}, "annotations": cost}
    api.patch(pod.path, {"metadata": metadata})


def pin_successor(api: Api, pod: Pod, pin: Pin) -> None:
    api.patch(
        pod.path, {"metadata": {"uid": pod.uid, "annotations": {SUCCESSOR_PIN: json.dumps(pin.dump())}}}
    )


def mark_node(api: Api, node: Node) -> None:
    """Give the node the label by which admitted pods tell its market, if it lacks it."""
    labels = market_labels(market_of(node.labels))
    if any(node.labels.get(key) != value for key, value in labels.items()):
        api.patch(node_path(node.name), {"metadata": {"labels": labels}})
