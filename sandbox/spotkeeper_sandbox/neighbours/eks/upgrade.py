"""An upgrade of a whole node group, by the default strategy."""

import math
from contextlib import suppress

from spotkeeper_sandbox.cloud import AwsError
from spotkeeper_sandbox.cluster.kubelet import pod_path
from spotkeeper_sandbox.cluster.plane import unless_gone
from spotkeeper_sandbox.neighbours.eks.nodegroup import NodeGroup
from spotkeeper_sandbox.neighbours.eks.values import NODEGROUP, Update
from spotkeeper_sandbox.neighbours.objects import EXCLUDED
from spotkeeper_sandbox.neighbours.tasks import Steps

NO_NODES = Update("Failed", "NodeCreationFailure")


class Upgrade:
    def __init__(self, nodegroup: NodeGroup, max_unavailable: int, force: bool) -> None:
        self._nodegroup, self._cloud = nodegroup, nodegroup.cloud
        self._max_unavailable, self._force = max_unavailable, force
        self._before = self._cloud.group(nodegroup.group)
        self._old = set(self._members())
        self._surge = max(2 * len(self._before["AvailabilityZones"]), max_unavailable) if self._old else 0

    def run(self) -> Steps[Update]:
        self._add_template_version()
        self._resize(self._before["DesiredCapacity"] + self._surge, self._before["MaxSize"] + self._surge)
        if failure := (yield from self._replace_all()):
            yield from self._roll_back()
            return failure
        yield from self._scale_down()
        return Update("Successful")

    def _members(self) -> list[str]:
        """Oldest first."""
        return [instance.id for instance in self._cloud.instances(self._nodegroup.group)]

    def _desired(self) -> int:
        return int(self._cloud.group(self._nodegroup.group)["DesiredCapacity"])

    def _resize(self, desired: int, maximum: int) -> None:
        self._nodegroup.call("UpdateAutoScalingGroup", DesiredCapacity=desired, MaxSize=max(maximum, desired))

    def _add_template_version(self) -> None:
        mixed = self._before.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
        template = mixed.get("LaunchTemplateSpecification") or self._before["LaunchTemplate"]
        source = {"LaunchTemplateId": template["LaunchTemplateId"], "SourceVersion": template["Version"]}
        self._cloud.call("ec2", "CreateLaunchTemplateVersion", source)

    def _replace_all(self) -> Steps[Update | None]:
        nodegroup = self._nodegroup
        if not (yield from self._new_nodes()):
            return NO_NODES
        yield from nodegroup.patiently(self._mark_old_nodes)
        # EKS picks at random. Ids are as good, and let a run on a virtual clock repeat.
        while batch := sorted(self._old.intersection(self._members()))[: self._max_unavailable]:
            stuck = yield from nodegroup.tasks.together([self._replace(each) for each in batch])
            if any(stuck):
                return Update("Failed", "PodEvictionFailure", tuple(filter(None, stuck)))
            if not (yield from self._new_nodes()):
                return NO_NODES
        return None

    def _new_nodes(self) -> Steps[bool]:
        def are_ready() -> bool:
            members = set(self._members())
            return len(members) >= self._desired() and members - self._old <= self._nodegroup.ready()

        deadline = self._cloud.clock.now() + self._nodegroup.timings.node_creation
        return self._nodegroup.wait_for(are_ready, deadline)

    def _old_nodes(self) -> dict[str, str]:
        nodes, old = self._nodegroup.nodes(), self._old.intersection(self._members())
        return {instance: node["metadata"]["name"] for instance, node in nodes.items() if instance in old}

    def _mark_old_nodes(self) -> None:
        for node in self._old_nodes().values():
            self._nodegroup.client().taint(node, NODEGROUP, "unschedulable", "NoSchedule")
            self._nodegroup.client().patch(node, {EXCLUDED: "true"})

    def _unmark_old_nodes(self) -> None:
        for node in self._old_nodes().values():
            self._nodegroup.client().untaint(node, NODEGROUP, unschedulable=None)
            self._nodegroup.client().patch(node, {EXCLUDED: None})

    def _replace(self, instance_id: str) -> Steps[str | None]:
        """Gives the node's name if its pods would not go."""
        nodegroup = self._nodegroup
        if not (yield from nodegroup.drain(instance_id, self._cloud.clock.now() + nodegroup.timings.drain)):
            node = (yield from nodegroup.patiently(self._old_nodes)).get(instance_id)
            if node and not self._force:
                return node
            if node:
                yield from nodegroup.patiently(lambda: self._delete_pods(node))
        yield nodegroup.timings.after_drain
        self._terminate(instance_id, shrink=False)
        return None

    def _delete_pods(self, node: str) -> None:
        for pod in self._nodegroup.pods(node):
            with unless_gone():
                self._nodegroup.client().api.delete(pod_path(pod))

    def _terminate(self, instance_id: str, shrink: bool) -> None:
        request = {"InstanceId": instance_id, "ShouldDecrementDesiredCapacity": shrink}
        with suppress(AwsError):  # it has left the group meanwhile
            self._cloud.call("autoscaling", "TerminateInstanceInAutoScalingGroup", request)

    def _scale_down(self) -> Steps[None]:
        """The group picks who goes, so a pod that has just moved may be moved again."""
        size, maximum = self._before["DesiredCapacity"], self._before["MaxSize"]
        expected = size + self._surge
        while (desired := self._desired()) > size:
            if desired > expected:  # an autoscaler wants more, and EKS leaves the sizes as they are
                return
            expected = desired - 1
            self._resize(expected, maximum + expected - size)
            yield from self._nodegroup.wait_for(self._has_shrunk, math.inf)
        self._resize(desired, maximum)

    def _has_shrunk(self) -> bool:
        group = self._cloud.group(self._nodegroup.group)
        return bool(len(group["Instances"]) <= group["DesiredCapacity"])

    def _roll_back(self) -> Steps[None]:
        yield from self._nodegroup.patiently(self._unmark_old_nodes)
        members, size = self._members(), self._before["DesiredCapacity"]
        for instance_id in [each for each in members[size:] if each not in self._old]:
            self._terminate(instance_id, shrink=True)
        self._resize(size, self._before["MaxSize"])
