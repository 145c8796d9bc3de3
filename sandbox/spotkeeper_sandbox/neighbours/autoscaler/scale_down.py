"""Finding the nodes that have long been unneeded, and starting to remove them."""

from collections.abc import Sequence
from concurrent.futures import Future

from spotkeeper.values import Json
from spotkeeper_sandbox.cluster.objects import is_ready
from spotkeeper_sandbox.neighbours.autoscaler import rules, values
from spotkeeper_sandbox.neighbours.autoscaler.actuator import Actuator
from spotkeeper_sandbox.neighbours.autoscaler.provider import CachedGroup, Provider
from spotkeeper_sandbox.neighbours.autoscaler.simulation import Host, place
from spotkeeper_sandbox.neighbours.autoscaler.values import AutoscalerTimings, ScaleDown
from spotkeeper_sandbox.neighbours.client import Client
from spotkeeper_sandbox.neighbours.objects import has_taint
from spotkeeper_sandbox.neighbours.tasks import Steps, Tasks


class Planner:
    def __init__(self, client: Client, provider: Provider, tasks: Tasks, timings: AutoscalerTimings) -> None:
        self.scale_downs: list[ScaleDown] = []
        self.removing: dict[str, Host] = {}  # by node, as are the next two
        self._unneeded_since: dict[str, float] = {}
        self._unremovable_until: dict[str, float] = {}
        self._client, self._provider, self._timings = client, provider, timings
        self._tasks, self._clock = tasks, tasks.clock
        self._actuator = Actuator(client, provider, tasks, timings)

    def update(self, hosts: list[Host], nodes: dict[str, Json], grown_at: float) -> None:
        now, unneeded = self._clock.now(), self._unneeded(hosts)
        self._unneeded_since = {h.node.name: self._unneeded_since.get(h.node.name, now) for h in unneeded}
        if now >= grown_at + self._timings.after_add:
            for host in unneeded:
                name, group = host.node.name, self._provider.group_of(host.node.instance_id)
                wait = self._timings.unneeded if is_ready(nodes[name]) else self._timings.unready
                ripe = now >= self._unneeded_since[name] + wait
                if ripe and group and not self._held(host, group) and self._has_a_turn(host):
                    self.remove(host)
        for name in nodes.keys() - self.removing.keys():
            marked = has_taint(nodes[name], values.CANDIDATE)
            if name in self._unneeded_since and not marked:
                self._client.taint(name, values.CANDIDATE, str(int(now)), "PreferNoSchedule")
            elif marked and name not in self._unneeded_since:
                self._client.untaint(name, values.CANDIDATE)

    def _unneeded(self, hosts: list[Host]) -> list[Host]:
        """Nodes whose pods fit on the others, all at once. Empty nodes come first."""
        now, budgets, unneeded = self._clock.now(), self._actuator.budgets(), []
        for host in sorted(hosts, key=lambda each: (bool(each.workload()), each.node.name)):
            name, group = host.node.name, self._provider.group_of(host.node.instance_id)
            if not group or self._held(host, group):
                continue
            if max(host.usage()) > values.UTILIZATION_THRESHOLD or now < self._unremovable_until.get(name, 0):
                continue
            (loaded,) = (each for each in hosts if each.node.name == name)
            others, left = place(loaded.workload(), [each for each in hosts if each is not loaded])
            if left or self._pinned(host, budgets):
                self._unremovable_until[name] = now + self._timings.recheck
            else:
                hosts = others
                unneeded.append(host)
        return unneeded

    def obstacle(self, host: Host, group: CachedGroup) -> str | None:
        return self._held(host, group) or self._pinned(host, self._actuator.budgets())

    def _held(self, host: Host, group: CachedGroup) -> str | None:
        if host.node.name in self.removing:
            return "it is being removed already"
        if host.node.annotations.get(f"{values.ANNOTATION}scale-down-disabled") == "true":
            return "its scale-down is disabled"
        leaving = sum(each.node.instance_id in group.members for each in list(self.removing.values()))
        return f"{group.name} is at its minimum size" if group.spare <= leaving else None

    def _pinned(self, host: Host, budgets: Sequence[Json]) -> str | None:
        return rules.obstacle((pod.raw for pod in host.pods), budgets, self._clock.now())

    def _has_a_turn(self, host: Host) -> bool:
        removing = list(self.removing.values())
        drains = sum(bool(each.workload()) for each in removing)
        return len(removing) < values.MAX_DELETIONS and (not host.workload() or drains < values.MAX_DRAINS)

    def remove(self, host: Host) -> Future[ScaleDown]:
        def steps() -> Steps[ScaleDown]:
            outcome = yield from self._actuator.remove(name, host.node.instance_id, bool(host.workload()))
            self._unneeded_since.pop(name, None)
            self.removing.pop(name, None)
            self.scale_downs.append(outcome)
            return outcome

        name = host.node.name
        self.removing[name] = host
        return self._tasks.start(steps())
