"""Listing a cluster once, with whatever rights there are."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain

from spotkeeper.assess.api import pods
from spotkeeper.assess.api.lists import Lists, resource
from spotkeeper.assess.model.snapshot import MachineFacts, Name, Snapshot
from spotkeeper.drain.api.balancers import BINDING_VERSIONS
from spotkeeper.drain.api.cache import APPS, CORE, NETWORKING, POLICY, parse_reach, parse_security_level
from spotkeeper.drain.api.networks import PLUGIN_POLICIES
from spotkeeper.drain.api.surveys import newest_first, parse_labels, parse_volume_limits
from spotkeeper.drain.api.webhooks import read_webhooks
from spotkeeper.drain.model.occupancy import Volume
from spotkeeper.kube import nodes
from spotkeeper.kube.client import Api
from spotkeeper.kube.informers import Informers
from spotkeeper.kube.model.balancers import Binding
from spotkeeper.kube.model.networks import NetworkPolicy, PluginPolicy, Policies, PolicyIndex, Service
from spotkeeper.kube.model.objects import condition, moment
from spotkeeper.kube.model.pods import HASH_LABEL, ROLLOUT
from spotkeeper.kube.model.rollouts import parse_rollout
from spotkeeper.kube.model.scheduling import Node
from spotkeeper.kube.model.selectors import Index
from spotkeeper.kube.model.workloads import Budget, Claim, Deployment, Namespace, Quota, ReplicaSet
from spotkeeper.values import Json

READERS = 9
_PLUGIN_KINDS = [(f"/apis/{version}", kind) for version, kinds in PLUGIN_POLICIES.items() for kind in kinds]
_POLICIES = {resource(*each) for each in [(NETWORKING, "networkpolicies"), *_PLUGIN_KINDS]}


def read(api: Api, namespaces: Sequence[str] = ()) -> Snapshot:
    """What may not be listed across the cluster is tried in each of `namespaces`.

    With none given, that is every namespace or, where those may not be listed, the kubeconfig's own.
    """
    lists = Lists(api)
    labelled = lists.of_cluster(
        CORE, "namespaces", lambda raw: (*parse_labels(raw), parse_security_level(raw))
    )
    labels = {name: own for name, own, _ in labelled}
    lists.namespaces = list(namespaces or labels or [api.namespace])
    with ThreadPoolExecutor(READERS) as threads:
        machines = threads.submit(_read_nodes, lists)
        controllers = threads.submit(_read_controllers, lists)
        deployments = threads.submit(_read_deployments, lists)
        storage = threads.submit(_read_storage, lists)
        accounts = threads.submit(lists.by_namespace, CORE, "serviceaccounts", _name)
        webhooks = threads.submit(read_webhooks, Informers(api), 0)
        policies = threads.submit(lists.by_namespace, NETWORKING, "networkpolicies", NetworkPolicy.parse)
        around = threads.submit(lambda: _read_namespaces(lists, controllers.result()[1], policies.result()))
        plugins = threads.submit(lambda: _read_plugin_policies(lists, deployments.result().values()))
        listing = pods.read(lists)
    found, ready_at, launches = machines.result()
    claims, volumes, limits = storage.result()
    return Snapshot(
        now=time.time(),
        nodes=found,
        pods=listing.pods,
        ready_at=ready_at,
        machines=launches,
        restarted=listing.restarted,
        running_since=listing.running_since,
        last_tries=listing.last_tries,
        with_devices=listing.with_devices,
        controllers=controllers.result()[0],
        deployments=deployments.result(),
        namespaces=around.result(),
        namespace_labels=labels,
        security_levels={name: level for name, _, level in labelled},
        accounts=frozenset(_named(accounts.result())),
        claims=claims,
        volumes=volumes,
        volume_limits=limits,
        webhooks=webhooks.result() or (),
        policies=Policies(PolicyIndex(chain(*policies.result().values())), plugins.result(), labels),
        unread_policies=frozenset(lists.confined.keys() & _POLICIES),
        # The other namespaces' pods take up room. Of any other kind, only those that were asked for count.
        missing=frozenset(lists.missing | lists.confined.keys() & {"pods"}),
        confined=lists.confined,
    )


def _name(raw: Json) -> str:
    return str(raw["metadata"]["name"])


def _named(names: Mapping[str, Iterable[str]]) -> Iterable[Name]:
    return ((namespace, name) for namespace, own in names.items() for name in own)


def _read_nodes(lists: Lists) -> tuple[Mapping[str, Node], dict[str, float], dict[str, MachineFacts]]:
    def parse(raw: Json) -> tuple[Node, float | None]:
        ready_at = moment(condition(raw, "Ready").get("lastTransitionTime")) if nodes.is_ready(raw) else None
        return Node.parse(raw), ready_at

    def launch(claim: Json) -> tuple[str, MachineFacts]:
        launched_at = moment(claim["metadata"]["creationTimestamp"])
        return claim.get("status", {}).get("nodeName", ""), MachineFacts(launched_at=launched_at)

    found = lists.of_cluster(CORE, "nodes", parse)
    return (
        newest_first([node for node, _ in found]),
        {node.name: at for node, at in found if at is not None},
        dict(lists.of_cluster("/apis/karpenter.sh/v1", "nodeclaims", launch)),
    )


def _read_controllers(lists: Lists) -> tuple[dict[str, ReplicaSet], dict[str, list[ReplicaSet]]]:
    """By UID; and by namespace, the ReplicaSets that could adopt a released pod."""

    def parse(raw: Json) -> tuple[ReplicaSet, bool] | None:
        hashed = HASH_LABEL in raw["metadata"].get("labels", {})
        is_past = hashed and not (raw["spec"]["replicas"] or raw.get("status", {}).get("replicas"))
        return None if is_past else (ReplicaSet.parse(raw), hashed)

    sets = {
        name: [*filter(None, own)] for name, own in lists.by_namespace(APPS, "replicasets", parse).items()
    }
    stateful = lists.by_namespace(APPS, "statefulsets", ReplicaSet.parse)
    by_uid = {each.uid: each for own in sets.values() for each, _ in own}
    by_uid |= {each.uid: each for own in stateful.values() for each in own}
    return by_uid, {name: [each for each, hashed in own if not hashed] for name, own in sets.items()}


def _read_deployments(lists: Lists) -> dict[tuple[str, str, str], Deployment]:
    kinds: list[tuple[str, str, Callable[[Json], Deployment]]] = [
        (APPS, "deployments", Deployment.parse),
        (f"/apis/{ROLLOUT.api_version}", "rollouts", parse_rollout),
    ]
    return {
        (namespace, each.kind.name, each.name): each
        for kind in kinds
        for namespace, own in lists.by_namespace(*kind).items()
        for each in own
    }


def _read_plugin_policies(lists: Lists, deployments: Iterable[Deployment]) -> list[PluginPolicy]:
    """Only a Rollout that routes by its hash needs them: any other workload they could only spare."""
    needed = any(each.routed_by_hash for each in deployments)
    return [each for kind in _PLUGIN_KINDS for each in lists.of_cluster(*kind, PluginPolicy.parse, needed)]


def _read_namespaces(
    lists: Lists, adopters: Mapping[str, list[ReplicaSet]], policies: Mapping[str, list[NetworkPolicy]]
) -> dict[str, Namespace]:
    services = lists.by_namespace(CORE, "services", Service.parse)
    budgets = lists.by_namespace(POLICY, "poddisruptionbudgets", Budget.parse)
    quotas = lists.by_namespace(CORE, "resourcequotas", Quota.parse)
    bindings: dict[str, list[Binding]] = {}
    for version in BINDING_VERSIONS:
        for name, own in lists.by_namespace(f"/apis/{version}", "targetgroupbindings", Binding.parse).items():
            bindings.setdefault(name, []).extend(own)
    return {
        name: Namespace(
            Index(each.bound(bindings.get(name, ())) for each in services.get(name, ())),
            Index(budgets.get(name, ())),
            Index(adopters.get(name, ())),
            PolicyIndex(policies.get(name, ())),
            tuple(quotas.get(name, ())),
        )
        for name in {*services, *budgets, *adopters, *policies, *quotas}
    }


def _read_storage(lists: Lists) -> tuple[dict[Name, Claim], dict[str, Volume], dict[str, Mapping[str, int]]]:
    found = lists.by_namespace(CORE, "persistentvolumeclaims", lambda raw: (_name(raw), Claim.parse(raw)))
    if not found:
        return {}, {}, {}
    volumes = lists.of_cluster(CORE, "persistentvolumes", lambda raw: (Volume.parse(raw), parse_reach(raw)))
    reach = {volume.name: terms for volume, terms in volumes}
    claims = {
        (namespace, name): replace(claim, node_terms=reach.get(claim.volume, ()))
        for namespace, own in found.items()
        for name, claim in own
    }
    limits = dict(lists.of_cluster("/apis/storage.k8s.io/v1", "csinodes", parse_volume_limits))
    return claims, {volume.name: volume for volume, _ in volumes}, limits
