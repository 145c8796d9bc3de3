"""`connect --undo`: finish the open work, and then take back the tags, the access and the manifests."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from spotkeeper.aws import eks, messages
from spotkeeper.capacity.model.groups import Group
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.providers import groups
from spotkeeper.capacity.reader import with_instances
from spotkeeper.checks import functions
from spotkeeper.checks.findings import some
from spotkeeper.drain.api import marks
from spotkeeper.errors import SpotkeeperError
from spotkeeper.jobs.uninstall import Scope
from spotkeeper.kube import nodes
from spotkeeper.kube.client import Api, Patch
from spotkeeper.names import MANAGED_TAG, PREFIX
from spotkeeper.nodes import inventory, spotpools
from spotkeeper.operate import enrolment, manifests
from spotkeeper.operate.clusters import Login
from spotkeeper.operate.connecting import Change, Confirm, entry_title, hook_title, named_groups, remove_all
from spotkeeper.operate.stack import Stack
from spotkeeper.shares.api.webhook import webhook_manifest
from spotkeeper.values import Json

WIND_DOWN_SECONDS = 900
LEASES = "coordination.k8s.io/v1"


@dataclass(frozen=True)
class Removal:
    stack: Stack | None  # None once it has been deleted, which wound everything down
    cluster: str
    login: Login
    group_names: Sequence[str]  # if any, only these are opted out, and the cluster stays connected
    waiting: Callable[[list[str]], None]

    def run(self, confirm_loss: Confirm) -> Iterator[Change]:
        api = self.login.enter(self.cluster)
        chosen = named_groups(self.group_names, self.cluster) or self._groups_of_cluster()
        if not self.group_names:
            yield from remove_all(api, [webhook_manifest("")])  # so that no share starts a new move
        self._wind_down()
        for stale in chosen:
            if group := groups.read_group(stale.name):  # its members may have changed in the wind-down
                yield from _opt_out(api, group)
        if self.group_names:
            return
        self._wind_down()  # a notice may have come just before the tags went
        for role in self._roles():
            if enrolment.revoke(self.cluster, role):
                yield Change(did="removed", what=entry_title(role))
        shipped = manifests.shipped()
        declared = some(each["metadata"]["name"] for each in spotpools.read_spotpools(api))
        if declared and not confirm_loss(f"Delete the SpotPool definition, and with it {declared}?"):
            shipped = [each for each in shipped if each["kind"] != "CustomResourceDefinition"]
            yield Change(
                did="kept", what=f"the SpotPool definition, which holds {declared}; --yes removes it"
            )
        yield from remove_all(api, [*shipped, *_leases(api)])

    def _groups_of_cluster(self) -> list[Group]:
        pools = (Pool(group, time.time()) for group in groups.tagged_groups(PREFIX))
        placed = (pool if pool.cluster else with_instances(pool) for pool in pools)
        return [pool.group for pool in placed if pool.cluster == self.cluster]

    def _roles(self) -> list[str]:
        if not eks.read_endpoint(self.cluster):
            return []
        return list(self.stack.cluster_groups) if self.stack else enrolment.roles_in_our_groups(self.cluster)

    def _wind_down(self) -> None:
        if self.stack is None:
            return
        function, until = self.stack.functions["reconcile"], time.monotonic() + WIND_DOWN_SECONDS
        scope = Scope(cluster=self.cluster, pools=tuple(self.group_names))
        event = {"action": "wind-down", **scope.dump()}
        while left := (messages.run_function(function, event, functions.ANSWER_SECONDS) or {})["left"]:
            if time.monotonic() > until:
                raise SpotkeeperError(f"the stack keeps its access, since this is unfinished: {some(left)}")
            self.waiting(left)
            time.sleep(1)


def _leases(api: Api) -> list[Json]:
    """An agent or `spotkeeper drain` may hold the engine's lease, so only the functions' own go."""
    return [
        lease | {"apiVersion": LEASES, "kind": "Lease"}
        for lease in api.items(f"/apis/{LEASES}/leases")
        if lease["metadata"]["name"].startswith("spotkeeper-seat-")
    ]


def _opt_out(api: Api, group: Group) -> Iterator[Change]:
    if any(hook.name == enrolment.HOOK for hook in groups.read_hooks(group.name)):
        enrolment.remove_hook(group.name)
        yield Change(did="removed", what=hook_title(group))
    # The instances first: once the group's tag is gone, a second try would not find them.
    if untagged := enrolment.untag_instances(list(group.members)):
        yield Change(did="untagged", what=f"group {group.name}: {some(untagged)}")
    if enrolment.opt_out(group):
        yield Change(did="untagged", what=f"group {group.name}: {MANAGED_TAG}")
    # Nobody will keep the condition true any more. The market's label stays, since pods may select by it.
    stale = {"status": {"conditions": [{"type": marks.EXPIRED, "$patch": "delete"}]}}
    for node in inventory.nodes_of(api, group.members).values():
        if not marks.request_of(node):
            with nodes.unless_deleted():
                api.patch(f"{nodes.node_path(nodes.name_of(node))}/status", stale, Patch.STRATEGIC)
