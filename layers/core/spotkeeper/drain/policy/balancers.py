"""A load balancer is slow to use a new target and to drop an old one, and a pod's move waits for both.

A pod's own balancers are those whose target is its address, or its node under the Local traffic policy.
Where the targets can be read, their states tell when a change has been made. Elsewhere it is given fixed
times. docs/drain.md#load-balancers has their sources.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf

from spotkeeper.drain.model.decisions import Advice, ClusterCache
from spotkeeper.drain.model.targets import HEALTHY, Targets
from spotkeeper.kube.model.balancers import LAG_ANNOTATION, LONGEST_LAG, Balancer
from spotkeeper.kube.model.networks import Service
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.workloads import Namespace
from spotkeeper.values import NOTICE_SECONDS

LAG_SECONDS = 15  # from a deregistration to the last new request
NETWORK_LAG_SECONDS = 180
CONTROLLER_SECONDS = 10  # from a change in the cluster to the deregistration
CHECK_SECONDS = 25  # for a registered target to pass its health checks
STUCK_SECONDS = 60  # beyond its time, for a target that its controller does not deregister
USUAL_LEAD = LAG_SECONDS + CONTROLLER_SECONDS
LONGEST_LEAD = 30  # the most that a pod which has no successor yet stops serving early

UNUSED = "serving until its load balancer uses its successor"
UNROUTING = "serving until its node has left its load balancers"


@dataclass(frozen=True, slots=True)
class Route:
    """One balancer of one Service."""

    service: Service
    balancer: Balancer

    @property
    def lag(self) -> float:
        usual = NETWORK_LAG_SECONDS if self.balancer.network else LAG_SECONDS
        return usual if self.service.balancer_lag is None else self.service.balancer_lag

    @property
    def leaving(self) -> float:
        """From a change in the cluster to the last new request."""
        return self.lag + min(CONTROLLER_SECONDS, self.lag)

    @property
    def joining(self) -> float:
        """From a change in the cluster to the first."""
        return self.lag + min(CHECK_SECONDS, 2 * self.lag)

    @property
    def is_slow(self) -> bool:
        """It sends to the end of a deadline to a target that leaves when other balancers need it to."""
        return self.lag > 2 * LONGEST_LEAD

    @property
    def patience(self) -> float:
        """For a target that is seen not to turn healthy."""
        return 2 * self.joining

    def targets(self, cache: ClusterCache, now: float) -> Targets | None:
        return cache.targets(self.balancer.id, now) if self.balancer.id else None

    def quiet_at(self, target: str, began: float, cache: ClusterCache, now: float) -> float:
        """When a target that we began to take out gets its last new request."""
        fixed, targets = began + self.leaving, self.targets(cache, now)
        if targets is None or not target:
            return fixed
        if targets.since is None:
            return max(fixed, now + 1)
        if target in targets.left_at:
            return min(targets.left_at[target] + self.lag, fixed + STUCK_SECONDS)
        never_listed = targets.since <= began and target not in targets.states
        return began if never_listed else fixed


def routes_of(services: Iterable[Service]) -> list[Route]:
    return [Route(service, balancer) for service in services for balancer in service.balancers]


def own_routes(pod: Pod, namespace: Namespace) -> list[Route]:
    """Any other balancer reaches it through kube-proxy, like a client in the cluster."""
    routes = routes_of(namespace.services.selecting(pod.labels))
    return [each for each in routes if each.balancer.by_address or each.service.external_local]


def outlast(pod: Pod, namespace: Namespace | None) -> bool:
    """Whether its own balancers would send it requests after its SIGTERM, were it stopped now."""
    return namespace is not None and any(each.leaving > pod.pause for each in own_routes(pod, namespace))


def out_of_reach(pod: Pod, namespace: Namespace) -> Service | None:
    """One whose balancer no controller keeps. The group's own, say, lets go only when the instance leaves."""
    supposed = (each for each in own_routes(pod, namespace) if each.balancer.supposed and each.lag)
    return next((each.service for each in supposed if not each.service.load_balancer), None)


def foresee(pod: Pod, namespace: Namespace, *, evicted: bool) -> Advice | None:
    """What no order of a drain's steps makes up for, on a spot node."""
    for service in namespace.services.selecting(pod.labels):
        if service.lag_text and service.balancer_lag is None:
            cause = f"the Service {service.name} has {LAG_ANNOTATION}={service.lag_text!r}, which is ignored"
            return Advice(cause, f"set it to seconds from 0 to {LONGEST_LAG}")
    for route in own_routes(pod, namespace):
        name, balancer = route.service.name, route.balancer
        if route.lag > NOTICE_SECONDS:
            cause = f"the load balancer of {name} may take longer to drop a target than a spot notice lasts"
            return Advice(
                cause, f"keep it off spot, or annotate the Service {LAG_ANNOTATION} with what you measure"
            )
        if evicted and balancer.by_address and balancer.binding not in pod.target_gates:
            cause = f"its replicas are Ready before the load balancer of {name} uses them"
            return Advice(
                cause, f"label its namespace `{balancer.api_group}/pod-readiness-gate-inject=enabled`"
            )
    return None


def sleep_for(service: Service) -> float:
    """The preStop sleep that outlasts its balancers of pods' addresses."""
    return max((each.leaving for each in routes_of([service]) if each.balancer.by_address), default=0)


def quiet_at(pod: Pod, left: Iterable[Service], began: float, cache: ClusterCache, now: float) -> float:
    """When a pod that began to leave these Services may be stopped."""
    routes = (each for each in routes_of(left) if each.balancer.by_address)
    return max((each.quiet_at(pod.address, began, cache, now) for each in routes), default=began) - pod.pause


class Balancing:
    """One pod's own balancers, and what they make of the replicas that are to take over from it."""

    def __init__(self, pod: Pod, namespace: Namespace | None, cache: ClusterCache, now: float) -> None:
        self._pod, self._cache, self._now = pod, cache, now
        self.routes = own_routes(pod, namespace) if namespace else []
        self.local = [each for each in self.routes if not each.balancer.by_address]
        self.is_slow = all(each.is_slow for each in self.routes)

    def unused(self, replicas: Sequence[Pod], insist_since: float = inf) -> int:
        """How many are Ready and still wait to get the requests that this pod gets.

        One that turned Ready after `insist_since` is waited for however long it takes.
        """
        if self._pod.withdrawn:
            return 0

        def is_awaited(replica: Pod, route: Route) -> bool:
            since = replica.ready_since or 0
            patient = since >= insist_since - 1 or self._now < since + route.patience
            return patient and self._lags_behind(replica, route)

        return sum(any(is_awaited(replica, route) for route in self.routes) for replica in replicas)

    def are_served(self, replicas: Sequence[Pod]) -> bool:
        """Whether each balancer has one of them to send requests to."""
        return all(any(self._is_used(each, route) for each in replicas) for route in self.routes)

    def lead(self, replicas: Sequence[Pod]) -> float:
        """How long before a stop that cannot be put off the pod had better leave its balancers."""
        if self.are_served(replicas):
            return max((each.leaving for each in self.routes), default=0) - self._pod.pause
        if self.is_slow:
            return USUAL_LEAD
        # A replica that may be healthy by now is a better bet than a pod that is sure to stop.
        unseen = replicas and all(each.targets(self._cache, self._now) is None for each in self.routes)
        return min(LAG_SECONDS, *(each.lag for each in self.routes)) if unseen else 0

    def is_better_asleep(self, time_left: float) -> bool:
        """In its preStop sleep it serves while its node fails health checks, which may be the quicker way."""
        return self._pod.pause >= CHECK_SECONDS and any(each.lag > time_left for each in self.local)

    def node_quiet_at(self, unrouted_at: float | None) -> float:
        if unrouted_at is None:
            return inf
        ends = (
            r.quiet_at(self._target(self._pod, r), unrouted_at, self._cache, self._now) for r in self.local
        )
        return max(ends, default=inf)

    def _lags_behind(self, replica: Pod, route: Route) -> bool:
        """A replica need be no healthier than the pod itself, whose group may be unused or failing open."""
        targets = route.targets(self._cache, self._now)
        if targets and targets.since is not None and (own := self._target(self._pod, route)):
            state = targets.states.get(own)
            if state in (None, "unused", "draining"):
                return False
            if state != HEALTHY and targets.states.get(self._target(replica, route)) == state:
                return False
        return not self._is_used(replica, route)

    def _is_used(self, replica: Pod, route: Route) -> bool:
        balancer, since = route.balancer, replica.ready_since or 0
        if balancer.by_address and balancer.binding in replica.target_gates:
            return True
        targets, target = route.targets(self._cache, self._now), self._target(replica, route)
        if targets and target:
            return targets.states.get(target) == HEALTHY
        if balancer.by_address:
            return self._now >= since + route.joining
        node = (self._cache.nodes() or {}).get(replica.node)
        checked_at = since + min(route.joining, LAG_SECONDS + CHECK_SECONDS)
        return node is not None and self._now >= max(checked_at, node.created + route.joining)

    def _target(self, pod: Pod, route: Route) -> str:
        if route.balancer.by_address:
            return pod.address
        node = (self._cache.nodes() or {}).get(pod.node)
        return node.instance_id if node else ""
