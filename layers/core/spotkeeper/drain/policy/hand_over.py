"""A hand-over: when one may start, and how it ends. A drain and a share's move both count with `Tally`.

- Owned: the pod is its ReplicaSet's. It is released only if no `obstacle` stands and the quotas have room.
- Released: it has left its ReplicaSet, which starts a successor. It serves on, and holds the whole record.
- Stopped: once its workload is whole without it (`Tally.covers`), or at its last call.
- Given back: its successor cannot be created, or the drain or the move is undone.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from math import inf

from spotkeeper.drain.model.decisions import Act, ClusterCache, Decision
from spotkeeper.drain.policy.verdicts import typed
from spotkeeper.kube.model.pods import DRAIN_TAINT, HASH_LABEL, NO_HAND_OVER_ANNOTATION, Pod
from spotkeeper.kube.model.workloads import Claim, Namespace, Quota, Workload
from spotkeeper.names import PREFIX
from spotkeeper.settings import TRUE

HAND_OVER_ANNOTATION = PREFIX + "hand-over"
ROLLING_OUT = "its Deployment is rolling out"
FAILING_SECONDS = 2  # a ReplicaSet also fails for a moment when two writes to a quota collide


def obstacle(pod: Pod, workload: Workload, namespace: Namespace, claims: Sequence[Claim]) -> str | None:
    """Why two copies of this pod must not run together, or it must not lose its label. Rollouts aside."""
    deployment = workload.deployment
    if unreadable := workload.unreadable or namespace.unreadable:
        return f"a hand-over cannot be checked: {unreadable}"
    if deployment is None:
        return "not a Deployment's pod"
    if (wish := typed(pod.annotations, HAND_OVER_ANNOTATION)) and wish not in TRUE:
        return f"annotated {HAND_OVER_ANNOTATION}={wish}"
    if failure := pod.annotations.get(NO_HAND_OVER_ANNOTATION):
        return failure
    if deployment.max_surge == 0:
        return "its Deployment allows no surge"
    if pod.has_device or not all(claim.shared for claim in claims):
        return "it has a volume or device that one pod holds at a time"
    if deployment.pinned or pod.constraints.tolerates(DRAIN_TAINT):
        return "its successor could land on the same node"
    return _depends_on_label(pod, namespace)


def _depends_on_label(pod: Pod, namespace: Namespace) -> str | None:
    unlabelled = {key: value for key, value in pod.labels.items() if key != HASH_LABEL}
    for kind, index in (("Service", namespace.services), ("budget", namespace.budgets)):
        before, after = (
            {each.name for each in index.selecting(labels)} for labels in (pod.labels, unlabelled)
        )
        if before != after:
            return f"the {kind} {min(before ^ after)} selects by {HASH_LABEL}"
    for policy in namespace.policies:
        if any(selector.matches(pod.labels) != selector.matches(unlabelled) for selector in policy.by_hash):
            return f"the NetworkPolicy {policy.name} selects by {HASH_LABEL}"
    if adopters := namespace.adopters.selecting(unlabelled):
        return f"the ReplicaSet {adopters[0].name} would adopt it"
    return None


def pinned(pods: Iterable[Pod], cache: ClusterCache) -> list[str]:
    """The pods, among those whose Deployments have been read, that would only be put back if stopped."""
    workloads = ((pod, cache.workload(pod)) for pod in pods if pod.live and pod.template_hash)
    return [
        f"{pod}: its Deployment's template names this node"
        for pod, workload in workloads
        if workload and workload.deployment and workload.deployment.pinned and not workload.rolling_out
    ]


class Tally:
    """One ReplicaSet's pods, kept up to date with the decisions of one pass.

    `released` are those that stand in for a successor, and `owned` the others that stay on `marked` nodes.
    """

    def __init__(
        self,
        workload: Workload,
        marked: Collection[str],
        now: float,
        released: Sequence[Pod],
        owned: Sequence[Decision] = (),
    ) -> None:
        self.workload, self._now = workload, now
        self.replicas = workload.replica_set.replicas if workload.replica_set else 0
        self.elsewhere = [pod for pod in workload.pods if pod.live and pod.node not in marked]
        self.safe = sum(map(self.is_available, self.elsewhere))
        self.released = len(released)
        self.uncreated = self.replicas - len(owned) - len(self.elsewhere)
        self.unscheduled = self.uncreated + sum(not pod.node for pod in self.elsewhere)
        self._standing_in = sum(map(self.is_available, released))
        self._last_calls = sorted(d.last_call for d in owned if self.is_available(d.pod))

    @property
    def failure(self) -> str | None:
        owner = self.workload.replica_set
        if owner and owner.failure and self._now - owner.failing_since > FAILING_SECONDS:
            return f"its successor cannot be created: {owner.failure}"
        return None

    def is_available(self, pod: Pod) -> bool:
        wait = self.workload.replica_set.min_ready_seconds if self.workload.replica_set else 0
        return pod.serving and (not wait or (pod.ready_since or 0) + wait < self._now)

    def has_shrunk(self, pod: Pod) -> bool:
        """Since this pod was released."""
        return pod.release is not None and self.replicas < pod.release.replicas

    def covers(self, pod: Pod, last_call: float = inf) -> bool:
        """Whether the workload is whole without this released pod.

        A doomed pod that is yet to be released counts only if it may serve at least as long.
        """
        outlasting = len(self._last_calls) - bisect_left(self._last_calls, last_call)
        return self.safe + self._standing_in - self.is_available(pod) + outlasting >= self.replicas

    def stand_down(self, pod: Pod) -> None:
        """This released pod is stopped or given back."""
        self._standing_in -= self.is_available(pod)

    def note(self, decision: Decision) -> None:
        if decision.draining.released:
            self.stand_down(decision.pod)
            self.uncreated -= decision.act is Act.GIVE_BACK
            return
        self.uncreated += 1
        self.unscheduled += 1
        self.released += decision.act is Act.RELEASE
        if self.is_available(decision.pod):
            del self._last_calls[bisect_left(self._last_calls, decision.last_call)]
            self._standing_in += decision.act is Act.RELEASE


class Allowance:
    """What the namespaces' quotas have left for successors."""

    def __init__(self) -> None:
        self._spent: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)

    def lacking(self, pod: Pod, namespace: Namespace) -> str | None:
        for quota, charge in _charges(pod, namespace):
            spent = self._spent[pod.namespace, quota.name]
            if any(spent[name] + amount > quota.left[name] for name, amount in charge.items()):
                return f"the quota {quota.name} has no room for a second copy"
        return None

    def spend(self, pod: Pod, namespace: Namespace, copies: int = 1) -> None:
        for quota, charge in _charges(pod, namespace):
            self._spent[pod.namespace, quota.name].update({name: charge[name] * copies for name in charge})


def _charges(pod: Pod, namespace: Namespace) -> Iterable[tuple[Quota, dict[str, int]]]:
    if not namespace.quotas:
        return
    requests = dict(pod.constraints.requests)
    charge = {
        "count/pods": 1000,
        **requests,
        **{f"requests.{name}": amount for name, amount in requests.items()},
        **{f"limits.{name}": amount for name, amount in pod.limits.items()},
    }
    sized = {"cpu", "memory"} & {*requests, *pod.limits}
    scopes = {"NotTerminating": "", "NotBestEffort" if sized else "BestEffort": ""}
    if pod.priority_class:
        scopes["PriorityClass"] = pod.priority_class
    for quota in namespace.quotas:
        if quota.scope.matches(scopes):
            yield quota, {name: charge[name] for name in charge.keys() & quota.left.keys()}
