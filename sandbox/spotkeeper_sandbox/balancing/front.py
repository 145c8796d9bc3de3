"""A cluster's load balancers at work: their controllers, their health checks, and a meter of requests."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from spotkeeper_sandbox.balancing import bindings, gates
from spotkeeper_sandbox.balancing.controllers import Controllers
from spotkeeper_sandbox.balancing.paths import Path
from spotkeeper_sandbox.balancing.view import Name, View
from spotkeeper_sandbox.cloud import Cloud
from spotkeeper_sandbox.cloud.balancers import APPLICATION, CLASSIC, Balancer, Pace
from spotkeeper_sandbox.cluster.plane import ControlPlane
from spotkeeper_sandbox.waiting import until
from spotkeeper_sandbox.web import Server

TICK_SECONDS = 0.02
REQUESTS_PER_SECOND = 100


@dataclass
class Requests:
    balancer: str
    began: float = field(default_factory=time.monotonic)
    sent: int = 0
    failures: Counter[str] = field(default_factory=Counter)  # by cause

    @property
    def failed(self) -> int:
        return self.failures.total()


class Front:
    """`with Front(cloud, plane) as front:` runs the models, in real time and with played kubelets.

    `reaction` is how often the controllers act, in seconds, and may be changed; `math.inf` stops them.
    `gate_poll` is how often a closed readiness gate is looked at while no target changes.
    """

    def __init__(
        self, cloud: Cloud, plane: ControlPlane, reaction: float = 0.2, gate_poll: float = 15
    ) -> None:
        self.reaction, self._gate_poll = reaction, gate_poll
        self._cloud, self._plane = cloud, plane
        self._paths: dict[str, Path] = {}  # by balancer
        self._meters: list[Requests] = []
        self._stopped = threading.Event()

    def __enter__(self) -> Self:
        api = self._plane.api
        with ExitStack() as stack:
            self._plane.apply(bindings.DEFINITION)
            until(lambda: api.find(bindings.PATH), "TargetGroupBindings to be served")
            stack.callback(self._remove_bindings)
            self._view = View(self._plane)
            stack.callback(self._view.close)
            self._controllers = Controllers(self._cloud, api, self._view, self._gate_poll)
            injector = Server(partial(gates.inject, self._view), secure=True)
            stack.callback(injector.close)
            self._plane.apply(gates.webhook(injector.url))
            thread = threading.Thread(target=self._run, daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(self._stopped.set)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def bind(
        self,
        service: str,
        target_type: str = "ip",
        pace: Pace = APPLICATION,
        delay: float = 300,
        namespace: str = "default",
        **spec: object,
    ) -> str:
        """Give a Service a target group and its TargetGroupBinding. Returns the ARN."""
        arn = self._cloud.add_target_group(service, delay, pace, target_type)
        self._plane.apply(bindings.binding(service, arn, target_type, **spec), namespace=namespace)
        until(lambda: any(each["spec"]["targetGroupARN"] == arn for each in self._view.bindings))
        self._lead_to(arn, (namespace, service), by_node=target_type == "instance")
        return arn

    def provision(
        self, service: str, pace: Pace = CLASSIC, delay: float = 0, namespace: str = "default"
    ) -> str:
        """Give a LoadBalancer Service its Classic load balancer. Returns the name."""
        path = f"/api/v1/namespaces/{namespace}/services/{service}"
        name: str = "a" + self._plane.api.get(path)["metadata"]["uid"].replace("-", "")[:31]
        self._cloud.add_classic_balancer(name, delay, pace)
        ingress = [{"hostname": f"{name}-1234567890.{self._cloud.region}.elb.invalid"}]
        self._plane.api.patch(f"{path}/status", {"status": {"loadBalancer": {"ingress": ingress}}})
        self._controllers.classics.append(name)
        self.forward(name, service, namespace)
        return name

    def forward(self, balancer: str, service: str, namespace: str = "default") -> None:
        """Point a balancer whose instances someone else registers, such as a group, at a node port."""
        self._lead_to(balancer, (namespace, service), by_node=True)

    def settle(self, balancer: str, timeout: float = 60) -> None:
        """Wait until the balancer sends requests to all targets that can answer, and to no other."""

        def is_settled() -> bool:
            with self._cloud.balancers() as balancers:
                found, path = balancers.get(balancer), self._paths[balancer]
                able = set(filter(path.passes_check, found.registered))
                return bool(able) and able == set(found.receivers(balancers.now))

        until(is_settled, f"the targets of {balancer} to be healthy", timeout)

    @contextmanager
    def meter(self, balancer: str) -> Iterator[Requests]:
        """Sends 100 requests a second, each on a new connection."""
        self._meters.append(requests := Requests(balancer))
        try:
            yield requests
        finally:
            self._meters.remove(requests)

    def _lead_to(self, balancer: str, service: Name, by_node: bool) -> None:
        self._paths = self._paths | {balancer: Path(self._view, service, by_node)}

    def _run(self) -> None:
        acted_at = 0.0
        while not self._stopped.wait(TICK_SECONDS):
            try:
                self._check_and_send()
                if time.monotonic() > acted_at + self.reaction:
                    acted_at = time.monotonic()
                    self._controllers.reconcile()
            except Exception:
                logging.getLogger(__name__).exception("the sandbox's load balancers failed")

    def _check_and_send(self) -> None:
        with self._cloud.balancers() as balancers:
            for id, path in self._paths.items():
                path.refresh()
                balancer = balancers.get(id)
                for target in balancer.targets:
                    balancer.check(target, path.passes_check(target), balancers.now)
                for requests in [each for each in self._meters if each.balancer == id]:
                    _send(requests, balancer, path, balancers.now)

    def _remove_bindings(self) -> None:
        for namespace in {each["metadata"]["namespace"] for each in self._plane.api.items(bindings.PATH)}:
            self._plane.api.delete(bindings.PATH.replace("/target", f"/namespaces/{namespace}/target"))


def _send(requests: Requests, balancer: Balancer, path: Path, now: float) -> None:
    receivers = balancer.receivers(now)
    while requests.sent < (time.monotonic() - requests.began) * REQUESTS_PER_SECOND:
        requests.sent += 1
        if failure := path.failure(receivers[requests.sent % len(receivers)]) if receivers else "no target":
            requests.failures[failure] += 1
