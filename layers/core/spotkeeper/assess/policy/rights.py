"""Which of the missing rights could have changed a workload's verdict."""

from spotkeeper.assess.model.report import Timing, TimingSource
from spotkeeper.assess.model.snapshot import Snapshot
from spotkeeper.assess.policy.profiles import Profile

FIX = "get the missing rights"
# Each can forbid a hand-over, or refuse a successor.
_AROUND = (
    "namespaces",
    "networkpolicies.networking.k8s.io",
    "poddisruptionbudgets.policy",
    "replicasets.apps",
    "resourcequotas",
    "serviceaccounts",
    "services",
)
_STORAGE = ("csinodes.storage.k8s.io", "persistentvolumeclaims", "persistentvolumes")
_BINDINGS = ("targetgroupbindings.eks.amazonaws.com", "targetgroupbindings.elbv2.k8s.aws")
_LAUNCHES = "nodeclaims.karpenter.sh"


def unseen_room(snapshot: Snapshot) -> list[str]:
    """These hide boots, ties to a node and pods that preempt, and so concern every workload."""
    return [each for each in ("nodes", "pods") if each in snapshot.missing]


def unread(profile: Profile, snapshot: Snapshot, awaited_boot: Timing | None) -> list[str]:
    """For a workload that has a pod to lose."""
    if not snapshot.confined:
        return []
    pod, deployment = profile.pod, snapshot.deployments.get(profile.key)
    needed = (
        *_AROUND,
        *_STORAGE * bool(pod.claims or pod.scratch_claims),
        *_BINDINGS * profile.exposed,
        *(_LAUNCHES,) * bool(awaited_boot and awaited_boot.source is TimingSource.GUESSED),
    )
    found = {each for each in needed if snapshot.lacks(each, pod.namespace)}
    if deployment and deployment.routed_by_hash:  # its release changes a label, which any policy may select
        found |= snapshot.unread_policies
    return [*unseen_room(snapshot), *sorted(found)]
