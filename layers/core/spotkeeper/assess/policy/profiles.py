"""The cluster's workloads, each with all that decides how a drain treats it."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, repeat

from spotkeeper.assess.model.report import Timing
from spotkeeper.assess.model.snapshot import Snapshot
from spotkeeper.assess.model.terms import AssessmentTerms
from spotkeeper.assess.policy import timings
from spotkeeper.drain.model.accounts import Key
from spotkeeper.drain.policy import accounts, annotations, blockers, hand_over, verdicts, withdrawal
from spotkeeper.kube.model.objects import grouped
from spotkeeper.kube.model.pods import GRACE_ANNOTATION, HASH_LABELS, ROLLOUT, Pod
from spotkeeper.kube.model.scheduling import Constraints, TopologyRule
from spotkeeper.kube.model.selectors import Index
from spotkeeper.kube.model.workloads import Budget, Workload

MOST_LINKED = 12  # the time to simulate a group grows with the square of its size
_NEEDED = {
    "Deployment": ("deployments.apps", "replicasets.apps"),
    ROLLOUT.name: ("rollouts.argoproj.io", "replicasets.apps"),
    "ReplicaSet": ("replicasets.apps",),
    "StatefulSet": ("statefulsets.apps",),
}


@dataclass(eq=False)
class Profile:
    """One workload."""

    key: Key
    pods: Sequence[Pod]
    revisions: Mapping[str | None, Workload]  # by their owner's UID
    start: Timing
    fastest: float
    stop: Timing
    serving: int
    exposed: bool  # a Service selects it
    is_webhook: bool  # one that moving a pod depends on
    budgets: Sequence[Budget]
    obstacle: str | None  # to a hand-over, where its kind has one
    irreplaceable: str | None  # why no successor would ever run
    unknown: str | None  # why it cannot be judged
    apart: bool = False  # it shares a budget or a rule with too many others to be simulated with them
    traits: Hashable = None  # equal for workloads that the drain cannot tell apart, but by their starts

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def pod(self) -> Pod:
        return self.pods[0]

    @property
    def namespace(self) -> str:
        return self.key[0]

    @property
    def kind(self) -> str:
        return self.key[1]

    @property
    def name(self) -> str:
        return self.key[2]

    @cached_property
    def settled_pods(self) -> Sequence[Pod]:
        """As if they had long been Ready, and had taken to start what this profile says."""
        took = chain([self.fastest], repeat(self.start.seconds))
        return [
            replace(pod, scheduled_at=0, ready_since=seconds) if pod.serving else pod
            for pod, seconds in zip(self.pods, took, strict=False)
        ]

    @property
    def is_handed_over(self) -> bool:
        """As far as the workload itself decides."""
        return self.pod.template_hash is not None and self.obstacle is None

    @property
    def rules(self) -> tuple[TopologyRule, ...]:
        constraints = self.pod.constraints
        return constraints.spreads + constraints.affinity + constraints.anti_affinity


@dataclass(eq=False)
class WorkloadGroup:
    """Workloads that share a budget, a Service or a topology rule, and so are simulated together."""

    profiles: list[Profile] = field(default_factory=list)

    @cached_property
    def rules(self) -> tuple[TopologyRule, ...]:
        return tuple(rule for each in self.profiles for rule in each.rules)

    @cached_property
    def pods_by_node(self) -> Mapping[str, Sequence[Pod]]:
        return grouped((pod for each in self.profiles for pod in each.pods), lambda pod: pod.node)


def constraints_of(pod: Pod, snapshot: Snapshot) -> Constraints:
    return verdicts.constraints_of(pod, snapshot.claims_of(pod)) if pod.claims else pod.constraints


def profiles_of(snapshot: Snapshot, terms: AssessmentTerms) -> list[Profile]:
    """A pod that a drain has released already has a successor, which counts in its place."""
    working = (pod for pod in snapshot.pods if pod.live and not pod.release and accounts.is_counted(pod))
    return [_profile(key, pods, snapshot, terms) for key, pods in grouped(working, accounts.key_of).items()]


def _profile(key: Key, pods: list[Pod], snapshot: Snapshot, terms: AssessmentTerms) -> Profile:
    pods.sort(key=lambda pod: (not pod.serving, pod.name))
    pod, namespace, deployment = pods[0], snapshot.namespace(key[0]), snapshot.deployments.get(key)
    policies = snapshot.policies if deployment and deployment.routed_by_hash else None
    revisions = {
        uid: Workload(snapshot.controllers.get(uid or ""), deployment, own, policies=policies)
        for uid, own in grouped(pods, lambda each: each.owner_uid).items()
    }
    workload, claims = revisions[pod.owner_uid], snapshot.claims_of(pod)
    services = namespace.services.selecting(pod.labels)
    start, fastest = timings.start_of(pods, snapshot, terms.start.of(key[0], key[2]))
    profile = Profile(
        key,
        pods,
        revisions,
        start,
        fastest,
        timings.stop_of(terms.stop.of(key[0], key[2])),
        serving=sum(each.serving for each in pods),
        exposed=bool(services),
        is_webhook=any(
            (w.namespace, w.service) == (key[0], s.name) for w in snapshot.webhooks for s in services
        ),
        budgets=namespace.budgets.selecting(pod.labels),
        obstacle=hand_over.obstacle(pod, workload, namespace, claims) if pod.template_hash else None,
        irreplaceable=_irreplaceable(
            pod, blockers.Surroundings(namespace, claims, workload, snapshot.admission(pod)), snapshot
        ),
        unknown=_unknown(key, pod, snapshot),
    )
    profile.traits = _traits(profile, snapshot)
    return profile


def _irreplaceable(pod: Pod, around: blockers.Surroundings, snapshot: Snapshot) -> str | None:
    if pod.owner is None:
        return "no controller would recreate it"
    if pod.owner.uid in snapshot.last_tries:
        return "its Job has no retry left, and fails"
    if around.workload.replica_set and around.workload.replica_set.pinned:
        return "its template names its node"
    return blockers.successor_refused(pod, around)


def _unknown(key: Key, pod: Pod, snapshot: Snapshot) -> str | None:
    needed = (*_NEEDED.get(key[1], ()), *("persistentvolumeclaims",) * bool(pod.claims))
    if unread := [each for each in needed if snapshot.lacks(each, key[0])]:
        return f"you may not list {' or '.join(unread)}"
    if pod.uid in snapshot.unplaceable:
        return "you may not list nodes, by whose labels it is placed"
    return None if pod.serving else "none of its pods is Ready now"


def _traits(profile: Profile, snapshot: Snapshot) -> Hashable:
    """Whatever the planner or the world reads of a workload, with no name in it."""
    pod, namespace = profile.pod, snapshot.namespace(profile.namespace)
    workload = profile.revisions[pod.owner_uid]
    owner, deployment = workload.replica_set, workload.deployment
    if len(profile.revisions) > 1 or len({each.grace for each in profile.pods}) > 1:
        return profile.key
    services = namespace.services.selecting(pod.labels)
    successor = [replace(pod, uid="", node="")] if services else []
    return (
        (profile.kind, len(profile.pods), profile.serving),
        (profile.stop.seconds, bool(profile.obstacle), bool(profile.irreplaceable), workload.rolling_out),
        owner and (owner.replicas, owner.min_ready_seconds, owner.ordered, bool(owner.failure)),
        deployment and (deployment.stalled, deployment.max_unavailable),
        (pod.grace, pod.pre_stop, pod.pause, pod.critical, (pod.constraints.preempts_below or 0) > 0),
        (pod.annotations.get(GRACE_ANNOTATION), bool(annotations.pod_protection(pod, snapshot.now))),
        (
            bool(pod.constraints.ports),
            bool(pod.target_gates),
            pod.constraints.self_affine,
            profile.is_webhook,
        ),
        frozenset(
            (
                (each.headless, each.external_local, each.internal_local, each.balancer_lag),
                frozenset((b.by_address, b.network, b.supposed) for b in each.balancers),
            )
            for each in services
        ),
        bool(services and withdrawal.choose(pod, namespace, snapshot.policies, successor).labels),
        tuple((b.desired, b.healthy, b.expected, b.frozen, bool(b.failure)) for b in profile.budgets),
        tuple(
            tuple(_rule_traits(rule, pod) for rule in rules)
            for rules in (pod.constraints.spreads, pod.constraints.affinity, pod.constraints.anti_affinity)
        ),
    )


def _rule_traits(rule: TopologyRule, pod: Pod) -> Hashable:
    selects = rule.selector.matches(pod.labels), any(map(rule.selector.mentions, HASH_LABELS))
    return rule.topology_key, rule.max_skew, rule.min_domains, rule.honours_taints, selects


def groups_of(profiles: Sequence[Profile], snapshot: Snapshot) -> list[WorkloadGroup]:
    rules = Index({rule for each in profiles for rule in each.rules})
    links: dict[Hashable, list[Profile]] = {}
    for profile in profiles:
        for link in set(_links(profile, rules, snapshot)):
            links.setdefault(link, []).append(profile)
    groups = {profile: WorkloadGroup([profile]) for profile in profiles}
    for link, linked in links.items():
        joined = _distinct(groups[each] for each in linked)
        if sum(len(each.profiles) for each in joined) <= MOST_LINKED:
            whole = WorkloadGroup([profile for each in joined for profile in each.profiles])
            groups |= dict.fromkeys(whole.profiles, whole)
        elif not (isinstance(link, tuple) and link[0] == "Service"):
            for profile in linked:
                profile.apart = True
    return _distinct(groups.values())


def _links(profile: Profile, rules: Index[TopologyRule], snapshot: Snapshot) -> Iterator[Hashable]:
    pod = profile.pod
    yield from (("budget", pod.namespace, each.name) for each in profile.budgets)
    for service in snapshot.namespace(pod.namespace).services.selecting(pod.labels):
        yield "Service", pod.namespace, service.name
    yield from profile.rules
    for rule in rules.selecting(pod.labels):
        if rule.selects(pod.namespace, pod.labels, snapshot.namespace_labels):
            yield rule


def _distinct(groups: Iterable[WorkloadGroup]) -> list[WorkloadGroup]:
    return list(dict.fromkeys(groups))
