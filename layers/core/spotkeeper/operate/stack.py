"""The deployed stack, found with the user's own credentials."""

import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from spotkeeper.aws import eks
from spotkeeper.aws.secrets import read_secret
from spotkeeper.aws.session import Aws, AwsError
from spotkeeper.aws.table import Table
from spotkeeper.capacity.model.groups import Instance
from spotkeeper.capacity.model.pool import Listing, Pool
from spotkeeper.capacity.model.served import PARAMETER, Served
from spotkeeper.capacity.providers import instances, stacks
from spotkeeper.capacity.reader import Depth, Reader
from spotkeeper.capacity.store import DAY_SECONDS, HISTORY_SECONDS, NO_INDEX, Store
from spotkeeper.checks import functions
from spotkeeper.checks.findings import Checklist, Finding
from spotkeeper.clock import Clock
from spotkeeper.errors import SpotkeeperError
from spotkeeper.guard.registration import guard_path
from spotkeeper.kube import nodes
from spotkeeper.names import ADMIT_GROUP, GUARD_GROUP, KUBERNETES_GROUP
from spotkeeper.nodes import observations
from spotkeeper.operate.login import Login
from spotkeeper.shares.api.webhook import webhook_path
from spotkeeper.values import Json

READERS = 8
FUNCTIONS = ("drain", "compensate", "reconcile", "admit", "guard")
# The Kubernetes group of each function that enters clusters.
GROUPS = {
    "drain": KUBERNETES_GROUP,
    "reconcile": KUBERNETES_GROUP,
    "admit": ADMIT_GROUP,
    "guard": GUARD_GROUP,
}


class NoStack(SpotkeeperError):
    pass


class Stack:
    def __init__(self, login: Login, raw: Json) -> None:
        self.login, self.aws = login, login.aws
        self.name, self.status = str(raw["StackName"]), str(raw["StackStatus"])
        _, self.partition, _, _, self.account, *_ = str(raw["StackId"]).split(":")
        self.outputs = outputs_of(raw)
        self._parameters = stacks.parameters_of(raw)
        self.served = Served.parse(self._parameters.get(PARAMETER, ""))
        self.store = Store(Table(self.aws, self.outputs["TableName"]))

    @property
    def reader(self) -> Reader:
        """A new one, which remembers nothing of an earlier look."""
        return Reader(self.aws, self.store, Clock(), ThreadPoolExecutor, self.served)

    @property
    def functions(self) -> dict[str, str]:
        """The deployed name of each, by its short one."""
        keys = {name: f"{name.title()}Function" for name in FUNCTIONS}
        return {name: self.outputs[key] for name, key in keys.items() if key in self.outputs}

    @property
    def cluster_groups(self) -> dict[str, str]:
        """The Kubernetes group of each role that enters clusters."""
        roles = ((self.outputs.get(f"{name.title()}RoleArn"), group) for name, group in GROUPS.items())
        return {arn: group for arn, group in roles if arn}

    def access_entries(self, cluster: str) -> dict[str, str]:
        """The roles that need one, each with its Kubernetes group. Outside EKS there are none."""
        return self.cluster_groups if eks.read_endpoint(self.aws, cluster) else {}

    @property
    def apis(self) -> dict[str, str]:
        """The id of each webhook's HTTP API, by its function."""
        keys = {"guard": "GuardApiId", "admit": "WebhookApiId"}
        return {name: self.outputs[key] for name, key in keys.items() if key in self.outputs}

    def require_to_serve(self, cluster: str) -> None:
        if cluster in self.served:
            return
        fix = f"add it to the parameter {PARAMETER}, or name its stack with --stack"
        with suppress(AwsError):
            named = (each.name for each in stacks.read_stacks(self.aws) if cluster in each.served)
            fix = next((f"give --stack {name}" for name in named), fix)
        raise SpotkeeperError(f"the stack {self.name} serves {self.served}, not {cluster}: {fix}")

    def covers(self, cluster: str) -> bool:
        """Whether any of its nodes is opted in."""
        pools = (each for each in self.reader.listings() if each.managed)
        return cluster in self.store.whole_clusters() or any(each.cluster == cluster for each in pools)

    def listed(self, parameter: str) -> list[str]:
        return [*filter(None, map(str.strip, self._parameters.get(parameter, "").split(",")))]

    def webhook_url(self, cluster: str) -> str | None:
        """A secret. None while the webhook is off."""
        return self._secret_url("Webhook", webhook_path, cluster)

    def guard_url(self, cluster: str) -> str | None:
        """A secret. None while the guard is off."""
        return self._secret_url("Guard", guard_path, cluster)

    def _secret_url(self, name: str, path: Callable[[str, str], str], cluster: str) -> str | None:
        if f"{name}Url" not in self.outputs:
            return None
        secret = read_secret(self.aws, self.outputs[f"{name}SecretArn"])
        return self.outputs[f"{name}Url"] + path(secret, cluster)

    def ask(self, function: str, checklist: Checklist) -> list[Finding]:
        return functions.ask(self.aws, self.functions[function], checklist)

    def read_pools(self, depth: Depth = Depth.NEVER) -> tuple[list[Pool], dict[str, AwsError]]:
        """Managed or not, with every member's instance; and why some could not be read to that depth."""
        reader, unread = self.reader, dict[str, AwsError]()
        listings = reader.listings()
        wanted = {p.name: {*p.group.members, *p.departures, *p.state.replacements} for p in listings}
        found = instances.read_instances(self.aws, (id for ids in wanted.values() for id in ids))

        def read(listing: Listing) -> Pool:
            known = {id: found[id] for id in wanted[listing.name] if id in found}
            try:
                return reader.pool(listing, depth, known=known)
            except AwsError as error:
                unread[listing.name] = error
                return reader.pool(listing, Depth.NEVER, known=known)

        with ThreadPoolExecutor(READERS) as threads:
            return list(threads.map(read, listings)), unread

    def instance(self, id: str) -> Instance | None:
        """By its id and not by a filter, from which Auto Mode's instances are hidden."""
        try:
            found = self.aws.call("ec2", "describe_instances", InstanceIds=[id])["Reservations"]
        except AwsError as error:
            if error.code.startswith("InvalidInstanceID"):
                return None
            raise
        return next((instances.parse_instance(raw) for each in found for raw in each["Instances"]), None)

    def instance_named(self, name: str, pools: list[Pool]) -> str:
        """An instance's id, or its node's name."""
        name = name.strip().lower().removeprefix("node/")
        if re.fullmatch(r"i-[0-9a-f]{8,32}", name):
            return name
        found = {id for pool in pools for id, each in pool.departures.items() if each.node == name}
        unreachable = []
        for cluster in clusters_of(pools, self.store.whole_clusters()):
            try:
                node = nodes.node_named(self.login.enter(cluster), name)
                if node and (id := nodes.instance_id_of(node)):
                    found.add(id)
            except SpotkeeperError as error:
                unreachable.append(f"; {error}")
        if not found:  # a later node may have the name of one that is gone
            found = self._once_named(name)
        if len(found) > 1:  # clusters in different VPCs reuse addresses, and so names
            raise SpotkeeperError(f"{name} names several instances: give one of {', '.join(sorted(found))}")
        if not found:
            raise SpotkeeperError(f"found no node {name}: give its instance id{''.join(unreachable)}")
        return found.pop()

    def _once_named(self, node: str) -> set[str]:
        today = int(time.time() // DAY_SECONDS)
        days = range(today - HISTORY_SECONDS // DAY_SECONDS, today + 1)
        try:
            closed = {d.instance_id for day in days for d in self.store.closed_on(day) if d.node == node}
        except AwsError as error:
            if error.code not in NO_INDEX:
                raise
            closed = set()
        return closed | {
            each.instance_id for each in observations.read_all(self.store.table) if each.node == node
        }


def clusters_of(pools: list[Pool], whole: Iterable[str]) -> list[str]:
    return sorted({*whole, *(pool.cluster for pool in pools if pool.managed and pool.cluster)})


def pooled(pools: Iterable[Listing]) -> tuple[str, ...]:
    """The instances of the managed ones, with those on their way in or out."""
    managed = (pool for pool in pools if pool.managed)
    return tuple(
        id for p in managed for id in sorted({*p.group.members, *p.departures, *p.state.replacements})
    )


def find_stack(login: Login, name: str) -> Stack:
    return Stack(login, describe_stack(login.aws, name))


def outputs_of(raw: Json) -> dict[str, str]:
    return {each["OutputKey"]: str(each["OutputValue"]) for each in raw.get("Outputs", ())}


def describe_stack(aws: Aws, name: str) -> Json:
    try:
        raw: Json = aws.call("cloudformation", "describe_stacks", StackName=name.strip())["Stacks"][0]
    except AwsError as error:
        if error.code != "ValidationError":
            raise
        raise NoStack(
            f"there is no stack {name} in {aws.region}: deploy it with `sam deploy`, "
            "or say where it is with --stack, --region or --profile"
        ) from error
    if "ReconcileFunction" not in outputs_of(raw):
        raise SpotkeeperError(
            f"the stack {name} ({raw['StackStatus']}) has none of spotkeeper's outputs: "
            "wait for its deployment to succeed, or name another with --stack"
        )
    return raw
