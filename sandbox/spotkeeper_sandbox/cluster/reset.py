"""Empties a cluster in a fraction of the time that starting another takes."""

from spotkeeper.kube.client import Api
from spotkeeper.values import Json
from spotkeeper_sandbox.cluster.plane import unless_gone
from spotkeeper_sandbox.waiting import until

# Owners come before what they own, so that nothing is made anew behind us. Roles and definitions stay.
_KINDS = [
    (
        "/apis/admissionregistration.k8s.io/v1",
        "mutatingwebhookconfigurations validatingwebhookconfigurations",
    ),
    (
        "/apis/admissionregistration.k8s.io/v1",
        "validatingadmissionpolicybindings validatingadmissionpolicies",
    ),
    ("/apis/spotkeeper.io/v1alpha1", "spotpools"),
    ("/apis/autoscaling/v2", "horizontalpodautoscalers"),
    ("/apis/batch/v1", "cronjobs jobs"),
    ("/apis/apps/v1", "deployments statefulsets daemonsets replicasets controllerrevisions"),
    ("/apis/policy/v1", "poddisruptionbudgets"),
    ("/apis/networking.k8s.io/v1", "networkpolicies"),
    ("/api/v1", "replicationcontrollers services resourcequotas limitranges pods nodes"),
    ("/api/v1", "persistentvolumeclaims persistentvolumes secrets configmaps"),
    ("/apis/storage.k8s.io/v1", "storageclasses volumeattachments"),
    ("/apis/scheduling.k8s.io/v1", "priorityclasses"),
    ("/apis/coordination.k8s.io/v1", "leases"),
    ("/api/v1", "events namespaces"),
]
_BUILT_IN = (
    *("default", "kubernetes", "kube-system", "kube-public", "kube-node-lease", "kube-root-ca.crt"),
    *("extension-apiserver-authentication", "kube-apiserver-legacy-service-account-token-tracking"),
    *("system-node-critical", "system-cluster-critical"),
)
_AT_ONCE = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}


def reset(api: Api) -> None:
    until(lambda: not _sweep(api), "the cluster to empty", every=0)


def _sweep(api: Api) -> bool:
    """Whether anything was left."""
    found = False
    for root, kinds in _KINDS:
        for kind in kinds.split():
            for item in (api.find(f"{root}/{kind}") or {}).get("items", []):
                metadata = item["metadata"]
                if metadata["name"] not in _BUILT_IN and not metadata["name"].startswith("apiserver-"):
                    found = found or kind != "events"  # controllers go on posting for a while
                    scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
                    with unless_gone():
                        _remove(api, f"{root}{scope}/{kind}/{metadata['name']}", kind, metadata)
    return found


def _remove(api: Api, path: str, kind: str, metadata: Json) -> None:
    left = api.delete(path, _AT_ONCE)
    if metadata.get("finalizers"):
        api.patch(path, {"metadata": {"finalizers": None}})
    if kind == "namespaces":  # its controller would wait five seconds first
        api.replace(f"{path}/finalize", left | {"spec": {"finalizers": []}})
