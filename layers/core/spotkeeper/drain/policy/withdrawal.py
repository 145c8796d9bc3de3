"""A released pod leaves its Services before its SIGTERM. A drain and a share's move both end a hand-over so.

Deleting a pod signals it and removes its endpoints at once, and proxies go on sending for a moment. So:

- Withdrawn: a label that its Services select gets another value, and its release records the old one. To
  remove the label would break the common admission rule that every pod must have it.
- Stopped: once the EndpointSlices have dropped it, and the proxies have had time to follow.
- Rejoined: it gets the label back if it is needed after all, and so it does when it is given back.

A pod keeps its labels where changing one could change its network or empty a Service. It is then stopped in
its Services, and `advice` says what would help.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import ceil, inf
from typing import NamedTuple

from spotkeeper.drain.model.decisions import Act, Advice, ClusterCache
from spotkeeper.drain.policy import balancers
from spotkeeper.kube.model.networks import Policies, Service
from spotkeeper.kube.model.pods import Pod, with_withdrawn
from spotkeeper.kube.model.selectors import Labels
from spotkeeper.kube.model.workloads import Namespace
from spotkeeper.names import PREFIX
from spotkeeper.values import NOTICE_SECONDS, some

PROXY_SECONDS = 2  # kube-proxy applies changes at most once a second
DNS_SECONDS = 30  # the TTL of kubeadm's CoreDNS, and how long a JVM keeps an answer. EKS's TTL is 5 s
SLICE_SECONDS = 15  # the longest that the EndpointSlice controller, which is rate-limited, is waited for
SLEEP_MARGIN = 3  # a preStop sleep must outlast that controller's lag too
LEAD_SECONDS = PROXY_SECONDS + 0.5  # before a stop that cannot be put off

WAITING = "out of its Services, and waiting for their clients to follow"

# What injectors write, and what asks them to. A chart may carry other marks of a mesh that is not there.
_MESH_MARKS = frozenset(
    (
        "ambient.istio.io/redirection",
        "consul.hashicorp.com/connect-inject-status",
        "istio.io/dataplane-mode",
        "kuma.io/sidecar-injected",
        "linkerd.io/inject",
        "linkerd.io/proxy-version",
        "security.istio.io/tlsMode",
        "sidecar.istio.io/inject",
        "sidecar.istio.io/status",
    )
)
_MESH_CONTAINERS = frozenset(("istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane"))
_NOT_MESHED = ("false", "disabled", "none")


class Objection(NamedTuple):
    """To a withdrawal."""

    why: str
    fix: str | None = None  # where there is a better one than a preStop sleep


@dataclass(frozen=True, slots=True)
class Step:
    """What to do next with a released pod that is to stop. `EVICT` stands for any way of stopping it."""

    act: Act | None
    reason: str = ""
    labels: Labels = field(default_factory=dict)  # to change, with their present values
    advice: Advice | None = None


@dataclass(frozen=True, slots=True)
class Choice:
    labels: Labels = field(default_factory=dict)
    left: Sequence[Service] = ()
    advice: Advice | None = None  # about the Services that it stays in


def next_step(
    pod: Pod,
    cache: ClusterCache,
    peers: Collection[Pod],
    now: float,
    end: float = inf,
    refused: str | None = None,
    unrouted: bool = False,
    latest: float = inf,
) -> Step:
    """`peers` are its workload's pods that serve on. The wait takes at most half of the time until `end`.

    `refused` is what the API server has answered to its withdrawal. `unrouted`: its node has left its load
    balancers. No load balancer is waited for beyond `latest`.
    """
    namespace = cache.namespace(pod.namespace)
    if namespace is None or pod.release is None or not pod.ready:
        return Step(Act.EVICT)
    if pod.withdrawn:
        left = _left(namespace.services.selecting(pod.labels), pod.present_labels)
        if emptied := next((each for each in left if not _has_peer(pod, each, peers)), None):
            return Step(Act.REJOIN, f"the Service {emptied.name} has no other serving pod")
        began, unlisted = pod.release.withdrawn_at, cache.unlisted_since(pod, [s.name for s in left], now)
        settled = min(unlisted or inf, began + SLICE_SECONDS) + max(map(lag_of, left), default=0)
        settled = max(settled, min(balancers.quiet_at(pod, left, began, cache, now), latest))
        return Step(Act.EVICT) if now >= min(settled, (began + end) / 2) else Step(None, WAITING)
    if not _unprotected(pod, namespace):
        return Step(Act.EVICT)
    if (policies := cache.policies()) is None:
        return Step(None)
    choice = choose(pod, namespace, policies, peers, unrouted)
    if not choice.labels:
        return Step(Act.EVICT, advice=choice.advice)
    if refused:
        objection = Objection(f"its labels may not be changed ({refused})")
        return Step(Act.EVICT, advice=advise(pod, choice.left[0], objection))
    reason = f"leaving the Service{'s' * (len(choice.left) > 1)} {some(each.name for each in choice.left)}"
    return Step(Act.WITHDRAW, reason, choice.labels, choice.advice)


def would_help(pod: Pod, namespace: Namespace, peers: Collection[Pod]) -> bool:
    return any(_has_peer(pod, each, peers) for each in _unprotected(pod, namespace))


def read_ahead(pod: Pod, namespace: Namespace, cache: ClusterCache, now: float) -> None:
    """While its successor starts, so that the reading adds nothing to the wait."""
    if not pod.withdrawn and _unprotected(pod, namespace):
        cache.policies()
        cache.unlisted_since(pod, (), now)


def choose(
    pod: Pod, namespace: Namespace, policies: Policies, peers: Collection[Pod], unrouted: bool = False
) -> Choice:
    """The fewest labels that take the pod out of as many of its Services as is safe."""
    services = sorted(namespace.services.selecting(pod.labels), key=lambda each: each.name)
    binding = {each.name: why for each in services if (why := _why_it_stays(pod, each, peers, unrouted))}
    barred = _why_labels_stay(pod, policies)

    def objection(after: Labels) -> Objection | None:
        left = [each.name for each in _left(services, after)]
        if bound := barred or next((binding[name] for name in left if name in binding), None):
            return bound
        if policy := policies.affected(pod.namespace, pod.labels, after, left):
            return Objection(f"{policy} depends on the same labels")
        for kind, index in (("ReplicaSet", namespace.adopters), ("budget", namespace.budgets)):
            before = index.selecting(pod.labels)
            if joined := next((each for each in index.selecting(after) if each not in before), None):
                return Objection(f"the {kind} {joined.name} would select it")
        return None

    def merit(after: Labels) -> tuple[int, int]:
        """A budget that still selects the pod would take it for serving again after two minutes."""
        return -len(_left(services, after)), len(namespace.budgets.selecting(after))

    kept, stays = pod.labels, {}
    for service in _unprotected(pod, namespace):
        if service.selector and service.selects(kept):
            keys = sorted(key for key, _ in service.selector.needed if not key.startswith(PREFIX))
            options = sorted((with_withdrawn(kept, [key]) for key in keys), key=merit)
            objections = [objection(after) for after in options]
            if None in objections:
                kept = options[objections.index(None)]
            else:
                stays[service] = next(iter(objections), None) or Objection(
                    "it selects by spotkeeper's labels"
                )
    # With nothing serving in its place, no pause would help.
    unhelped = (each for each in stays if each.selects(kept) and _has_peer(pod, each, peers))
    advice = next((advise(pod, each, stays[each]) for each in unhelped), None)
    return Choice(dict(pod.labels.items() - kept.items()), _left(services, kept), advice)


def foresee(
    pod: Pod, namespace: Namespace, policies: Policies, siblings: Collection[Pod], obstacle: str | None
) -> Advice | None:
    """The advice that a drain would give. `obstacle` is why the pod cannot be handed over, if so."""
    if obstacle is None:
        advice = choose(pod, namespace, policies, [replace(pod, uid="its successor", node="")], True).advice
        return balancers.foresee(pod, namespace, evicted=False) or advice
    served = (each for each in _unprotected(pod, namespace) if _has_peer(pod, each, siblings))
    # Peers know a StatefulSet's pods by name through its headless Service, and no pause helps them.
    service = next((each for each in served if pod.template_hash or not each.headless), None)
    if service and sleep_for(service) <= NOTICE_SECONDS:
        return advise(pod, service, Objection(f"it cannot be handed over ({obstacle})"))
    return balancers.foresee(pod, namespace, evicted=len(siblings) > 1)


def advise(pod: Pod, service: Service, objection: Objection) -> Advice:
    seconds = sleep_for(service)
    fix = f"give its containers `lifecycle: {{preStop: {{sleep: {{seconds: {seconds}}}}}}}`"
    if pod.hooked:  # a container may have only one
        fix = f"begin each container's preStop hook with a sleep of {seconds} s"
    grace = ", and lengthen its terminationGracePeriodSeconds" * (pod.grace <= seconds)
    cause = f"the Service {service.name} may fail requests at its SIGTERM, as {objection.why}"
    return Advice(cause, objection.fix or fix + grace)


def lag_of(service: Service) -> float:
    """From a change of its endpoints until its clients open no more connections to the old ones."""
    return PROXY_SECONDS + DNS_SECONDS * service.headless


def sleep_for(service: Service) -> int:
    return ceil(max(lag_of(service) + SLEEP_MARGIN, balancers.sleep_for(service)))


def _unprotected(pod: Pod, namespace: Namespace) -> list[Service]:
    """Its Services, but for those that its own preStop sleep outlasts."""
    services = (each for each in namespace.services.selecting(pod.labels) if pod.pause < sleep_for(each))
    return sorted(services, key=lambda each: each.name)


def _why_it_stays(pod: Pod, service: Service, peers: Iterable[Pod], unrouted: bool) -> Objection | None:
    if not _has_peer(pod, service, peers):
        return Objection(f"the Service {service.name} would be left empty")
    # kube-proxy falls back on a node's terminating endpoint, but not on one that was removed.
    outside = service.node_bound and not unrouted
    neighbours = (each for each in peers if each.node == pod.node)
    if (outside or service.internal_local) and not _has_peer(pod, service, neighbours):
        fix = "set the Service's `externalTrafficPolicy: Cluster`" if outside else None
        return Objection(f"the traffic policy of {service.name} is Local", fix)
    return None


def against_relabelling(pod: Pod, after: Labels, policies: Policies) -> str | None:
    """How its network could change with these labels, though it stays in its Services."""
    if barred := _why_labels_stay(pod, policies):
        return barred.why
    policy = policies.affected(pod.namespace, pod.labels, after, ())
    return policy and f"{policy} depends on it"


def _why_labels_stay(pod: Pod, policies: Policies) -> Objection | None:
    marks = (*pod.labels.items(), *pod.annotations.items())
    marked = any(key in _MESH_MARKS and value.lower() not in _NOT_MESHED for key, value in marks)
    if marked or not _MESH_CONTAINERS.isdisjoint(pod.containers):
        return Objection("a service mesh knows it by its labels")
    if policies.unreadable:
        fix = "let spotkeeper list them, as cluster/rbac.yaml and `spotkeeper connect` do"
        return Objection(f"network policies cannot be checked: {policies.unreadable}", fix)
    return None


def _has_peer(pod: Pod, service: Service, peers: Iterable[Pod]) -> bool:
    return any(each.uid != pod.uid and service.selects(each.labels) for each in peers)


def _left(services: Iterable[Service], labels: Labels) -> list[Service]:
    return [each for each in services if not each.selects(labels)]
