"""Target groups and Classic load balancers: the state of each target, and which of them get new requests.

A target is `initial` until it has passed one health check, then `healthy` or `unhealthy`. Once deregistered
it is `draining` for the balancer's delay, and goes on getting new requests for the balancer's lag.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf

from spotkeeper_sandbox.cloud.agenda import Agenda
from spotkeeper_sandbox.cloud.calls import AwsError


@dataclass(frozen=True)
class Pace:
    """How many seconds a load balancer takes. docs/models.md#load-balancers has the sources."""

    registration: float  # until health checks begin
    interval: float  # between health checks
    lag: float  # from a deregistration to the last new request
    passes: int = 2  # in a row, for an unhealthy target to be healthy again
    failures: int = 2
    checks_draining: bool = False  # a deregistered target that fails its checks gets no more requests

    def times(self, factor: float) -> "Pace":
        seconds = self.registration * factor, self.interval * factor, self.lag * factor
        return Pace(*seconds, self.passes, self.failures, self.checks_draining)


APPLICATION = Pace(registration=10, interval=15, lag=10)
NETWORK = Pace(registration=120, interval=10, lag=120, passes=3, failures=3, checks_draining=True)
CLASSIC = Pace(registration=10, interval=10, lag=10, failures=6)


@dataclass
class Target:
    registered_at: float
    deregistered_at: float = inf
    answers: bool = True  # to a health check
    answers_since: float = -inf
    earlier_health: str = "initial"


@dataclass
class Balancer:
    id: str  # a target group's ARN, or a Classic load balancer's name
    name: str
    delay: float
    pace: Pace
    target_type: str = "instance"
    in_use: bool = True  # a listener sends it traffic
    targets: dict[str, Target] = field(default_factory=dict)

    @property
    def classic(self) -> bool:
        return self.id == self.name

    @property
    def registered(self) -> set[str]:
        return {id for id, target in self.targets.items() if target.deregistered_at == inf}

    def state(self, id: str, now: float) -> str | None:
        """None for one that is not listed."""
        target = self.targets.get(id)
        if target is None or now >= target.deregistered_at + self.delay:
            return None
        if target.deregistered_at < inf:
            return "draining"
        return self._health(target, now) if self.in_use else "unused"

    def receivers(self, now: float) -> list[str]:
        """With no healthy target, a target group fails open and a Classic load balancer answers 503."""
        known = {
            id: self._health(target, now)
            for id, target in self.targets.items()
            if now < target.deregistered_at + self.pace.lag
        }
        healthy = [id for id, health in known.items() if health == "healthy"]
        return healthy or [id for id, health in known.items() if health == "unhealthy" and not self.classic]

    def check(self, id: str, answers: bool, now: float) -> None:
        """Say how the target answers its health checks from now on."""
        target = self.targets[id]
        if answers != target.answers and now < self._checked_until(target):
            target.earlier_health = self._health(target, now)
            target.answers, target.answers_since = answers, now

    def _checked_until(self, target: Target) -> float:
        return inf if self.pace.checks_draining else target.deregistered_at

    def _health(self, target: Target, now: float) -> str:
        passes = 1 if target.earlier_health == "initial" else self.pace.passes
        checks = passes if target.answers else self.pace.failures
        since = max(target.answers_since, target.registered_at + self.pace.registration)
        if min(now, self._checked_until(target)) < since + checks * self.pace.interval:
            return target.earlier_health
        return "healthy" if target.answers else "unhealthy"


class Balancers:
    def __init__(self, agenda: Agenda) -> None:
        self._agenda = agenda
        self.all: dict[str, Balancer] = {}

    @property
    def now(self) -> float:
        return self._agenda.now

    def add(self, name: str, delay: float, pace: Pace, target_type: str) -> Balancer:
        arn = self._agenda.arn("elasticloadbalancing", f"targetgroup/{name}/{self._agenda.new_id('')[2:]}")
        return self.all.setdefault(arn, Balancer(arn, name, delay, pace, target_type))

    def add_classic(self, name: str, delay: float, pace: Pace) -> Balancer:
        return self.all.setdefault(name, Balancer(name, name, delay, pace))

    def get(self, id: str) -> Balancer:
        if id in self.all:
            return self.all[id]
        if id.startswith("arn:"):
            raise AwsError("TargetGroupNotFound", f"Target groups '{id}' not found")
        raise AwsError("LoadBalancerNotFound", f"There is no ACTIVE Load Balancer named '{id}'")

    def register(self, ids: Iterable[str], target: str) -> None:
        for balancer in map(self.get, ids):
            if target not in balancer.registered:
                balancer.targets[target] = Target(self.now)

    def deregister(self, ids: Iterable[str], target: str) -> float:
        """When the last connection will have drained."""
        done = self.now
        for balancer in map(self.get, ids):
            if found := balancer.targets.get(target):
                found.deregistered_at = min(found.deregistered_at, self.now)
                done = max(done, found.deregistered_at + balancer.delay)
        return done
