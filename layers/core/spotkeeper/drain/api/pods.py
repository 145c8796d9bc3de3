"""The writes that move a pod: release, give back, evict, delete. Each names the pod's UID."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial

from spotkeeper.kube.client import CACHED, Api, ClusterError, Patch
from spotkeeper.kube.model.pods import HASH_LABEL, NO_HAND_OVER_ANNOTATION, RELEASED, Pod, Release
from spotkeeper.kube.model.workloads import Deployment, ReplicaSet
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


def restore_pods(api: Api, node_name: str) -> None:
    """Leave no trace of a drain on the pods that are still on the node."""

    def restore(pod: Pod) -> None:
        if pod.release and pod.live:
            give_back(api, pod)
        elif NO_HAND_OVER_ANNOTATION in pod.annotations:
            with _unless_gone(pod):
                _patch(api, pod, annotations={NO_HAND_OVER_ANNOTATION: None})

    _to_each(pods_on(api, node_name), restore)


def recover_strays(api: Api) -> list[str]:
    """Give back the released pods that no drain looks after, and name them."""
    released = map(Pod.parse, api.items(PODS, labelSelector=RELEASED, **CACHED))
    due = [pod for pod in released if pod.live and pod.release and pod.release.keep_until < time.time()]
    nodes = {name: api.find(f"/api/v1/nodes/{name}") for name in {pod.node for pod in due}}
    ordered = {
        n
        for n, node in nodes.items()
        if node and REQUEST_ANNOTATION in node["metadata"].get("annotations", {})
    }
    strays = [pod for pod in due if pod.node not in ordered]
    _to_each(strays, partial(give_back, api))
    return list(map(str, strays))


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
            api.create(f"{_path(pod)}/eviction", eviction)
    except ClusterError as error:
        # The server's own flow control answers 429 too, but names no cause.
        for cause in error.body.get("details", {}).get("causes", ()):
            if cause.get("reason") == "DisruptionBudget":
                raise BudgetRefusal(cause["message"], error.status) from error
        raise


def delete(api: Api, pod: Pod, grace: int | None = None) -> None:
    with _unless_gone(pod):
        api.delete(_path(pod), _delete_options(pod, grace))


def _to_each(pods: Iterable[Pod], write: Callable[[Pod], object]) -> None:
    """A refusal is raised last, so that one pod which a policy guards strands no other."""
    refusal = None
    for pod in pods:
        try:
            write(pod)
        except ClusterError as error:
            if error.status == 0:
                raise
            refusal = error
    if refusal:
        raise refusal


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
    return api.patch(_path(pod), {"metadata": {"uid": pod.uid, **metadata}}, Patch.STRATEGIC)


def _delete_options(pod: Pod, grace: int | None) -> Json:
    return {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace}


def _path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
