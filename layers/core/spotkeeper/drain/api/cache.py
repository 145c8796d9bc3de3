"""The part of a cluster that a drain looks at, read on demand. Nothing here lists all pods."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from math import inf
from typing import Any, TypeVar

from spotkeeper.drain.api.pods import PODS
from spotkeeper.drain.model.decisions import Occupancy
from spotkeeper.kube.informers import Follow, Informer, Informers
from spotkeeper.kube.model.pods import HASH_LABEL, Pod
from spotkeeper.kube.model.scheduling import Node, NodeTerms, node_terms
from spotkeeper.kube.model.selectors import Index, Selector
from spotkeeper.kube.model.workloads import (
    Budget,
    Claim,
    Deployment,
    Namespace,
    NetworkPolicy,
    Quota,
    ReplicaSet,
    Service,
    Workload,
)
from spotkeeper.kube.nodes import NODES
from spotkeeper.values import Json

CORE, APPS = "/api/v1", "/apis/apps/v1"
HASHES_PER_WATCH = 200  # keeps the request's URL short
SLOW_SECONDS = 15  # how old a list of things that seldom change may be
FRESH_SECONDS = 2  # how old a node's occupancy, or a Deployment, may be when we act on it
SURVEYS_AT_ONCE = 8
RESURVEY_SECONDS = 0.1  # nodes that were full are read again in turn, one in this time

T = TypeVar("T")


class InformerCache:
    """Implements `Surroundings`. What we may not read counts as empty, and rules out a hand-over."""

    def __init__(self, feeds: Informers) -> None:
        self._feeds = feeds
        self._batch_of: dict[str, str] = {}
        self._namespaces: dict[str, Namespace | None] = {}
        self._batches: dict[str, tuple[Informer[ReplicaSet], Informer[Pod]]] = {}
        self._surveys: dict[str, tuple[float, Occupancy]] = {}
        self._surveying: dict[str, Informer[Occupancy]] = {}
        self._consulted: set[str] = set()
        self._resurveyed_at = 0.0

    def begin_pass(self, pods: Iterable[Pod]) -> None:
        """The ReplicaSets that are new among these pods share one pair of watches."""
        self._namespaces.clear()
        self._batches.clear()
        hashes = {pod.template_hash for pod in pods}
        self._batch_of = {each: batch for each, batch in self._batch_of.items() if each in hashes}
        new = sorted(each for each in hashes if each and each not in self._batch_of)
        for start in range(0, len(new), HASHES_PER_WATCH):
            batch = new[start : start + HASHES_PER_WATCH]
            self._batch_of |= dict.fromkeys(batch, f"{HASH_LABEL} in ({','.join(batch)})")
        self._keep_surveying()

    def pods_on(self, node: str) -> Informer[Pod]:
        return self._feeds.get(PODS, Pod.parse, Follow.ALWAYS, fieldSelector=f"spec.nodeName={node}")

    def namespace(self, name: str) -> Namespace | None:
        if name not in self._namespaces:
            self._namespaces[name] = self._read_namespace(name)
        return self._namespaces[name]

    def workload(self, pod: Pod) -> Workload | None:
        if pod.owner is None or pod.template_hash is None:
            return Workload(None, None)
        sets, pods = self._batch(self._batch_of[pod.template_hash])
        if refusal := _refusal(sets, pods):
            return Workload(None, None, unreadable=refusal)
        # A count from a broken watch could stop a pod whose successor has since died.
        if not (sets.current and pods.current):
            return None
        replica_set, owned = (
            sets.view(_by_uid).get(pod.owner.uid),
            pods.view(_by_owner).get(pod.owner.uid, ()),
        )
        if replica_set is None or replica_set.deployment is None:
            return Workload(replica_set, None, owned)
        feed = self.deployment(pod.namespace, replica_set)
        if not _settled(feed):
            return None
        return Workload(replica_set, next(iter(feed.items), None), owned, _refusal(feed))

    def deployment(self, namespace: str, replica_set: ReplicaSet) -> Informer[Deployment]:
        """Read by name, since a namespace may hold thousands. Read it again before a release."""

        def read(max_age: float) -> Informer[Deployment]:
            path = f"{APPS}/namespaces/{namespace}/deployments"
            return self._named(path, replica_set.deployment or "", Deployment.parse, max_age)

        feed = read(4 * SLOW_SECONDS)
        unsettled = any(each.changing or each.revision != replica_set.revision for each in feed.items)
        return read(0.5) if unsettled else feed

    def claims(self, pod: Pod) -> Sequence[Claim] | None:
        path = f"{CORE}/namespaces/{pod.namespace}/persistentvolumeclaims"
        claims = [self._claim(path, name) for name in pod.claims]
        return None if None in claims else [claim for claim in claims if claim]

    def selected(self, namespace: str, selector: Selector) -> Sequence[Pod] | None:
        path = f"{CORE}/namespaces/{namespace}/pods"
        feed = self._feeds.get(path, Pod.parse, Follow.ALWAYS, labelSelector=str(selector))
        return feed.items if _settled(feed) else None

    def hosts(self) -> Mapping[str, Node] | None:
        feed = self._feeds.get(NODES, Node.parse, Follow.ALWAYS)
        return feed.view(_newest_first) if feed.loaded else None

    def occupancy(self, node: str) -> Occupancy | None:
        self._consulted.add(node)
        return self._surveys[node][1] if node in self._surveys else None

    def confirm(self, node: str) -> bool:
        age = time.monotonic() - self._surveyed_at(node)
        if age > FRESH_SECONDS / 2:
            self._survey(node)
        return age < FRESH_SECONDS

    def attached_volumes(self, node: str) -> Sequence[str] | None:
        feed = self._feeds.get("/apis/storage.k8s.io/v1/volumeattachments", _attachment, Follow.ALWAYS)
        return feed.view(_by_node).get(node, ()) if _settled(feed) else None

    def _read_namespace(self, name: str) -> Namespace | None:
        def read(
            group: str, kind: str, parse: Callable[[Json], T], follow: Follow, **query: str
        ) -> Informer[T]:
            return self._feeds.get(f"{group}/namespaces/{name}/{kind}", parse, follow, SLOW_SECONDS, **query)

        feeds: tuple[Informer[Any], ...] = (
            services := read(CORE, "services", Service.parse, Follow.NEVER),
            budgets := read("/apis/policy/v1", "poddisruptionbudgets", Budget.parse, Follow.IF_ANY),
            adopters := read(
                APPS, "replicasets", ReplicaSet.parse, Follow.NEVER, labelSelector=f"!{HASH_LABEL}"
            ),
            policies := read(
                "/apis/networking.k8s.io/v1", "networkpolicies", NetworkPolicy.parse, Follow.NEVER
            ),
            quotas := read(CORE, "resourcequotas", Quota.parse, Follow.IF_ANY),
        )
        if not all(map(_settled, feeds)):
            return None
        return Namespace(
            services.view(Index),
            budgets.view(Index),
            adopters.view(Index),
            policies.view(_selecting_by_hash),
            tuple(quotas.items),
            _refusal(*feeds),
        )

    def _batch(self, selector: str) -> tuple[Informer[ReplicaSet], Informer[Pod]]:
        if selector not in self._batches:
            self._batches[selector] = (
                self._feeds.get(
                    f"{APPS}/replicasets", ReplicaSet.parse, Follow.ALWAYS, labelSelector=selector
                ),
                self._feeds.get(PODS, Pod.parse, Follow.ALWAYS, labelSelector=selector),
            )
        return self._batches[selector]

    def _claim(self, path: str, name: str) -> Claim | None:
        feed = self._named(path, name, Claim.parse, 4 * SLOW_SECONDS)
        if not _settled(feed):
            return None
        claim = next(iter(feed.items), Claim(name, shared=False))
        if not claim.volume:
            return claim
        volume = self._named(f"{CORE}/persistentvolumes", claim.volume, _reach, inf)
        return replace(claim, node_terms=next(iter(volume.items), ())) if _settled(volume) else None

    def _named(self, path: str, name: str, parse: Callable[[Json], T], max_age: float) -> Informer[T]:
        return self._feeds.get(path, parse, max_age=max_age, fieldSelector=f"metadata.name={name}")

    def _surveyed_at(self, node: str) -> float:
        return self._surveys[node][0] if node in self._surveys else -inf

    def _survey(self, node: str) -> None:
        if node not in self._surveying and len(self._surveying) < SURVEYS_AT_ONCE:
            query = f"spec.nodeName={node}"
            self._surveying[node] = self._feeds.get(PODS, _footprint, max_age=0, fieldSelector=query)

    def _keep_surveying(self) -> None:
        for node, feed in list(self._surveying.items()):
            if not feed.busy:
                del self._surveying[node]
                if feed.current:
                    self._surveys[node] = (feed.read_at, Occupancy.total(feed.items))
        now = time.monotonic()
        if now - self._resurveyed_at > RESURVEY_SECONDS:
            stalest = min(self._consulted & self._surveys.keys(), key=self._surveyed_at, default=None)
            if stalest and now - self._surveyed_at(stalest) > FRESH_SECONDS / 2:
                self._resurveyed_at = now
                self._survey(stalest)
        self._consulted.clear()


def _settled(feed: Informer[Any]) -> bool:
    return feed.loaded or feed.refused


def _refusal(*feeds: Informer[Any]) -> str:
    return next((str(feed.error) for feed in feeds if feed.refused), "")


def _footprint(raw: Json) -> Occupancy:
    return Occupancy.of(Pod.parse(raw))


def _reach(volume: Json) -> NodeTerms:
    return node_terms(volume["spec"].get("nodeAffinity", {}).get("required", {}))


def _attachment(raw: Json) -> tuple[str, str]:
    return raw["spec"]["nodeName"], raw["spec"]["source"].get("persistentVolumeName", raw["metadata"]["name"])


def _by_node(attachments: list[tuple[str, str]]) -> Mapping[str, Sequence[str]]:
    volumes = defaultdict(list)
    for node, volume in attachments:
        volumes[node].append(volume)
    return volumes


def _by_uid(sets: list[ReplicaSet]) -> Mapping[str, ReplicaSet]:
    return {each.uid: each for each in sets}


def _by_owner(pods: list[Pod]) -> Mapping[str, Sequence[Pod]]:
    owned = defaultdict(list)
    for pod in pods:
        if pod.owner:
            owned[pod.owner.uid].append(pod)
    return owned


def _newest_first(hosts: list[Node]) -> Mapping[str, Node]:
    return {host.name: host for host in sorted(hosts, key=lambda host: -host.created)}


def _selecting_by_hash(policies: list[NetworkPolicy]) -> tuple[NetworkPolicy, ...]:
    return tuple(policy for policy in policies if policy.by_hash)
