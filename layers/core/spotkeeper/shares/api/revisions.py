"""Reading the workloads that declare a share, and marking their pods and nodes."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from spotkeeper.drain.api import marks
from spotkeeper.drain.api.cache import APPS, CORE, InformerCache
from spotkeeper.drain.api.pods import pods_on
from spotkeeper.drain.model.decisions import Occupancy
from spotkeeper.drain.model.requests import Phase, Progress
from spotkeeper.kube import nodes
from spotkeeper.kube.client import Api
from spotkeeper.kube.informers import Informers
from spotkeeper.kube.model.markets import market_labels, market_of
from spotkeeper.kube.model.pods import Owner, Pod
from spotkeeper.kube.model.scheduling import Node
from spotkeeper.kube.model.workloads import Deployment, ReplicaSet
from spotkeeper.shares.api.counts import owner_path
from spotkeeper.shares.api.webhook import WEBHOOK
from spotkeeper.shares.model.revisions import Revision, Survey
from spotkeeper.shares.model.shares import DELETION_COST, SIDE_LABEL, SPOT_PERCENT, BadShare, Declared, Slot
from spotkeeper.shares.policy.slots import cost_of, read_declared
from spotkeeper.values import Json


def read_survey(api: Api, namespaces: Collection[str] | None = None) -> Survey:
    """With no share declared and the webhook off, this costs two small requests."""
    started = time.time()
    scopes = [""] if namespaces is None else [f"/namespaces/{name}" for name in sorted(namespaces)]
    cohorts = [cohort for scope in scopes for cohort in _cohorts(api, scope)]
    webhook = api.find(WEBHOOK) is not None
    hosts, phases = {}, {}
    for node in api.items(nodes.NODES) if cohorts or webhook else ():
        hosts[nodes.name_of(node)] = Node.parse(node)
        if marks.request_of(node):
            phases[nodes.name_of(node)] = (marks.progress_of(node) or Progress()).phase
    draining = Phase.DRAINING in phases.values()
    return Survey(started, webhook, cohorts, hosts, frozenset(phases), draining, time.time() - started)


def _cohorts(api: Api, scope: str) -> Iterator[Revision]:
    owned: dict[Owner, list[Pod]] = defaultdict(list)
    for pod in map(Pod.parse, api.items(f"{CORE}{scope}/pods", labelSelector=SPOT_PERCENT)):
        if pod.live and pod.owner and pod.owner.kind in ("ReplicaSet", "StatefulSet"):
            owned[pod.owner].append(pod)
    # A Deployment's ReplicaSets carry their template's labels. Other owners are read one by one.
    listed = api.items(f"{APPS}{scope}/replicasets", labelSelector=SPOT_PERCENT) if owned else ()
    sets = {raw["metadata"]["uid"]: raw for raw in listed if raw["spec"]["replicas"]}
    for owner, pods in owned.items():
        raw = sets.get(owner.uid) or api.find(owner_path(pods[0].namespace, owner.kind, owner.name))
        if raw and raw["metadata"]["uid"] == owner.uid:
            yield _cohort(owner, raw, pods)


def _cohort(owner: Owner, raw: Json, pods: list[Pod]) -> Revision:
    spec, status = raw["spec"], raw["status"]
    cohort = Revision(
        namespace=raw["metadata"]["namespace"],
        kind=owner.kind,
        name=owner.name,
        uid=owner.uid,
        replicas=spec["replicas"],
        declared=_declared(spec["template"]["metadata"]),
        pods=[pod for pod in pods if not pod.release],
        released=[pod for pod in pods if pod.release],
    )
    if owner.kind == "StatefulSet":
        seen = status.get("observedGeneration") == raw["metadata"]["generation"]
        whole = status.get("updatedReplicas") == status.get("availableReplicas") == spec["replicas"]
        return replace(cohort, first_ordinal=spec.get("ordinals", {}).get("start", 0), settled=seen and whole)
    replica_set = ReplicaSet.parse(raw)
    cohort = replace(cohort, replica_set=replica_set, replicas=replica_set.replicas)
    return (
        replace(cohort, kind="Deployment", name=replica_set.deployment) if replica_set.deployment else cohort
    )


def _declared(template: Json) -> Declared | str:
    labels = template.get("labels", {})
    if SPOT_PERCENT not in labels:
        return f"{SPOT_PERCENT} is on some of its pods, but not on its pod template"
    try:
        return read_declared(labels, template.get("annotations", {}))
    except BadShare as error:
        return str(error)


def read_deployment(api: Api, cohort: Revision) -> Deployment | None:
    raw = (
        api.find(owner_path(cohort.namespace, cohort.kind, cohort.name))
        if cohort.kind == "Deployment"
        else None
    )
    return Deployment.parse(raw) if raw else None


class BlockingCache(InformerCache):
    """A drain's view of the cluster, for a caller that can wait for each read."""

    def __init__(self, api: Api, survey: Survey) -> None:
        super().__init__(Informers(api))
        self._api = api
        self._hosts = survey.hosts
        self._occupied: dict[str, Occupancy] = {}

    def hosts(self) -> Mapping[str, Node]:
        return self._hosts

    def occupancy(self, node: str) -> Occupancy:
        if node not in self._occupied:
            self._occupied[node] = Occupancy.total([Occupancy.of(pod) for pod in pods_on(self._api, node)])
        return self._occupied[node]

    def confirm(self, node: str) -> bool:
        return True


def mark_pod(api: Api, pod: Pod, seat: Slot) -> None:
    cost = {} if seat.rank is None else {DELETION_COST: cost_of(seat.rank)}
    metadata = {"uid": pod.uid, "labels": {SIDE_LABEL: seat.side}, "annotations": cost}
    api.patch(f"{CORE}/namespaces/{pod.namespace}/pods/{pod.name}", {"metadata": metadata})


def mark_node(api: Api, host: Node) -> None:
    """Give the node the label by which admitted pods tell its side, if it lacks it."""
    labels = market_labels(market_of(host.labels))
    if any(host.labels.get(key) != value for key, value in labels.items()):
        api.patch(nodes.node_path(host.name), {"metadata": {"labels": labels}})
