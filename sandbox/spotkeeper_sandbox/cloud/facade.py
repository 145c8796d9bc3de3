"""What the sandbox and the tests hold of the cloud."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import boto3
from botocore.config import Config

from spotkeeper.clock import Clock
from spotkeeper.values import Json, Market
from spotkeeper_sandbox.cloud import builder, passthrough, server, tokens
from spotkeeper_sandbox.cloud.api import eks
from spotkeeper_sandbox.cloud.balancers import APPLICATION, CLASSIC, Balancers, Pace
from spotkeeper_sandbox.cloud.calls import AwsError, Call, Handler, Hook, without_nulls
from spotkeeper_sandbox.cloud.controls import Capacity
from spotkeeper_sandbox.cloud.gateway import Gateway
from spotkeeper_sandbox.cloud.groups import Group
from spotkeeper_sandbox.cloud.iam import Principals
from spotkeeper_sandbox.cloud.limits import Limits
from spotkeeper_sandbox.cloud.values import ADMIN, NOTICE_SECONDS, Ending, Identity, Instance, Timings
from spotkeeper_sandbox.cloud.world import World

TICK_SECONDS = 0.05


class Cloud:
    """One account in one region. `with Cloud() as cloud:` serves it on loopback.

    moto keeps its state in the process, so clouds of one process share their tables, topics and secrets.
    """

    def __init__(
        self, clock: Clock | None = None, timings: Timings | None = None, region: str = "us-east-1"
    ) -> None:
        self.clock = clock or Clock()
        self.timings = timings or Timings()  # may be changed at any time
        self.region = region
        self.endpoint = ""
        self._ticks_itself = clock is None
        self._gateway = Gateway(World(self.clock, self.timings, region, Principals()))
        self._clients: dict[tuple[str, str], Any] = {}
        self._stopped = threading.Event()
        self._making = threading.Lock()

    def start(self, port: int = 0) -> Self:
        """Listen. With no clock given, a thread also keeps time; with one, calls and `tick()` do."""
        self._server = server.Server(self._gateway, port)
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"
        if self._ticks_itself:
            threading.Thread(target=self._keep_time, name="cloud-clock", daemon=True).start()
        return self

    def is_swamped(self) -> bool:
        """Whether calls are queueing for this process's one interpreter."""
        return len(self._server.working) > 2

    def stop(self) -> None:
        self._stopped.set()
        self._server.close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _keep_time(self) -> None:
        while not self._stopped.wait(TICK_SECONDS):
            self.tick()

    def tick(self) -> None:
        """Do all that has fallen due."""
        with self._gateway.locked(write=False):
            pass

    def advance(self, seconds: float, step: float = 1) -> None:
        """Let time pass on the clock, ticking at each step."""
        end = self.clock.now() + seconds
        while (left := end - self.clock.now()) > 0:
            self.clock.sleep(min(step, left))
            self.tick()

    def reset(self) -> None:
        """Empty the account, moto's part too. Roles, subscribers and served operations stay."""
        self._gateway.reset()
        passthrough.reset()

    # Getting in

    def env(self, role: str = ADMIN) -> dict[str, str]:
        """The variables that point boto3 and the AWS CLI here."""
        principal = self._gateway.principals.named(role)
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": principal.key,
            "AWS_SECRET_ACCESS_KEY": principal.secret,
            "AWS_DEFAULT_REGION": self.region,
            "AWS_REGION": self.region,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @cached_property
    def _session(self) -> boto3.Session:
        return boto3.Session(region_name=self.region)

    def client(self, service: str, role: str = ADMIN) -> Any:
        """A boto3 client that never retries."""
        principal = self._gateway.principals.named(role)
        with self._making:
            if (service, role) not in self._clients:
                self._clients[service, role] = self._session.client(
                    service,
                    endpoint_url=self.endpoint,
                    aws_access_key_id=principal.key,
                    aws_secret_access_key=principal.secret,
                    config=Config(retries={"total_max_attempts": 1}, max_pool_connections=50, proxies={}),
                )
            return self._clients[service, role]

    def call(self, service: str, operation: str, params: Json, role: str = ADMIN) -> Json:
        """Make a call that is not moto's without HTTP, which is many times quicker. Raises AwsError."""

        def unknown(call: Call) -> None:
            raise AwsError("InvalidAction", f"{call.name} is served only over HTTP.")

        result = self._gateway.perform(Call(service, operation, params, role, self.clock.now()), unknown)
        return dict(without_nulls(result or {}))

    def add_role(self, name: str, policies: Sequence[Json], trust: Json | None = None) -> str:
        """Make a role, or replace its policy documents, and return its ARN. `env(name)` logs in as it."""
        return self._gateway.principals.add(name, policies, trust).arn

    # Building

    def add_group(
        self,
        name: str,
        size: int = 4,
        *,
        min_size: int = 1,
        max_size: int = 12,
        on_demand_percent: int | None = 25,
        on_demand_base: int = 0,
        types: Sequence[str] | Mapping[str, int] = ("m5.large", "m5a.large", "m6i.large"),
        zones: int = 3,
        cluster: str | None = "demo",
        managed: bool = True,
        tags: Mapping[str, str] | None = None,
        template: Json | None = None,
        nodegroup: str | None = None,
        **group: Any,
    ) -> list[Instance]:
        """Make a group and its launch template, and return its members, already running and in service.

        `on_demand_percent=None` makes it without a mixed policy, and a mapping of `types` gives weights.
        `template` adds to the launch template's data, and `group` to CreateAutoScalingGroup's parameters.
        `nodegroup` makes it that managed node group of EKS, with EKS's hook and, for spot, Capacity
        Rebalance. Nodes use the role and profile `node`, and the launch template `<name>-nodes`.
        """
        with self._gateway.locked() as world:
            request = builder.launch_settings(world, name, types, on_demand_percent, on_demand_base, template)
            request |= {"AutoScalingGroupName": name, "MinSize": min_size, "MaxSize": max_size}
            request |= {"DesiredCapacity": size, "VPCZoneIdentifier": builder.subnets(world, zones)}
            request |= {"Tags": builder.tags(cluster, managed, nodegroup, tags or {})} | group
            if nodegroup:
                request = builder.as_nodegroup(request, spot=on_demand_percent not in (None, 100))
            return builder.build(world, request)

    def add_target_group(
        self,
        name: str,
        deregistration_delay: float = 300,
        pace: Pace = APPLICATION,
        target_type: str = "instance",
    ) -> str:
        """The ARN to pass in a group's TargetGroupARNs."""
        with self._gateway.locked() as world:
            return world.balancers.add(name, deregistration_delay, pace, target_type).id

    def add_classic_balancer(self, name: str, connection_draining: float = 0, pace: Pace = CLASSIC) -> str:
        """The name to pass in a group's LoadBalancerNames."""
        with self._gateway.locked() as world:
            return world.balancers.add_classic(name, connection_draining, pace).id

    @contextmanager
    def balancers(self) -> Iterator[Balancers]:
        """For the models of controllers and traffic. No call is served meanwhile."""
        with self._gateway.locked(write=False) as world:
            yield world.balancers

    @contextmanager
    def groups(self) -> Iterator[list[Group]]:
        """For the model of EKS, to read. No call is served meanwhile."""
        with self._gateway.locked(write=False) as world:
            yield list(world.groups.values())

    def add_cluster(self, name: str, endpoint: str, ca_pem: str, **fields: Any) -> None:
        """Make EKS describe an API server. `fields` replace those of DescribeCluster's reply."""
        with self._gateway.locked() as world:
            world.clusters[name] = eks.new_cluster(world, name, endpoint, ca_pem, fields)

    def grant_access(self, cluster: str, role: str, groups: Sequence[str]) -> None:
        """What CreateAccessEntry does."""
        arn = self._gateway.principals.named(role).arn
        with self._gateway.locked() as world:
            eks.grant(world, {"clusterName": cluster, "principalArn": arn, "kubernetesGroups": list(groups)})

    def authenticate(self, cluster: str, token: str) -> Identity | None:
        """Who an EKS bearer token is, or None where EKS would answer 401."""
        with self._gateway.locked(write=False) as world:
            return tokens.authenticate(world, self._gateway.principals, cluster, token)

    # Making trouble

    def interrupt(
        self,
        ids: Iterable[str],
        notice: float = NOTICE_SECONDS,
        action: str = "terminate",
        *,
        announce: bool = True,
    ) -> list[Json]:
        """Reclaim spot instances in `notice` seconds, and return the warnings, published if `announce`.

        A warning is dated two minutes before the deadline. `hibernate` starts at once.
        """
        with self._gateway.locked() as world:
            return world.machines.interrupt(list(ids), notice, action, announce)

    def recommend_rebalance(self, ids: Iterable[str]) -> list[Json]:
        with self._gateway.locked() as world:
            return world.machines.recommend_rebalance(list(ids))

    def crash(self, ids: Iterable[str]) -> None:
        """End instances of either market with no notice."""
        with self._gateway.locked() as world:
            for instance in world.machines.find(list(ids)):
                world.machines.end(instance.id, Ending.FAILURE)

    def set_capacity(
        self,
        market: Market | str,
        available: bool,
        *,
        zone: str | None = None,
        instance_type: str | None = None,
        code: str = "InsufficientInstanceCapacity",
        after: int = 0,
    ) -> None:
        """Whether launches succeed in a market, or in part of it. The latest switch that matches holds.

        `code` is any launch error. With `Client.InvalidKMSKey.InvalidState`, or any other `Client.` or
        `Server.` code, the launch gives an id and the instance terminates instead of running.
        `after` lets so many launches succeed first.
        """
        switch = Capacity(
            market=Market(market),
            available=available,
            zone=zone,
            instance_type=instance_type,
            code=code,
            after=after,
        )
        with self._gateway.locked() as world:
            switch.apply(world)

    def set_spot_price(self, instance_type: str, zone: str, price: float) -> None:
        with self._gateway.locked() as world:
            world.market.prices[instance_type, zone] = price

    def limit_rates(self, on: bool = True) -> None:
        """Throttle the calls of roles by AWS's token buckets. Off at first."""
        self._gateway.limits = Limits(on)

    @contextmanager
    def intercept(self, before: Hook | None = None, after: Hook | None = None) -> Iterator[None]:
        """Run hooks around each call, on the call's thread, with no lock held.

        A hook may block, raise AwsError or raise Dropped. In `after` the call has had its effect.
        """
        with self._gateway.hooked(before, after):
            yield

    def serve(self, service: str, operation: str, handler: Handler) -> None:
        """Answer an operation, past IAM and with no lock held: return boto3's reply, or raise AwsError.

        A handler that returns None leaves the call to the cloud.
        """
        self._gateway.served[service, operation] = handler

    def add_control(self, name: str, act: Callable[[bytes], object]) -> None:
        """Serve a `spotkeeper sandbox` command, with no lock held. `act` gets the request's body."""
        self._gateway.controls[name] = act

    # Looking

    def subscribe(self, listener: Callable[[Json], object]) -> Callable[[], None]:
        """Hear every EventBridge event, in order; returns how to stop. Listeners must not block."""
        self._gateway.listeners.append(listener)
        return lambda: self._gateway.listeners.remove(listener)

    def publish(self, event: Json) -> None:
        """Put a whole event on the bus, such as one of AWS Health."""
        with self._gateway.locked() as world:
            world.outbox.append(event)

    @property
    def calls(self) -> list[Call]:
        """The latest calls, oldest first."""
        return list(self._gateway.log)

    def clear_calls(self) -> None:
        self._gateway.log.clear()

    def instances(self, group: str | None = None) -> list[Instance]:
        """All instances ever launched, or a group's present members, without lag."""
        with self._gateway.locked(write=False) as world:
            ids = [member.id for member in world.group(group).active()] if group else world.machines.all
            return [world.machines.all[each] for each in ids]

    def instance(self, instance_id: str) -> Instance:
        with self._gateway.locked(write=False) as world:
            return world.machines.find([instance_id])[0]

    def group(self, name: str) -> Json:
        """A group as DescribeAutoScalingGroups gives it, without lag."""
        with self._gateway.locked(write=False) as world:
            return world.group(name).describe()
