"""Puts the product's real workflows on virtual time, with each of their calls in the hands of a test.

What is replaced: threads, the wall clock, botocore's transport and retries, and the drain function's seats.
The table is moto's, the cluster is a real control plane, and the drain engine is the real one.
"""

import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from functools import partial
from types import SimpleNamespace

from botocore.exceptions import ClientError, ConnectionClosedError

from spotkeeper.aws import session
from spotkeeper.drain.api import marks
from spotkeeper.drain.controller.loop import DrainController
from spotkeeper.drain.model.requests import Phase
from spotkeeper.kube import nodes
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.kube.election import LEASE
from spotkeeper.kube.lease import LEASES, SECONDS
from spotkeeper.nodes import access, leadership
from spotkeeper_sandbox.cloud import AwsError, Dropped
from tests.chaos.scheduler import Executor, Killed

LATENCY = 0.03
TURN_SECONDS = 4  # of the drain function, which looks eight times as often in production
ENGINE_IDLE_SECONDS = 0.3  # of real time without a step, after which virtual time goes on


class AwsClient:
    """What the product uses of a botocore client."""

    def __init__(self, world, service, tries=3, read_seconds=0):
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
                failure = ClientError(reply | {"ResponseMetadata": {"HTTPStatusCode": error.status}}, method)
                if error.status < 500 and error.code != "Throttling":
                    raise failure from None
            clock.sleep(0.5 if left else 0)
        raise failure


class QuickTable:
    """An empty state table. moto is spared the polls and the lease renewals that nobody can have noticed."""

    def __init__(self, client, wrote):
        self._client, self._wrote = client, wrote
        self._reads = defaultdict(dict)
        self._last_save = self._renewal = None
        for item in client.scan(TableName="state")["Items"]:
            client.delete_item(TableName="state", Key={key: item[key] for key in ("pk", "sk")})

    def use(self, process, method, request):
        values = request.get("ExpressionAttributeValues", {})
        kind = (values.get(":pk") or (request.get("Key") or request["Item"])["pk"])["S"]
        send = partial(getattr(self._client, method), **request)
        if method in ("query", "get_item"):
            known, key = self._reads[kind], repr(request)
            return known.get(key) or known.setdefault(key, send())
        save = (values.get(":holder"), values[":body"]) if kind == "ledger" and ":body" in values else None
        if save and save == self._last_save:
            self._renewal = send
            return {}
        if self._renewal:
            self._renewal()
        self._renewal = None
        reply = send()
        self._reads.pop(kind, None)
        if kind == "ledger":
            self._last_save = save
        self._wrote(process, f"{method} {kind}")
        return reply


class ClusterApi(Api):
    """The control plane, as one process reaches it."""

    @classmethod
    def of(cls, world):
        api = copy(world.cluster.api)
        api.__class__, api.world, api.process = cls, world, world.clock.process
        return api

    def _send(self, pool, method, path, *arguments, **options):
        if self.process.dead:
            raise Killed if self.world.clock.process else ClusterError("the function is dead")
        send = partial(super()._send, pool, method, path, *arguments, **options)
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


class Seat:
    """A Lease on virtual time: free a few seconds after its holder's death."""

    def __init__(self, world, api, name):
        self._world, self._name = world, name
        self._process, self._dead_since = world.clock.process, None

    @property
    def held(self):
        return self._world.seats.get(self._name) is self

    def acquire(self):
        holder, now = self._world.seats.setdefault(self._name, self), self._world.clock.now()
        if holder._process.dead:
            holder._dead_since = holder._dead_since or now
            if now > holder._dead_since + SECONDS:
                self._world.seats[self._name] = self
        return self.held

    def release(self):
        if self.held and not self._process.dead:
            del self._world.seats[self._name]


def _is_draining(node):
    progress = marks.progress_of(node)
    return progress is None or progress.phase is Phase.DRAINING


@contextmanager
def _draining(world, api, cluster):
    """The engine waits on the control plane in real time, during which virtual time stands still."""
    steps, engine = [], None

    def rest(_):
        nonlocal engine
        idle_since, seen = time.monotonic(), len(steps)
        while time.monotonic() < idle_since + ENGINE_IDLE_SECONDS:
            if not any(map(_is_draining, marks.marked_nodes(api))):
                break
            if engine is None:
                with suppress(ClusterError):  # a dead holder's lease would take real seconds to expire
                    world.cluster.api.delete(f"{LEASES}/{LEASE}")
                engine = stack.enter_context(DrainController(api, steps.append))
            engine.turn()
            if len(steps) > seen:
                idle_since, seen = time.monotonic(), len(steps)
        world.clock.sleep(TURN_SECONDS)

    with ExitStack() as stack:
        yield rest


def wire(world, patch):
    clock = world.clock
    virtual_time = SimpleNamespace(**vars(time) | {"time": clock.now})
    for name, module in list(sys.modules.items()):
        if not name.startswith("spotkeeper."):
            continue
        engine = name.startswith(
            ("spotkeeper.kube.", "spotkeeper.drain.api.", "spotkeeper.drain.controller.")
        )
        if engine and vars(module).get("time") is time and name != "spotkeeper.kube.lease":
            patch.setattr(module, "time", virtual_time)
        if not engine and vars(module).get("ThreadPoolExecutor") is ThreadPoolExecutor:
            executor = Executor(clock, side_by_side=name.endswith(".reconcile"))
            patch.setattr(module, "ThreadPoolExecutor", lambda *_, executor=executor: executor)
    patch.setattr("spotkeeper.drain.controller.loop.TICK_SECONDS", 0.03)
    patch.setattr(
        session.Aws, "client", lambda _, service, tries, *more: AwsClient(world, service, tries or 3)
    )
    patch.setattr(access, "_connect", lambda *_: ClusterApi.of(world))
    patch.setattr(leadership, "Lease", partial(Seat, world))
    patch.setattr(leadership, "_draining", partial(_draining, world))
    patch.setattr(leadership, "STANDBY_SECONDS", TURN_SECONDS)
