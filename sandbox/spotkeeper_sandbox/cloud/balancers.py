"""Target groups, as far as they slow an instance's way out of its group."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from spotkeeper_sandbox.cloud.agenda import Agenda
from spotkeeper_sandbox.cloud.calls import AwsError


@dataclass
class TargetGroup:
    arn: str
    name: str
    delay: float
    gone_at: dict[str, float] = field(default_factory=dict)  # infinite while a target is registered


class Balancers:
    def __init__(self, agenda: Agenda) -> None:
        self._agenda = agenda
        self.all: dict[str, TargetGroup] = {}

    def add(self, name: str, delay: float) -> TargetGroup:
        arn = self._agenda.arn("elasticloadbalancing", f"targetgroup/{name}/{self._agenda.new_id('')[2:]}")
        return self.all.setdefault(arn, TargetGroup(arn, name, delay))

    def get(self, arn: str) -> TargetGroup:
        if arn not in self.all:
            raise AwsError("TargetGroupNotFound", f"Target groups '{arn}' not found")
        return self.all[arn]

    def register(self, arns: Iterable[str], instance_id: str) -> None:
        for arn in arns:
            self.get(arn).gone_at[instance_id] = math.inf

    def deregister(self, arns: Iterable[str], instance_id: str) -> float:
        """When the last connection will have drained."""
        done = self._agenda.now
        for group in map(self.get, arns):
            if instance_id in group.gone_at:
                group.gone_at[instance_id] = min(group.gone_at[instance_id], self._agenda.now + group.delay)
                done = max(done, group.gone_at[instance_id])
        return done
