"""The writes that move a pod: release, give back, evict, delete. Each names the pod's UID."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict

from spotkeeper.kube.client import CACHED, Api, ClusterError, Patch
from spotkeeper.kube.model.pods import HASH_LABEL, NO_HAND_OVER_ANNOTATION, RELEASED, Pod, Release
from spotkeeper.kube.model.workloads import Deployment, ReplicaSet
from spotkeeper.kube.nodes import name_of, node_path
from spotkeeper.names import REQUEST_ANNOTATION
from spotkeeper.values import Json

PODS = "/api/v1/pods"


class BudgetRefusal(ClusterError):
    """A disruption budget allows no eviction just now."""


def pods_on(api: Api, node_name: str, **query: str) -> list[Pod]:
    return [Pod.parse(raw) for raw in api.items(PODS, fieldSelector=f"spec.nodeName={node_name}", **query)]


def release(
    api: Api, pod: Pod, replica_set: ReplicaSet, deployment: Deployment, keep_until: float = 0
) -> Json:
    """Take the pod from its ReplicaSet, which starts a successor. It stays in its Services.

    Off a marked node, `recover_strays` gives it back once `keep_until` has passed.
    """
    record = Release(replica_set.name, replica_set.uid, deployment.uid, replica_set.replicas, keep_until)
    return _patch(
        api,
        pod,
        labels={HASH_LABEL: None, RELEASED: pod.template_hash},
        annotations={RELEASED: json.dumps(asdict(record))},
        ownerReferences=[
            {"$patch": "delete", "uid": replica_set.uid},
            # Keeps the pod from outliving its Deployment, should we die.
            {"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment.name, "uid": deployment.uid},
        ],
    )


def give_back(api: Api, pod: Pod, failure: str | None = None) -> Json | None:
    """Return a released pod. With a `failure`, this drain will evict it instead of trying again.

    The patch restores the ReplicaSet's reference itself. Waiting for adoption would leave a pod whose
    ReplicaSet has gone running for ever; this way the garbage collector stops it.
    """
    if pod.release is None:
        return None
    controller = {"name": pod.release.replica_set, "uid": pod.release.replica_set_uid, "controller": True}
    with _unless_gone(pod):
        return _patch(
            api,
            pod,
            labels={HASH_LABEL: pod.template_hash, RELEASED: None},
            annotations={RELEASED: None, NO_HAND_OVER_ANNOTATION: failure},
            ownerReferences=[
                {"$patch": "delete", "uid": pod.release.deployment_uid},
                {"apiVersion": "apps/v1", "kind": "ReplicaSet", **controller},
            ],
        )
    return None


def restore_pods(api: Api, node_name: str) -> list[Pod]:
    """Leave no trace of a drain on the pods that are still on the node."""
    return give_back_all(api, pods_on(api, node_name))


def released_pods(api: Api, **query: str) -> list[Pod]:
    found = map(Pod.parse, api.items(PODS, labelSelector=RELEASED, **query))
    return [pod for pod in found if pod.live and pod.release]


def recover_strays(api: Api, now: float) -> list[str]:
    """Give back the released pods that no drain looks after, and name them."""
    due = [pod for pod in released_pods(api, **CACHED) if pod.release and pod.release.keep_until < now]
    nodes = filter(None, (api.find(node_path(name)) for name in {pod.node for pod in due}))
    marked = {name_of(n) for n in nodes if REQUEST_ANNOTATION in n["metadata"].get("annotations", {})}
    return list(map(str, give_back_all(api, [pod for pod in due if pod.node not in marked])))


def give_back_all(api: Api, pods: Iterable[Pod]) -> list[Pod]:
    """Undo each pod's hand-over, or forget that one failed. Gives those that were given back.

    A refusal is raised last, so that one pod which a policy guards strands no other.
    """
    given, refusal = [], None
    for pod in pods:
        try:
            if pod.release and pod.live:
                given += [pod] if give_back(api, pod) else []
            elif NO_HAND_OVER_ANNOTATION in pod.annotations:
                with _unless_gone(pod):
                    _patch(api, pod, annotations={NO_HAND_OVER_ANNOTATION: None})
        except ClusterError as error:
            if error.unreachable:
                raise
            refusal = error
    if refusal:
        raise refusal
    return given


def evict(api: Api, pod: Pod, grace: int | None = None) -> None:
    """Stop the pod if its disruption budget allows, else raise `BudgetRefusal`."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": _delete_options(pod, grace),
    }
    try:
        with _unless_gone(pod):
            api.create(f"{pod.path}/eviction", eviction)
    except ClusterError as error:
        # The server's own flow control answers 429 too, but names no cause.
        for cause in error.body.get("details", {}).get("causes", ()):
            if cause.get("reason") == "DisruptionBudget":
                raise BudgetRefusal(cause["message"], error.status) from error
        raise


def delete(api: Api, pod: Pod, grace: int | None = None) -> None:
    with _unless_gone(pod):
        api.delete(pod.path, _delete_options(pod, grace))


@contextmanager
def _unless_gone(pod: Pod) -> Iterator[None]:
    """A pod that is gone, or whose name another pod has taken, needs nothing more."""
    try:
        yield
    except ClusterError as error:
        # A failed precondition quotes the UID. Conflicts and admission policies answer 409 and 422 too.
        replaced = error.status in (409, 422) and pod.uid in str(error)
        if error.status != 404 and not replaced:
            raise


def _patch(api: Api, pod: Pod, **metadata: object) -> Json:
    return api.patch(pod.path, {"metadata": {"uid": pod.uid, **metadata}}, Patch.STRATEGIC)


def _delete_options(pod: Pod, grace: int | None) -> Json:
    return {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace}
