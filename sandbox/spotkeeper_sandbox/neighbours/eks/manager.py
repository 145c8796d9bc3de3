"""EKS watches its node groups, and drains a node that is under a notice or held by its hook."""

import math
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from spotkeeper_sandbox.cloud import AwsError, Cloud
from spotkeeper_sandbox.cloud.api.nodegroups import RECORD, note
from spotkeeper_sandbox.cloud.groups import EKS_HOOK, Group
from spotkeeper_sandbox.cluster.plane import ControlPlane
from spotkeeper_sandbox.neighbours.client import Client, Eviction
from spotkeeper_sandbox.neighbours.eks.nodegroup import NodeGroup
from spotkeeper_sandbox.neighbours.eks.upgrade import Upgrade
from spotkeeper_sandbox.neighbours.eks.values import USER, EksTimings, Update
from spotkeeper_sandbox.neighbours.tasks import POLL_SECONDS, Steps, Tasks


class Eks:
    """`timings` may be replaced at any time, and holds for the drains and upgrades that start later."""

    def __init__(
        self,
        cloud: Cloud,
        planes: Mapping[str, ControlPlane],
        tasks: Tasks,
        timings: EksTimings | None = None,
    ) -> None:
        self.timings = timings or EksTimings()
        self.evictions: list[Eviction] = []
        self._cloud, self._planes, self._tasks = cloud, planes, tasks
        self._clients: dict[str, Client] = {}
        self._signing_in = threading.Lock()
        self._leaving: set[str] = set()
        self._upgrades: dict[str, Future[Update]] = {}
        tasks.start(self._watch())

    def upgrade(self, nodegroup: str, *, max_unavailable: int = 1, force: bool = False) -> Future[Update]:
        """Start to replace every node of a node group."""
        found = self._named(nodegroup)
        if not 1 <= max_unavailable <= 100:
            raise AwsError("InvalidParameterException", "maxUnavailable must be between 1 and 100")
        if found.group in self._upgrades and not self._upgrades[found.group].done():
            raise AwsError("ResourceInUseException", f"{nodegroup} is being upgraded already", 409)
        self._upgrades[found.group] = self._tasks.start(self._upgrade(found, max_unavailable, force))
        return self._upgrades[found.group]

    def _upgrade(self, nodegroup: NodeGroup, max_unavailable: int, force: bool) -> Steps[Update]:
        self._set_status(nodegroup, "UPDATING")
        update = yield from Upgrade(nodegroup, max_unavailable, force).run()
        self._set_status(nodegroup, "ACTIVE")
        return update

    def _set_status(self, nodegroup: NodeGroup, status: str) -> None:
        with self._cloud.groups() as groups:
            for group in (each for each in groups if each.name == nodegroup.group):
                note(group, status=status)

    def resize(self, nodegroup: str, size: int) -> None:
        """Set the desired size. In a scale-down the group picks the nodes, and EKS drains them."""
        self._named(nodegroup).call("SetDesiredCapacity", DesiredCapacity=size)

    def _named(self, name: str) -> NodeGroup:
        for nodegroup, _ in self._nodegroups():
            if nodegroup.name == name:
                return nodegroup
        raise AwsError("ResourceNotFoundException", f"No node group found for name: {name}.", 404)

    def _nodegroups(self) -> list[tuple[NodeGroup, Group]]:
        with self._cloud.groups() as groups:
            return [(found, group) for group in groups if (found := self._managed(group))]

    def _managed(self, group: Group) -> NodeGroup | None:
        tags = group.tag_values
        cluster, name = tags.get("eks:cluster-name", ""), tags.get("eks:nodegroup-name")
        if not name or cluster not in self._planes:
            return None
        client = partial(self._client, cluster)
        return NodeGroup(name, group.name, self._cloud, client, self._tasks, self.timings)

    def _client(self, cluster: str) -> Client:
        with self._signing_in:
            if cluster not in self._clients:
                self._clients[cluster] = Client(
                    self._planes[cluster], USER, self._cloud.clock, self.evictions
                )
            return self._clients[cluster]

    def _watch(self) -> Steps[None]:
        """It reads the cloud and not the bus: a notice that is lost to others still reaches EKS."""
        while True:
            for nodegroup, group in self._nodegroups():
                self._look_at(nodegroup, group)
            yield POLL_SECONDS

    def _look_at(self, nodegroup: NodeGroup, group: Group) -> None:
        running = self._upgrades.get(group.name)
        if group.config.get(RECORD, {}).get("status") == "UPDATING" and (not running or running.done()):
            if group.members:  # asked for through the API
                self.upgrade(nodegroup.name)
            else:
                self._set_status(nodegroup, "ACTIVE")
        for member in list(group.members.values()):
            if member.id in self._leaving:
                continue
            if EKS_HOOK in member.waits or self._is_noticed(group, member.id):
                self._leaving.add(member.id)
                self._tasks.start(self._drain_and_release(nodegroup, group, member.id, member.replaced_by))

    def _is_noticed(self, group: Group, instance_id: str) -> bool:
        """The user guide has EKS act on a notice only with Capacity Rebalance on."""
        return bool(group.config.get("CapacityRebalance") and self._cloud.instance(instance_id).reclaim_at)

    def _drain_and_release(
        self, nodegroup: NodeGroup, group: Group, id: str, replacement: str | None
    ) -> Steps[None]:
        timings = nodegroup.timings
        deadline = self._cloud.clock.now() + (timings.deletion_drain if group.deleting else timings.drain)
        noticed = partial(self._is_noticed, group, id)
        if replacement:
            # AWS does not say what EKS does if that one dies first. Here it then waits no longer.
            yield from nodegroup.wait_for(
                lambda: noticed() or replacement in nodegroup.ready() or replacement not in group.members,
                deadline,
            )
        if noticed():
            yield timings.notice_delay
        yield from nodegroup.drain(id, deadline)
        yield from nodegroup.wait_for(partial(self._release, nodegroup, group, id), math.inf)

    def _release(self, nodegroup: NodeGroup, group: Group, id: str) -> bool:
        """Whether the hook can hold it no more. After a notice the group may call the hook late."""
        if (member := group.members.get(id)) and EKS_HOOK in member.waits:
            with suppress(AwsError):  # someone else has just completed it
                nodegroup.call(
                    "CompleteLifecycleAction",
                    LifecycleHookName=EKS_HOOK,
                    InstanceId=id,
                    LifecycleActionResult="CONTINUE",
                )
        return member is None
