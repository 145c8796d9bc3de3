"""When a pod may be handed over, and when the old pod may stop."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from spotkeeper.drain.model.decisions import ClusterCache, Decision
from spotkeeper.drain.policy.verdicts import typed
from spotkeeper.kube.model.pods import (
    DRAIN_TAINT,
    HAND_OVER_ANNOTATION,
    HASH_LABEL,
    NO_HAND_OVER_ANNOTATION,
    Pod,
)
from spotkeeper.kube.model.workloads import Claim, Namespace, Quota, ReplicaSet, Workload
from spotkeeper.settings import TRUE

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
    if deployment.pinned or pod.needs.tolerates(DRAIN_TAINT):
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


def rolling_out(workload: Workload) -> bool:
    deployment, replica_set = workload.deployment, workload.replica_set
    return bool(
        deployment and replica_set and (deployment.changing or deployment.revision != replica_set.revision)
    )


def pinned(pods: Iterable[Pod], world: ClusterCache) -> list[str]:
    """The pods, among those whose Deployments have been read, that would only be put back if stopped."""
    workloads = ((pod, world.workload(pod)) for pod in pods if pod.live and pod.template_hash)
    return [
        f"{pod}: its Deployment's template names this node"
        for pod, workload in workloads
        if workload and workload.deployment and workload.deployment.pinned and not rolling_out(workload)
    ]


def creation_failure(replica_set: ReplicaSet | None, now: float) -> str | None:
    if replica_set and replica_set.failure and now - replica_set.failing_since > FAILING_SECONDS:
        return f"its successor cannot be created: {replica_set.failure}"
    return None


def is_available(pod: Pod, replica_set: ReplicaSet | None, now: float) -> bool:
    wait = replica_set.min_ready_seconds if replica_set else 0
    return pod.serving and (not wait or (pod.ready_since or 0) + wait < now)


class Tally:
    """One ReplicaSet's pods across all drains, kept up to date with the decisions of one pass."""

    def __init__(self, workload: Workload, doomed: Iterable[Decision], marked: Collection[str], now: float):
        self.workload = workload
        self._now = now
        self.replicas = workload.replica_set.replicas if workload.replica_set else 0
        self.elsewhere = [pod for pod in workload.pods if pod.live and pod.node not in marked]
        self.safe = sum(map(self._available, self.elsewhere))
        staying = [decision for decision in doomed if not decision.tenant.leaving]
        owned = [decision for decision in staying if not decision.tenant.released]
        self.released = len(staying) - len(owned)
        self.uncreated = self.replicas - len(owned) - len(self.elsewhere)
        self.unscheduled = self.uncreated + sum(not pod.node for pod in self.elsewhere)
        self._standing_in = sum(self._available(d.tenant.pod) for d in staying if d.tenant.released)
        self._last_calls = sorted(d.last_call for d in owned if self._available(d.tenant.pod))

    def covers(self, decision: Decision) -> bool:
        """Whether the workload is whole without this released pod.

        A doomed pod that is yet to be released counts only if it may serve at least as long.
        """
        outlasting = len(self._last_calls) - bisect_left(self._last_calls, decision.last_call)
        others = self._standing_in - self._available(decision.tenant.pod)
        return self.safe + others + outlasting >= self.replicas

    def note_release(self, decision: Decision) -> None:
        self._disown(decision)
        self.released += 1
        self._standing_in += self._available(decision.tenant.pod)

    def note_give_back(self, decision: Decision) -> None:
        self.note_stop(decision)
        self.uncreated -= 1

    def note_stop(self, decision: Decision) -> None:
        if decision.tenant.released:
            self._standing_in -= self._available(decision.tenant.pod)
        else:
            self._disown(decision)

    def _disown(self, decision: Decision) -> None:
        self.uncreated += 1
        self.unscheduled += 1
        if self._available(decision.tenant.pod):
            del self._last_calls[bisect_left(self._last_calls, decision.last_call)]

    def _available(self, pod: Pod) -> bool:
        return is_available(pod, self.workload.replica_set, self._now)


class Allowance:
    """What the namespaces' quotas have left for successors."""

    def __init__(self) -> None:
        self._spent: dict[tuple[str, str], Counter[str]] = {}

    def lacking(self, pod: Pod, namespace: Namespace) -> str | None:
        for quota, spent, charge in self._charges(pod, namespace):
            if any(spent[name] + amount > quota.left[name] for name, amount in charge.items()):
                return f"the quota {quota.name} has no room for a second copy"
        return None

    def spend(self, pod: Pod, namespace: Namespace, copies: int = 1) -> None:
        for _, spent, charge in self._charges(pod, namespace):
            spent.update({name: amount * copies for name, amount in charge.items()})

    def _charges(
        self, pod: Pod, namespace: Namespace
    ) -> Iterable[tuple[Quota, Counter[str], dict[str, int]]]:
        if not namespace.quotas:
            return
        requests = dict(pod.needs.requests)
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
                spent = self._spent.setdefault((pod.namespace, quota.name), Counter())
                yield quota, spent, {name: charge[name] for name in charge.keys() & quota.left.keys()}
