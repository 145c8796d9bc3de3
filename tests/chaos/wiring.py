"""Puts the product's real jobs on virtual time, with each of their calls in the hands of a test.

What is passed in: threads, the wall clock, botocore's transport and retries, and the drain function's leases.
The table is moto's, the cluster is a real control plane, and the drain controller is the real one.
Each function has the role, the environment and the event rules that template.yaml gives it.
"""

import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from functools import partial
from types import SimpleNamespace

from botocore.exceptions import ClientError, ConnectionClosedError

from spotkeeper.aws.session import Aws
from spotkeeper.aws.table import Table
from spotkeeper.capacity.announcer import Announcer
from spotkeeper.capacity.context import Context, Environment
from spotkeeper.capacity.store import Store
from spotkeeper.drain.api import marks
from spotkeeper.drain.controller.loop import DrainController
from spotkeeper.drain.model.requests import Phase
from spotkeeper.jobs.compensate import compensate
from spotkeeper.jobs.drain import drain
from spotkeeper.jobs.reconcile import reconcile, resume
from spotkeeper.jobs.unrecorded import detach
from spotkeeper.kube import nodes
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.kube.election import LEASE, LEASES, SECONDS
from spotkeeper.nodes.clusters import Clusters
from spotkeeper.nodes.termination.leadership import Contender
from spotkeeper_sandbox.cloud import AwsError, Cloud, Dropped
from spotkeeper_sandbox.cloud.passthrough import TableError, use_table
from spotkeeper_sandbox.sandbox import NODE_ROLE, TEMPLATE
from spotkeeper_sandbox.stack.patterns import matches
from spotkeeper_sandbox.stack.resources import Stack
from tests.chaos.scheduler import Executor, Killed

LATENCY, TIMEOUT_SECONDS = 0.03, 270
TURN_SECONDS = 4  # of the drain function, which looks eight times as often in production
CONTROLLER_IDLE_SECONDS = 0.3  # of real time without an event, after which virtual time goes on

TABLE_READS = ("Query", "GetItem")
THROTTLED = ("Throttling", "ThrottlingException")


class Installation(Cloud):
    """An account with the template deployed. It lends its table and its roles to each world."""

    def __enter__(self):
        self.roles = {}
        self.start().reset()
        stack = Stack(self, TEMPLATE, {"NodeRoleArns": NODE_ROLE}, "")
        self.functions, self.table_name = stack.functions, stack.outputs["TableName"]
        self.alarms = [*map(stack.template.properties, stack.template.of_type("AWS::CloudWatch::Alarm"))]
        self._rules = [
            (self.function_named(arn), source["Pattern"])
            for _, arn, _, source in stack.event_sources()
            if "Pattern" in source
        ]
        return self

    def __exit__(self, *_):
        self.reset()
        self.stop()

    def add_role(self, name, policies, *trust):
        self.roles[name] = policies
        return super().add_role(name, policies, *trust)

    def function_named(self, name_or_arn):
        name = name_or_arn.rpartition(":")[2]
        return next(key for key, each in self.functions.items() if each.arn.endswith(f":{name}"))

    def targets(self, event):
        return [name for name, pattern in self._rules if matches(pattern, event)]


class AwsClient:
    """What the product uses of a botocore client."""

    def __init__(self, world, service, tries):
        self._world, self._service, self._tries = world, service, tries

    def __getattr__(self, method):
        return partial(self._call, method)

    def get_paginator(self, method):
        def paginate(**request):
            while True:
                yield (page := self._call(method, **request))
                if not page.get("NextToken"):
                    return
                request["NextToken"] = page["NextToken"]

        return SimpleNamespace(paginate=paginate)

    def _call(self, method, **request):
        clock = self._world.clock
        for left in reversed(range(self._tries)):
            clock.sleep(LATENCY)
            try:
                return self._world.send(self._service, method, request)
            except Dropped:
                failure = ConnectionClosedError(endpoint_url=self._service)
            except AwsError as error:
                reply = {"Error": {"Code": error.code, "Message": error.message}}
                reply |= error.fields if isinstance(error, TableError) else {}
                failure = ClientError(reply | {"ResponseMetadata": {"HTTPStatusCode": error.status}}, method)
                if error.status < 500 and error.code not in THROTTLED:
                    raise failure from None
            clock.sleep(0.5 if left else 0)
        raise failure


class QuickTable:
    """An empty state table. moto is spared the polls and the lease renewals that nobody can have noticed."""

    def __init__(self, stack, wrote):
        self._call = partial(use_table, stack.region)
        self._wrote = wrote
        self._reads = defaultdict(dict)
        self._last_save = self._renewal = None
        table = {"TableName": stack.table_name}
        for item in self._call("Scan", table)["Items"]:
            self._call("DeleteItem", table | {"Key": {key: item[key] for key in ("pk", "sk")}})

    def use(self, process, operation, request):
        values = request.get("ExpressionAttributeValues", {})
        kind = (values.get(":pk") or (request.get("Key") or request["Item"])["pk"])["S"]
        send = partial(self._call, operation, request)
        if operation in TABLE_READS:
            known, key = self._reads[kind], repr(request)
            return known.get(key) or known.setdefault(key, send())
        save = (values.get(":holder"), values[":body"]) if kind == "ledger" and ":body" in values else None
        if save and save == self._last_save:
            self._renewal = send
            return {"Attributes": {}}
        if self._renewal:
            self._renewal()
        self._renewal = None
        reply = send()
        self._reads.pop(kind, None)
        if kind == "ledger":
            self._last_save = save
        self._wrote(process, f"{operation} {kind}")
        return reply


class ClusterApi(Api):
    """The control plane, as one process reaches it."""

    @classmethod
    def of(cls, world):
        api = copy(world.cluster.api)
        api.__class__, api.world, api.process = cls, world, world.clock.process
        return api

    def _send(self, method, path, *arguments, **options):
        if self.process.dead:
            raise Killed if self.world.clock.process else ClusterError("the function is dead")
        send = partial(super()._send, method, path, *arguments, **options)
        if method == "GET" and path.startswith(nodes.NODES) and self.world.clock.process:
            # Nodes are polled all the time, and change only when the product or the world writes.
            known, key = self.world.node_reads, repr((path, arguments))
            return known.get(key) or known.setdefault(key, send())
        if method == "GET" or path.startswith(LEASES):
            return send()
        try:
            reply = send()
        finally:
            self.world.node_reads = {}
        self.world.wrote(self.process, f"{method} {path}")
        return reply


class VirtualAws(Aws):
    def __init__(self, world):
        self._world = world

    def client(self, service, tries=0, *_):
        return AwsClient(self._world, service, tries or 3)


class VirtualClusters(Clusters):
    def __init__(self, world):
        self._world = world

    def enter(self, cluster):
        return ClusterApi.of(self._world)


class VirtualElection:
    """A Lease on virtual time: free a few seconds after its holder's death."""

    unleased = None

    def __init__(self, world, name):
        self._world, self._name = world, name
        self._process, self._dead_since = world.clock.process, None

    @property
    def leading(self):
        return self._world.leaders.get(self._name) is self

    def campaign(self):
        holder, now = self._world.leaders.setdefault(self._name, self), self._world.clock.now()
        if holder._process.dead:
            holder._dead_since = holder._dead_since or now
            if now > holder._dead_since + SECONDS:
                self._world.leaders[self._name] = self
        return self.leading

    def resign(self):
        if self.leading and not self._process.dead:
            del self._world.leaders[self._name]


def _is_draining(node):
    progress = marks.progress_of(node)
    return progress is None or progress.phase is Phase.DRAINING


class VirtualContender(Contender):
    def __init__(self, world, *arguments):
        super().__init__(*arguments)
        self._world = world

    def election(self, api, name):
        return VirtualElection(self._world, name)

    @contextmanager
    def draining(self, api):
        """The controller waits on the control plane in real time, during which virtual time stands still."""
        world, events, controller = self._world, [], None

        def rest(seconds):
            nonlocal controller
            idle_since, seen = time.monotonic(), len(events)
            while time.monotonic() < idle_since + CONTROLLER_IDLE_SECONDS:
                if not any(map(_is_draining, marks.marked_nodes(api))):
                    break
                if controller is None:
                    with suppress(ClusterError):  # a dead holder's lease would take real seconds to expire
                        world.cluster.api.delete(f"{LEASES}/{LEASE}")
                    controller = stack.enter_context(DrainController(api, events.append, clock=world.clock))
                controller.turn(0.03)
                if len(events) > seen:
                    world.let_pods_catch_up()
                    idle_since, seen = time.monotonic(), len(events)
            world.clock.sleep(TURN_SECONDS)

        with ExitStack() as stack:
            yield rest


class Silent(Announcer):
    """The real one publishes from a thread of its own, and nothing depends on its events."""

    def publish(self, kind, detail):
        pass


def run_function(world, definition, event):
    environment, clock, aws = (
        Environment.model_validate(definition.environment),
        world.clock,
        VirtualAws(world),
    )
    store, clusters = Store(Table(aws, environment.table_name)), VirtualClusters(world)
    until = clock.now() + TIMEOUT_SECONDS
    context = Context(environment, until, aws, store, Silent(aws), clock, lambda _: Executor(clock))
    if definition.name == "drain":
        drain(context, clusters, event, lambda *arguments: VirtualContender(world, *arguments).serve())
    elif definition.name == "compensate":
        compensate(context, event)
    elif event.get("action") == "detach":
        detach(context, clusters, event["instance_id"], event["pool"])
    elif event:
        resume(context, clusters, event["pool"])
    else:
        reconcile(context, clusters)
