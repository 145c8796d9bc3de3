"""The objects around a pod that decide how it may be moved."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import ceil, floor
from typing import Self

from spotkeeper.kube.model.networks import Policies, PolicyIndex, Service
from spotkeeper.kube.model.objects import condition, controller_of, moment
from spotkeeper.kube.model.pods import DEPLOYMENT, ROLLOUT, DeploymentKind, Pod, ordinal_of
from spotkeeper.kube.model.scheduling import Amounts, NodeTerms, amounts
from spotkeeper.kube.model.selectors import Index, Selector
from spotkeeper.values import Json

REVISION_ANNOTATION = "deployment.kubernetes.io/revision"
REVISION_LABEL = "controller-revision-hash"


@dataclass(frozen=True, slots=True)
class ReplicaSet:
    """A ReplicaSet or a StatefulSet, cut down to what a drain reads."""

    name: str
    uid: str
    replicas: int
    deployment: str | None = None
    revision: str = ""
    min_ready_seconds: int = 0
    failure: str | None = None  # why it cannot create pods
    failing_since: float = 0
    selector: Selector | None = None
    update_revision: str = ""  # a StatefulSet recreates its pods at this one
    partition: int = 0  # but not those of a lower ordinal
    rollout: str | None = None  # the Argo Rollout that controls it
    pinned: bool = False  # its template names a node
    ordered: bool = False  # a StatefulSet that creates a pod only once those before it are Ready

    @classmethod
    def parse(cls, raw: Json) -> Self:
        meta, spec = raw["metadata"], raw["spec"]
        owner, failure = controller_of(raw), condition(raw, "ReplicaFailure")
        of_deployment, of_rollout = (
            (owner.get("apiVersion"), owner.get("kind")) == (kind.api_version, kind.name)
            for kind in (DEPLOYMENT, ROLLOUT)
        )
        return cls(
            name=meta["name"],
            uid=meta["uid"],
            replicas=0 if "deletionTimestamp" in meta else spec["replicas"],
            deployment=owner["name"] if of_deployment else None,
            rollout=owner["name"] if of_rollout else None,
            pinned="nodeName" in spec["template"]["spec"],
            ordered=spec.get("podManagementPolicy") == "OrderedReady",
            revision=meta.get("labels", {}).get(ROLLOUT.hash_label, "")
            if of_rollout
            else meta.get("annotations", {}).get(REVISION_ANNOTATION, ""),
            min_ready_seconds=spec.get("minReadySeconds", 0),
            failure=failure.get("message") if failure.get("reason") == "FailedCreate" else None,
            failing_since=moment(failure.get("lastTransitionTime")) or 0,
            selector=Selector.parse(spec["selector"]),
            update_revision=raw.get("status", {}).get("updateRevision", ""),
            partition=spec.get("ordinals", {}).get("start", 0)
            + spec.get("updateStrategy", {}).get("rollingUpdate", {}).get("partition", 0),
        )

    @property
    def at_quota(self) -> bool:
        """It cannot add a pod, but may well replace one."""
        return "exceeded quota" in (self.failure or "")

    def would_update(self, pod: Pod) -> bool:
        """Whether a StatefulSet would recreate the pod from a newer template."""
        ordinal = ordinal_of(pod.name)
        if not self.update_revision or ordinal is None or ordinal < self.partition:
            return False
        return pod.labels.get(REVISION_LABEL) != self.update_revision


@dataclass(frozen=True, slots=True)
class Deployment:
    """A Deployment or an Argo Rollout."""

    name: str
    uid: str
    max_surge: int  # 0 also for the Recreate strategy
    revision: str = ""
    changing: bool = False  # pods of another revision exist, or the controller has yet to see an edit
    stalled: bool = False
    pinned: bool = False  # its template names a node
    max_unavailable: int = 0
    kind: DeploymentKind = DEPLOYMENT
    busy: str | None = None  # what a Rollout is in the middle of. It may take days, so no pod waits for it
    routed_by_hash: bool = False  # its controller writes the hash into Services' selectors
    meshed: bool = False  # or into a mesh's rules, which we do not read

    @classmethod
    def parse(cls, raw: Json) -> Self:
        meta, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})

        def pods(limit: str, rounded: Callable[[float], int]) -> int:
            return in_pods(spec["strategy"].get("rollingUpdate", {}).get(limit, 0), spec["replicas"], rounded)

        return cls(
            name=meta["name"],
            uid=meta["uid"],
            max_surge=pods("maxSurge", ceil),
            max_unavailable=pods("maxUnavailable", floor),
            revision=meta.get("annotations", {}).get(REVISION_ANNOTATION, ""),
            changing=meta["generation"] > status.get("observedGeneration", 0)
            or status.get("replicas", 0) > status.get("updatedReplicas", 0),
            stalled=spec.get("paused", False) or condition(raw, "Progressing").get("status") == "False",
            pinned="nodeName" in spec["template"]["spec"],
        )


def in_pods(limit: int | str, replicas: int, rounded: Callable[[float], int]) -> int:
    """A number or a percentage. A Rollout may hold any text there, and what means nothing allows nothing."""
    if isinstance(limit, int):
        return max(0, limit)
    percent = limit.removesuffix("%")
    return rounded(replicas * int(percent) / 100) if percent.isdecimal() else 0


@dataclass(frozen=True, slots=True)
class Budget:
    name: str
    selector: Selector | None
    allowed: int = 0
    frozen: bool = False  # maxUnavailable is 0
    version: str = ""
    expected: int = 0
    desired: int = 0  # how many must stay healthy
    healthy: int = 0
    frees_unready: bool = False
    failure: str | None = None  # why its controller cannot count its pods, and so allows nothing
    disrupted: frozenset[str] = frozenset()  # the pods whose disruption it has booked
    by_scale: bool = False  # it adds up the replicas that its pods' controllers want

    @classmethod
    def parse(cls, raw: Json) -> Self:
        spec, status = raw.get("spec", {}), raw.get("status", {})
        allowing = condition(raw, "DisruptionAllowed")
        return cls(
            name=raw["metadata"]["name"],
            selector=Selector.parse(spec["selector"]) if "selector" in spec else None,
            allowed=status.get("disruptionsAllowed", 0),
            frozen=spec.get("maxUnavailable") in (0, "0%"),
            version=raw["metadata"]["resourceVersion"],
            expected=status.get("expectedPods", 0),
            desired=status.get("desiredHealthy", 0),
            healthy=status.get("currentHealthy", 0),
            frees_unready=spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
            failure=allowing.get("message") if allowing.get("reason") == "SyncFailed" else None,
            disrupted=frozenset(status.get("disruptedPods") or ()),
            by_scale="maxUnavailable" in spec or isinstance(spec.get("minAvailable"), str),
        )

    def keeps_unready(self, pod: Pod) -> bool:
        """Whether it refuses the eviction of a pod that runs and is not Ready.

        A budget that needs no healthy pod lets such a pod go only while it allows a disruption.
        """
        unready = pod.started and pod.live and not pod.ready
        is_met = self.healthy >= self.desired > 0 or self.allowed > 0
        return unready and not (self.frees_unready or is_met)

    def tolerance(self, replicas: int) -> int:
        """How many of its pods may be down at once. It may expect too few while a pod is being recreated."""
        return 0 if self.frozen else max(self.expected, replicas) - self.desired


@dataclass(frozen=True, slots=True)
class Quota:
    name: str
    left: Amounts
    scope: Selector = field(default_factory=Selector)  # over scope names, as if they were labels

    @classmethod
    def parse(cls, raw: Json) -> Self:
        spec = raw.get("spec", {})
        used = amounts(raw.get("status", {}).get("used"))
        scopes = [{"scopeName": name, "operator": "Exists"} for name in spec.get("scopes", ())]
        scopes += spec.get("scopeSelector", {}).get("matchExpressions", ())
        return cls(
            raw["metadata"]["name"],
            {name: hard - used[name] for name, hard in amounts(spec.get("hard")).items()},
            Selector.parse({"matchExpressions": [{**scope, "key": scope["scopeName"]} for scope in scopes]}),
        )


@dataclass(frozen=True, slots=True)
class Claim:
    shared: bool  # more than one node may mount it
    volume: str = ""
    node_terms: NodeTerms = ()  # where its volume can be mounted; empty for anywhere

    @classmethod
    def parse(cls, raw: Json) -> Self:
        modes = set(raw["spec"].get("accessModes", ()))
        shared = "ReadWriteMany" in modes or modes == {"ReadOnlyMany"}
        return cls(shared, raw["spec"].get("volumeName", ""))


@dataclass(frozen=True, slots=True)
class Namespace:
    """What surrounds the pods of one namespace."""

    services: Index[Service] = field(default_factory=Index)
    budgets: Index[Budget] = field(default_factory=Index)
    adopters: Index[ReplicaSet] = field(default_factory=Index)  # ReplicaSets that select by no hash
    policies: PolicyIndex = field(default_factory=PolicyIndex)
    quotas: tuple[Quota, ...] = ()
    unreadable: str | None = None  # why part of this could not be read


@dataclass(frozen=True, slots=True)
class Admission:
    """What the API server would ask of a pod's successor."""

    security_level: str = "privileged"
    has_account: bool = True


@dataclass(frozen=True, slots=True)
class Workload:
    """One ReplicaSet or StatefulSet. Either object is None where there is none."""

    replica_set: ReplicaSet | None
    deployment: Deployment | None
    pods: Sequence[Pod] = ()  # the pods that it owns, unscheduled ones too
    unreadable: str | None = None
    unread_rollout: str | None = None  # why not. Its ReplicaSet then counts as one with no controller
    policies: Policies | None = None  # read only where it is routed by hash, and so must change another label

    @property
    def pinned(self) -> bool:
        """A Rollout may have its template elsewhere, but its ReplicaSet has a copy."""
        new, old = self.deployment, self.replica_set
        return bool(new and (new.pinned or (old and old.pinned and not self.rolling_out)))

    @property
    def replicas(self) -> int:
        return self.replica_set.replicas if self.replica_set else 0

    @property
    def rolling_out(self) -> bool:
        new, old = self.deployment, self.replica_set
        return bool(new and old and (new.changing or new.revision != old.revision))
