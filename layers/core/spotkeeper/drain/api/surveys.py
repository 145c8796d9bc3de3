"""What an estimate of room reads: the nodes, and the pods of as few of them as it needs."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import inf

from spotkeeper.drain.api.pods import PODS
from spotkeeper.drain.model.occupancy import Occupancy, Volume
from spotkeeper.kube.informers import Informer, Informers
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.scheduling import Node
from spotkeeper.kube.model.selectors import Labels, Selector
from spotkeeper.kube.model.workloads import Claim
from spotkeeper.kube.nodes import NODES
from spotkeeper.values import Json

FRESH_SECONDS = 2  # how old a node's occupancy, or a Deployment, may be when we act on it
SURVEYS_AT_ONCE = 8
RESURVEY_SECONDS = 0.1  # nodes that may no longer be full are read again in turn, one in this time
SELDOM_SECONDS = 60  # how old the labels of namespaces, or a claim, may be
NOMINATED = "spec.nodeName=,status.nominatedNodeName!="


class Surveys:
    """Implements `RoomCache`. What we may not read counts as empty."""

    def __init__(self, informers: Informers) -> None:
        self._informers = informers
        self._surveys: dict[str, tuple[float, Occupancy]] = {}
        self._surveying: dict[str, Informer[Occupancy]] = {}
        self._repelling: set[str] = set()
        self._consulted: set[str] = set()
        self._resurveyed_at = 0.0
        self._vacated_at: dict[str, float] = {}  # by node: when a pod was last heard to leave it

    def selected(self, namespace: str, selector: Selector) -> Sequence[Pod] | None:
        path = f"/api/v1/namespaces/{namespace}/pods" if namespace else PODS
        informer = self._informers.watch(path, Pod.parse, labelSelector=str(selector))
        return informer.items if informer.settled else None

    def nodes(self) -> Mapping[str, Node] | None:
        informer = self._informers.watch(NODES, Node.parse)
        return informer.derived(newest_first) if informer.loaded else None

    def nominees(self) -> Sequence[Pod] | None:
        informer = self._informers.watch(PODS, _nominee, fieldSelector=NOMINATED)
        return informer.items if informer.settled else None

    def namespace_labels(self) -> Mapping[str, Labels] | None:
        informer = self._informers.get("/api/v1/namespaces", parse_labels, max_age=SELDOM_SECONDS)
        return informer.derived(dict) if informer.settled else None

    def volume_limits(self) -> Mapping[str, Mapping[str, int]] | None:
        informer = self._informers.watch("/apis/storage.k8s.io/v1/csinodes", parse_volume_limits)
        return informer.derived(dict) if informer.settled else None

    def volume(self, namespace: str, claim: str) -> Volume | None:
        path, named = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims", f"metadata.name={claim}"
        claims = self._informers.get(path, Claim.parse, max_age=SELDOM_SECONDS, fieldSelector=named)
        if not (name := next((each.volume for each in claims.items), "")):
            return Volume() if claims.settled else None
        named = f"metadata.name={name}"
        volumes = self._informers.get(
            "/api/v1/persistentvolumes", Volume.parse, max_age=inf, fieldSelector=named
        )
        return next(iter(volumes.items), Volume()) if volumes.settled else None

    def repelling(self) -> Collection[str]:
        return self._repelling

    def occupancy(self, node: str) -> Occupancy | None:
        self._consulted.add(node)
        return self._surveys[node][1] if node in self._surveys else None

    def confirm(self, node: str) -> bool:
        age = time.monotonic() - self._surveyed_at(node)
        if age > FRESH_SECONDS / 2:
            self._survey(node)
        return age < FRESH_SECONDS

    def _surveyed_at(self, node: str) -> float:
        return self._surveys[node][0] if node in self._surveys else -inf

    def _survey(self, node: str) -> None:
        if node not in self._surveying and len(self._surveying) < SURVEYS_AT_ONCE:
            query = f"spec.nodeName={node}"
            self._surveying[node] = self._informers.get(PODS, Occupancy.parse, max_age=0, fieldSelector=query)

    def _record(self, node: str, read_at: float, occupancy: Occupancy) -> None:
        self._surveys[node] = (read_at, occupancy)
        if occupancy.repels_beyond_node:
            self._repelling.add(node)
        else:
            self._repelling.discard(node)

    def _keep_surveying(self) -> None:
        for node, informer in list(self._surveying.items()):
            if not informer.busy:
                del self._surveying[node]
                if informer.current:
                    self._record(node, informer.read_at, Occupancy.total(informer.items))
        now = time.monotonic()
        read = self._consulted & self._surveys.keys()
        stale = [node for node in read if now - self._surveyed_at(node) > FRESH_SECONDS / 2]
        due = (
            self._may_have_room(stale, now) if stale and now - self._resurveyed_at > RESURVEY_SECONDS else ()
        )
        if due:
            self._resurveyed_at = now
            self._survey(min(due, key=self._surveyed_at))
        self._consulted.clear()

    def _may_have_room(self, nodes: list[str], now: float) -> list[str]:
        """Those that a pod has left since they were read, or all of them while no watch would say so."""
        changes = self._informers.changes(PODS, _vacated, fieldSelector="spec.nodeName!=")
        if changes is None:
            return nodes
        self._vacated_at |= {
            node: now for node in changes.take() if node in self._surveys or node in self._surveying
        }
        since = max(changes.read_at, now - SELDOM_SECONDS)
        # A read that ended just after the news may have begun before it.
        return [n for n in nodes if self._surveyed_at(n) - 1 < max(since, self._vacated_at.get(n, -inf))]


def _vacated(raw: Json) -> str:
    """The pod's node, if the pod is on its way out. A deleted pod's last state shows that too."""
    leaving = "deletionTimestamp" in raw["metadata"] or raw["status"].get("phase") in ("Succeeded", "Failed")
    return str(raw["spec"]["nodeName"]) if leaving else ""


def _nominee(raw: Json) -> Pod:
    return replace(Pod.parse(raw), node=raw["status"].get("nominatedNodeName", ""))


def parse_labels(raw: Json) -> tuple[str, Labels]:
    return raw["metadata"]["name"], raw["metadata"].get("labels", {})


def parse_volume_limits(raw: Json) -> tuple[str, Mapping[str, int]]:
    counts = {
        each["name"]: each.get("allocatable", {}).get("count") for each in raw["spec"].get("drivers") or ()
    }
    return raw["metadata"]["name"], {driver: count for driver, count in counts.items() if count is not None}


def newest_first(nodes: list[Node]) -> Mapping[str, Node]:
    return {node.name: node for node in sorted(nodes, key=lambda node: -node.created)}
