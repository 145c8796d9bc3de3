"""The whole sandbox: a cloud, its clusters, the nodes that join them, and the stack."""

import base64
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

from spotkeeper.aws.table import typed
from spotkeeper.capacity.store import all_nodes_item
from spotkeeper.clock import Clock
from spotkeeper.guard.registration import guard_manifest, guard_path
from spotkeeper.names import ADMIT_GROUP, GUARD_GROUP, KUBERNETES_GROUP
from spotkeeper.operate import manifests
from spotkeeper.shares.api.webhook import webhook_manifest, webhook_path
from spotkeeper.values import Json
from spotkeeper_sandbox.cloud import Cloud, Timings
from spotkeeper_sandbox.cloud.values import ACCOUNT, Instance
from spotkeeper_sandbox.cluster.plane import ControlPlane
from spotkeeper_sandbox.neighbours.eks import Eks, EksTimings
from spotkeeper_sandbox.neighbours.tasks import Tasks
from spotkeeper_sandbox.nodes import Nodes, user_data
from spotkeeper_sandbox.stack import warmth
from spotkeeper_sandbox.stack.function import Definition, Invocation
from spotkeeper_sandbox.stack.lambdas import Lambdas
from spotkeeper_sandbox.stack.logs import Logs
from spotkeeper_sandbox.stack.resources import NAME, Stack, describe_stacks, lambda_environment
from spotkeeper_sandbox.stack.triggers import EVERY_MINUTE, Triggers
from spotkeeper_sandbox.web import PUBLIC_AUTHORITY, Server

_PACKAGED = Path(__file__).parent / "project"  # in a wheel, with functions/ beside the template
TEMPLATE = (_PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2]) / "template.yaml"
CLUSTER = "demo"
GROUP_LABEL = "sandbox.spotkeeper.io/group"
TICK_SECONDS = 0.05
NODE_ROLE = f"arn:aws:iam::{ACCOUNT}:role/node"
ACCESS_ENTRIES = {
    "drain": KUBERNETES_GROUP,
    "reconcile": KUBERNETES_GROUP,
    "admit": ADMIT_GROUP,
    "guard": GUARD_GROUP,
}

_shipped = cache(manifests.shipped)


class Sandbox:
    """`with Sandbox() as sandbox:` has the cluster `demo`, no groups yet, and the stack running.

    cluster      a control plane that is running already; by default one is started and stopped
    real_nodes   whether the clusters that it starts have real nodes, in place of a played kubelet
    connected    whether the cluster has the shipped manifests and the functions' access entries
    boot         seconds from an instance's launch until its node is Ready, or a real one starts to boot
    schedule     seconds between runs of what the template runs each minute; None for never
    functions    False makes the stack's resources and roles, and runs no function
    warm         False leaves each new process to make its own clients, as a cold start does
    webhook      whether the stack has the admission webhook, and connected clusters call it
    clock        the cloud's clock; with one given, nothing happens between calls of `tick`
    eks_timings  of the model of EKS, `eks`, which drains and upgrades managed node groups
    concurrency  the account's limit on running functions
    parameters   the stack's parameters
    """

    def __init__(
        self,
        cluster: ControlPlane | None = None,
        *,
        real_nodes: bool = False,
        connected: bool = True,
        boot: float = 1,
        schedule: float | None = None,
        functions: bool = True,
        warm: bool = True,
        webhook: bool = False,
        clock: Clock | None = None,
        timings: Timings | None = None,
        eks_timings: EksTimings | None = None,
        concurrency: int = 1000,
        parameters: Mapping[str, str] | None = None,
        template: Path = TEMPLATE,
    ) -> None:
        self.cloud = Cloud(clock, timings)
        self.clusters: dict[str, ControlPlane] = {}
        self.nodes = Nodes(self.cloud, self.clusters, boot)
        self.logs = Logs()
        self.stacks: list[Stack] = []
        self._given_cluster = cluster
        self._real_nodes = real_nodes
        self._connected = connected
        self._schedule = schedule
        self._runs_functions = functions
        self._preparations = (warmth.__name__,) if warm else ()
        self._keeps_time = clock is None
        self._eks_timings = eks_timings
        self._tasks: list[Tasks] = []
        self._concurrency = concurrency
        self._parameters = {
            "NodeRoleArns": NODE_ROLE,
            "EnableWebhook": str(webhook).lower(),
            **(parameters or {}),
        }
        self._template = template
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            undo.push(self)
            self._start()
            undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def _start(self) -> None:
        exits = self._exits
        exits.enter_context(self.cloud)
        self._clusters_exits = exits.enter_context(ExitStack())  # so that they outlast the functions
        self._stacks_exits = exits.enter_context(ExitStack())
        self.cloud.serve("cloudformation", "DescribeStacks", partial(describe_stacks, self.stacks))
        self.lambdas = Lambdas(self.cloud, self.logs, self._concurrency)
        exits.callback(self.lambdas.close)
        self.triggers = Triggers(self.lambdas, self.cloud)
        exits.callback(self.triggers.close)
        self.stack = self.add_stack(NAME, self._parameters)
        if self._runs_functions:
            exits.callback(self.cloud.subscribe(self.triggers.deliver))
        self.cluster = self.add_cluster(CLUSTER, self._given_cluster, connected=self._connected)
        for function in self.lambdas.functions.values():
            if function.definition.name != "preflight":  # only CloudFormation calls it
                function.warm()
        self.eks = Eks(self.cloud, self.clusters, self.new_tasks(), self._eks_timings)
        if self._keeps_time:
            self._keep_time()
        if self._schedule:
            self.triggers.start_schedules(self._schedule)

    def add_stack(self, name: str, parameters: Mapping[str, str]) -> Stack:
        """No custom resource is asked. The functions of all but the first go by their full names."""
        gateway = Server(partial(self.triggers.answer, name), secure=True)
        self._stacks_exits.callback(gateway.close)
        stack = Stack(self.cloud, self._template, parameters, gateway.url, name)
        self._stacks_exits.callback(stack.close)
        self.stacks.append(stack)
        for short, definition in stack.functions.items() if self._runs_functions else ():
            called = short if name == NAME else f"{name}-{short}"
            self.lambdas.add(replace(definition, name=called, preparations=self._preparations))
        self.triggers.add(stack)
        self.triggers.fit_throttles(name)
        return stack

    def _keep_time(self) -> None:
        stopped = threading.Event()

        def run() -> None:
            while not stopped.wait(TICK_SECONDS):
                try:
                    self.nodes.tick()
                except Exception:
                    logging.getLogger(__name__).exception("the sandbox failed to boot or bury a node")

        threading.Thread(target=run, daemon=True).start()
        self._exits.callback(stopped.set)

    def tick(self) -> None:
        """Do all that has fallen due on the clock, in the cloud and then in the clusters."""
        self.cloud.tick()
        self.nodes.tick()
        for tasks in self._tasks:
            tasks.tick()

    def new_tasks(self) -> Tasks:
        """For a model's work, which follows the sandbox's clock and ends with it at the latest."""
        self._tasks.append(tasks := Tasks(self.cloud.clock, by_hand=not self._keeps_time))
        self._exits.callback(tasks.close)
        return tasks

    def env(self) -> dict[str, str]:
        """Points boto3, the AWS CLI and kubectl here, as administrators."""
        return self.cloud.env() | {"KUBECONFIG": str(self.cluster.kubeconfig)}

    def add_cluster(
        self, name: str, plane: ControlPlane | None = None, *, connected: bool = True
    ) -> ControlPlane:
        def authenticate(token: str) -> Json | None:
            identity = self.cloud.authenticate(name, token)
            return {"username": identity.username, "groups": identity.groups} if identity else None

        plane = plane or self._clusters_exits.enter_context(ControlPlane(name, real_nodes=self._real_nodes))
        plane.authenticate = authenticate
        self.cloud.add_cluster(name, plane.url, base64.b64decode(plane.certificate_authority).decode())
        self.clusters[name] = plane
        if connected:
            self.connect(name)
        return plane

    def connect(self, name: str = CLUSTER, *, all_nodes: bool = False) -> None:
        """Leave a cluster as `spotkeeper connect` and its manifests do."""
        plane = self.clusters[name]
        plane.apply(*_shipped())
        for function in self.stack.functions.values():
            if group := ACCESS_ENTRIES.get(function.name):
                self.cloud.grant_access(name, function.role, [group])
        for url, manifest in (
            (self.webhook_url(name), webhook_manifest),
            (self.guard_url(name), guard_manifest),
        ):
            if url:
                plane.apply(manifest(url, PUBLIC_AUTHORITY.cert_pem.bytes().decode()))
        if all_nodes:
            item = typed(**all_nodes_item(name))
            self.cloud.client("dynamodb").put_item(TableName=self.stack.outputs["TableName"], Item=item)

    def webhook_url(self, cluster: str) -> str | None:
        return self._secret_url("Webhook", webhook_path, cluster)

    def guard_url(self, cluster: str) -> str | None:
        return self._secret_url("Guard", guard_path, cluster)

    def _secret_url(self, name: str, path: Callable[[str, str], str], cluster: str) -> str | None:
        outputs = self.stack.outputs
        if f"{name}Url" not in outputs:
            return None
        secret = self.cloud.client("secretsmanager").get_secret_value(SecretId=outputs[f"{name}SecretArn"])
        return outputs[f"{name}Url"] + path(secret["SecretString"], cluster)

    def add_group(
        self, name: str, size: int = 4, *, labels: Mapping[str, str] | None = None, **options: Any
    ) -> list[Instance]:
        """As `Cloud.add_group`, with nodes Ready. These and later ones get GROUP_LABEL and `labels`."""
        script = {"UserData": user_data({GROUP_LABEL: name, **(labels or {})})}
        options["template"] = script | options.get("template", {})
        members = self.cloud.add_group(name, size, **options)
        self.nodes.tick(booted=frozenset(member.id for member in members))
        return members

    def add_function(
        self,
        name: str,
        code: Path,
        handler: str = "app.handler",
        *,
        timeout: float = 30,
        environment: Mapping[str, str] | None = None,
        policies: Sequence[Json] = (),
    ) -> str:
        """A function of the user's own, from a folder. Gives its ARN."""
        self.cloud.add_role(name, policies)
        arn = f"arn:aws:lambda:{self.cloud.region}:{ACCOUNT}:function:{name}"
        variables = {**(environment or {}), **lambda_environment(self.cloud, name, name)}
        self.lambdas.add(Definition(name, arn, name, code.resolve(), handler, variables, timeout))
        self.lambdas.functions[name].warm()
        return arn

    def run_schedule(self) -> list[Invocation]:
        """Run now what the template runs each minute, and wait for it."""
        event = self.triggers.scheduled_event()
        return [
            self.lambdas.invoke(rule.target, rule.payload(event))
            for rule in self.triggers.rules
            if rule.schedule == EVERY_MINUTE
        ]
