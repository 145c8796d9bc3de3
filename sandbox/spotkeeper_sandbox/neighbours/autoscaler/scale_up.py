"""Growing a group for pods that fit nowhere, and giving up on nodes that do not come."""

import math
from collections.abc import Sequence
from statistics import mean

from spotkeeper.clock import Clock
from spotkeeper.values import Json
from spotkeeper_sandbox.neighbours.autoscaler.provider import CachedGroup, Provider
from spotkeeper_sandbox.neighbours.autoscaler.simulation import Host, Pod, new_hosts
from spotkeeper_sandbox.neighbours.autoscaler.values import AutoscalerTimings, ScaleUp


class Orchestrator:
    def __init__(self, provider: Provider, clock: Clock, timings: AutoscalerTimings) -> None:
        self.scale_ups: list[ScaleUp] = []
        self.failures: list[str] = []
        self._provider, self._clock, self._timings = provider, clock, timings
        self._templates: dict[str, Host] = {}  # by group, as are the next two
        self._awaited_until: dict[str, float] = {}
        self._backed_off_until: dict[str, float] = {}

    def refresh(self) -> None:
        """Read the groups again, and take back the size of any that cannot launch."""
        self._provider.refresh()
        for group in self._provider.groups.values():
            if self._provider.has_failed_to_launch(group):
                self._give_up(group, len(group.raw["Instances"]), "its launches fail")

    def upcoming(self, hosts: Sequence[Host], nodes: Sequence[Json]) -> list[Host]:
        """A node for each that a group wants and that has not started."""
        now, upcoming = self._clock.now(), []
        starting = {node["metadata"]["name"] for node in nodes if _is_starting(node)}
        for group in self._provider.groups.values():
            own = [h for h in hosts if h.node.instance_id in group.members and h.node.name not in starting]
            if sample := next((host for host in own if host.node.open), None):
                self._templates[group.name] = sample
            if len(own) >= group.desired:
                self._awaited_until.pop(group.name, None)
            elif now >= self._awaited_until.get(group.name, math.inf):
                self._give_up(group, len(own), "its nodes did not come in time")
            missing = range(group.desired - len(own))
            upcoming += [self._template(group).like(f"upcoming-{group.name}-{each}") for each in missing]
        return upcoming

    def _template(self, group: CachedGroup) -> Host:
        return self._templates.get(group.name) or self._provider.template(group)

    def _give_up(self, group: CachedGroup, size: int, why: str) -> None:
        self._awaited_until.pop(group.name, None)
        self._backed_off_until[group.name] = self._clock.now() + self._timings.backoff
        if group.spare > 0:
            self.failures.append(f"{group.name} stays short: {why}")
            self._provider.resize(group, max(size, group.desired - group.spare))

    def buy(self, pods: Sequence[Pod], hosts: Sequence[Host]) -> None:
        """One group in a scan: the one whose new nodes would waste least."""
        now = self._clock.now()
        options = [
            (group, added)
            for group in self._provider.groups.values()
            if now >= self._backed_off_until.get(group.name, 0)
            and (added := new_hosts(pods, hosts, self._template(group), group.room))
        ]
        if options:
            group, added = max(options, key=lambda option: mean(sum(host.usage()) for host in option[1]))
            before = group.desired
            self._provider.resize(group, before + len(added))
            self._awaited_until[group.name] = now + self._timings.provision
            self.scale_ups.append(ScaleUp(group.name, before, group.desired, now))


def _is_starting(node: Json) -> bool:
    """A node that has died is `Unknown`."""
    conditions = node["status"].get("conditions", [])
    return not any(each["type"] == "Ready" and each["status"] != "False" for each in conditions)
