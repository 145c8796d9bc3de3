"""A pod, cut down to what a drain reads. Dataclasses, since a storm parses thousands a second."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from spotkeeper.kube.model.markets import unpinned
from spotkeeper.kube.model.objects import condition, controller_of, moment
from spotkeeper.kube.model.pod_security import Privileges
from spotkeeper.kube.model.pod_specs import local_data, pre_stop_sleeps
from spotkeeper.kube.model.scheduling import Amounts, Constraints, Taint, pod_total
from spotkeeper.kube.model.selectors import Labels
from spotkeeper.names import DRAINING, PREFIX
from spotkeeper.values import Json

HASH_LABEL = "pod-template-hash"
# A pod that must keep its hash leaves its ReplicaSet by getting this value in another label.
RELEASED_VALUE = "spotkeeper-released"
RELEASED = PREFIX + "released"  # a label that holds the hash, and an annotation that holds a `Release`
WITHDRAWN_VALUE = "spotkeeper-withdrawn"  # of a label by which a pod's Services no longer select it
NO_HAND_OVER_ANNOTATION = PREFIX + "hand-over-failed"
DEFERRED_ANNOTATION = PREFIX + "deferred"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
TARGET_GATE = "target-health."  # begins the readiness gate of a TargetGroupBinding
DAEMON_ANNOTATION = "cluster-autoscaler.kubernetes.io/daemonset-pod"
GRACE_ANNOTATION = PREFIX + "grace-seconds"
MIRROR_ANNOTATION = "kubernetes.io/config.mirror"

DRAIN_TAINT = Taint(DRAINING)
CRITICAL_PRIORITY = 2_000_000_000  # that of system-cluster-critical
LONGEST_START = 900  # a pod that turned Ready later than this did so for a second time
_DISKS = {"awsElasticBlockStore", "azureDisk", "cinder", "fc", "gcePersistentDisk", "iscsi", "rbd"}


@dataclass(frozen=True, slots=True)
class DeploymentKind:
    """A controller that has a ReplicaSet for each template, and tells their pods apart by a label."""

    name: str
    api_version: str
    hash_label: str


DEPLOYMENT = DeploymentKind("Deployment", "apps/v1", HASH_LABEL)
ROLLOUT = DeploymentKind("Rollout", "argoproj.io/v1alpha1", "rollouts-pod-template-hash")
DEPLOYMENT_KINDS = {each.name: each for each in (DEPLOYMENT, ROLLOUT)}
HASH_LABELS = tuple(each.hash_label for each in DEPLOYMENT_KINDS.values())


@dataclass(frozen=True, slots=True)
class Owner:
    kind: str
    name: str
    uid: str
    api_version: str = "apps/v1"


@dataclass(frozen=True, slots=True)
class Release:
    """What a released pod needs to be given back."""

    replica_set: str
    replica_set_uid: str
    deployment_uid: str
    replicas: int  # what the ReplicaSet wanted at the time
    keep_until: float = 0  # until then it is no stray, even on a node that is not being drained
    available: int | None = None  # how many of its replicas were available at the time
    kind: str = DEPLOYMENT.name
    changed: Labels = field(default_factory=dict)  # in place of removing the hash, as they were before
    withdrawn: Labels = field(default_factory=dict)  # the labels that were changed, as they were before
    withdrawn_at: float = 0
    protected_until: float = 0  # set where we gave it its karpenter.sh/do-not-disrupt
    protection: str = ""  # the value that we wrote
    own_protection: str = ""  # the value that ours has replaced
    as_daemon: bool = False  # we gave it cluster-autoscaler's daemonset-pod annotation

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        try:
            fields = json.loads(text) if text else {}
            known = {name: fields[name] for name in cls.__dataclass_fields__ if name in fields}
            known |= {name: dict(known.get(name, ())) for name in ("changed", "withdrawn")}
            record = cls(**known)
            return record if record.kind in DEPLOYMENT_KINDS else None
        except (TypeError, ValueError):
            return None


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    node: str = ""
    labels: Labels = field(default_factory=dict)  # as they were before it was withdrawn from Services
    annotations: Labels = field(default_factory=dict)
    owner: Owner | None = None  # its controller; for a released pod, the ReplicaSet that it left
    release: Release | None = None
    scheduled_at: float | None = None
    unschedulable: bool = False  # the scheduler has found no node for it, nor a pod to preempt
    started_at: float | None = None
    ready_since: float | None = None
    finished: bool = False
    has_finalizers: bool = False
    deleted_by: float | None = None  # set once it is terminating: when its grace ends
    stopped_at: float | None = None  # when it began to terminate
    unready_since: float | None = None
    started: bool = True
    succeeded: bool = False
    killed: bool = False  # a container of it ended by SIGKILL, and not for lack of memory
    grace: int = 30
    pre_stop: int = 0  # the longest preStop sleep among its containers, in seconds
    pause: int = 0  # the shortest, after which the first of them gets its SIGTERM
    hooked: bool = False  # a container has a preStop hook
    containers: tuple[str, ...] = ()
    address: str = ""
    target_gates: tuple[str, ...] = ()  # the TargetGroupBindings whose health check its readiness includes
    service_account: str = "default"
    local_data: tuple[str, ...] = ()
    priority: int = 0
    priority_class: str = ""
    constraints: Constraints = field(default_factory=Constraints)
    limits: Amounts = field(default_factory=dict)
    claims: tuple[str, ...] = ()
    scratch_claims: int = 0  # generic ephemeral volumes, which each copy gets for itself
    has_device: bool = False  # an inline disk or a named resource claim, which one pod holds at a time
    privileges: Privileges = field(default_factory=Privileges)

    @classmethod
    def parse(cls, raw: Json) -> Self:
        meta, spec = raw["metadata"], raw["spec"]
        labels, annotations = meta.get("labels", {}), meta.get("annotations", {})
        ref, status = controller_of(raw), raw.get("status", {})
        owner = Owner(ref["kind"], ref["name"], ref["uid"], ref["apiVersion"]) if ref else None
        deleted_by = moment(meta.get("deletionTimestamp"))
        release = Release.parse(annotations.get(RELEASED)) if RELEASED in labels else None
        if release and owner and owner.uid != release.deployment_uid:  # the labels of a copy, or adopted
            release = None
        labels = {**labels, **release.withdrawn} if release and release.withdrawn else labels
        if release and release.protected_until and annotations.get(DO_NOT_DISRUPT) == release.protection:
            annotations = {**annotations, DO_NOT_DISRUPT: release.own_protection}
        elif release and release.protected_until:  # its owner has set it since
            release = replace(release, protected_until=0)
        sleeps = pre_stop_sleeps(spec)
        ready, volumes = condition(raw, "Ready"), spec.get("volumes", ())
        scheduled, started_at = condition(raw, "PodScheduled"), moment(status.get("startTime"))
        scheduled_at = moment(scheduled.get("lastTransitionTime")) or started_at
        is_ready = ready.get("status") == "True" or bool(release and _awaits_only_balancers(raw))
        return cls(
            namespace=meta["namespace"],
            name=meta["name"],
            uid=meta["uid"],
            node=spec.get("nodeName", ""),
            labels=labels,
            annotations=annotations,
            owner=Owner("ReplicaSet", release.replica_set, release.replica_set_uid) if release else owner,
            release=release,
            scheduled_at=scheduled_at if "nodeName" in spec else None,
            unschedulable=scheduled.get("status") == "False" and "nominatedNodeName" not in status,
            started_at=started_at,
            ready_since=(moment(ready.get("lastTransitionTime")) or 0) if is_ready else None,
            finished=status.get("phase") in ("Succeeded", "Failed"),
            has_finalizers=bool(meta.get("finalizers")),
            deleted_by=deleted_by,
            stopped_at=deleted_by and deleted_by - meta.get("deletionGracePeriodSeconds", 0),
            unready_since=None if is_ready else moment(ready.get("lastTransitionTime")),
            started=status.get("phase", "Pending") != "Pending",
            # A kubelet gives that phase also to a server that exits with 0 when it is stopped.
            succeeded=status.get("phase") == "Succeeded" and spec.get("restartPolicy") != "Always",
            killed=any(map(_was_killed, status.get("containerStatuses", ()))),
            grace=spec.get("terminationGracePeriodSeconds", 30),
            pre_stop=max(sleeps, default=0),
            pause=min(sleeps, default=0),
            hooked=any("preStop" in each.get("lifecycle", ()) for each in spec["containers"]),
            containers=tuple(each["name"] for each in (*spec["containers"], *spec.get("initContainers", ()))),
            address=status.get("podIP", ""),
            target_gates=_target_gates(spec),
            service_account=spec.get("serviceAccountName", "default"),
            local_data=local_data(spec),
            priority=spec.get("priority", 0),
            priority_class=spec.get("priorityClassName", ""),
            constraints=Constraints.parse(
                unpinned(spec, annotations), meta["namespace"], successor_labels(labels, release)
            ),
            privileges=Privileges.parse(spec),
            limits=pod_total(spec, "limits"),
            claims=tuple(
                v["persistentVolumeClaim"]["claimName"] for v in volumes if "persistentVolumeClaim" in v
            ),
            scratch_claims=sum("ephemeral" in volume for volume in volumes),
            has_device=any(_DISKS & volume.keys() for volume in volumes)
            or any("resourceClaimName" in claim for claim in spec.get("resourceClaims", ())),
        )

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    def refused_at(self, level: str) -> str | None:
        """Why a namespace that enforces this Pod Security level would refuse a copy of the pod."""
        return self.privileges.refused_at(level, self.annotations)

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"

    @property
    def owner_uid(self) -> str | None:
        return self.owner.uid if self.owner else None

    @property
    def deployment_kind(self) -> DeploymentKind:
        """Means something only with a `template_hash`."""
        if self.release:
            return DEPLOYMENT_KINDS[self.release.kind]
        # The pods of Argo's Experiments have that label too, but their ReplicaSets are not named for it.
        found = None if HASH_LABEL in self.labels else self.labels.get(ROLLOUT.hash_label)
        return ROLLOUT if found and self.owner and self.owner.name.endswith(f"-{found}") else DEPLOYMENT

    @property
    def template_hash(self) -> str | None:
        """Set for the pods of a Deployment's or a Rollout's ReplicaSet, released or not."""
        if self.owner is None or self.owner.kind != "ReplicaSet":
            return None
        return self.labels.get(RELEASED if self.release else self.deployment_kind.hash_label)

    @property
    def live(self) -> bool:
        return self.deleted_by is None and not self.finished

    @property
    def withdrawn(self) -> Labels:
        return self.release.withdrawn if self.release else {}

    @property
    def present_labels(self) -> Labels:
        return with_withdrawn(self.labels, self.withdrawn)

    @property
    def ready(self) -> bool:
        return self.ready_since is not None and self.deleted_by is None and not self.finished

    @property
    def serving(self) -> bool:
        return self.ready and not (self.release and self.release.withdrawn)

    @property
    def start_seconds(self) -> float | None:
        """How long it took from scheduled to Ready, to within a second."""
        if self.ready_since is None or self.scheduled_at is None:
            return None
        seconds = max(0, self.ready_since - self.scheduled_at)
        return seconds if seconds <= LONGEST_START else None

    @property
    def critical(self) -> bool:
        return self.priority >= CRITICAL_PRIORITY


def _target_gates(spec: Json) -> tuple[str, ...]:
    gates = (each["conditionType"] for each in spec.get("readinessGates", ()))
    return tuple(gate.rpartition("/")[2] for gate in gates if gate.startswith(TARGET_GATE))


def _awaits_only_balancers(raw: Json) -> bool:
    """Their controller closes the gate of a pod that returns to its Service, until the target is healthy.

    The kubelet makes the pod Ready only some time after the gate has opened.
    """
    gates = [each["conditionType"] for each in raw["spec"].get("readinessGates", ())]
    others = (gate for gate in gates if not gate.startswith(TARGET_GATE))
    gated = condition(raw, "Ready").get("reason") == "ReadinessGatesNotReady"
    return (
        gated
        and bool(_target_gates(raw["spec"]))
        and all(condition(raw, g).get("status") == "True" for g in others)
    )


def _was_killed(container: Json) -> bool:
    end = container.get("state", {}).get("terminated", {})
    # The kubelet reports 137 also for a container of which it has lost track, or that never ran.
    return end.get("exitCode") == 137 and end.get("reason") not in ("OOMKilled", "ContainerStatusUnknown")


def with_withdrawn(labels: Labels, keys: Iterable[str]) -> Labels:
    return {**labels, **dict.fromkeys(keys, WITHDRAWN_VALUE)}


def successor_labels(labels: Labels, release: Release | None = None) -> Labels:
    """The labels that a pod's successor is created with, whether or not the pod has been released."""
    if RELEASED not in labels:
        return labels
    kind, changed = (DEPLOYMENT_KINDS[release.kind], release.changed) if release else (DEPLOYMENT, {})
    return {
        kind.hash_label if key == RELEASED else key: value for key, value in {**labels, **changed}.items()
    }


def ordinal_of(pod_name: str) -> int | None:
    """Of a StatefulSet's pod."""
    found = re.search(r"-([0-9]{1,10})\Z", pod_name)
    return int(found[1]) if found else None
