"""Clearing a node away, once EC2 says that its instance is down."""

from collections.abc import Mapping
from contextlib import suppress

from spotkeeper.aws.session import Aws, AwsError
from spotkeeper.capacity.model.departures import RECLAIMS, Departure
from spotkeeper.capacity.model.groups import Instance
from spotkeeper.capacity.providers import instances
from spotkeeper.drain.api import marks
from spotkeeper.kube import nodes
from spotkeeper.kube.client import Api
from spotkeeper.nodes import out_of_service
from spotkeeper.telemetry import log
from spotkeeper.values import Json

EC2_SECONDS = 1.5  # between asking about instances that may be down


class DeadNodes:
    def __init__(self, aws: Aws, cluster: str) -> None:
        self._aws, self._cluster = aws, cluster
        self._instances: dict[str, Instance] = {}
        self._asked_at = 0.0

    def look(self, found: Mapping[str, Json], due: Mapping[str, Departure], now: float) -> None:
        self._instances = {}  # a stopped instance can be started again, so no answer is kept
        doubtful = (id for id in {*found, *due} if may_be_down(found.get(id), due.get(id), now))
        if now >= self._asked_at + EC2_SECONDS and (ids := list(doubtful)):
            self._asked_at = now
            with suppress(AwsError):
                self._instances = instances.read_instances(self._aws, ids, tries=1)

    def is_down(self, instance_id: str) -> bool:
        return instance_id in self._instances and self._instances[instance_id].down

    def clear(self, api: Api, instance_id: str, node: Json | None, known_as: str = "") -> bool:
        """False for an instance that is not known to be down. `known_as` names a Node that may be gone."""
        if not self.is_down(instance_id):
            return False
        instance = self._instances[instance_id]
        if node:
            out_of_service.clear_dead_node(api, node, terminated=instance.ending)
            log.info("node_cleared", cluster=self._cluster, node=nodes.name_of(node), instance_id=instance_id)
            if not instance.ending:  # it may be started again, and must not come back cordoned
                marks.undo(api, api.get(nodes.node_path(nodes.name_of(node))))
        elif known_as:
            out_of_service.free_pods(api, known_as)
        return True


def may_be_down(node: Json | None, departure: Departure | None, now: float) -> bool:
    if not (node and (request := marks.request_of(node))):
        return departure is not None
    removable = departure and departure.drained_at and departure.cause not in RECLAIMS
    return bool(removable) or not nodes.is_ready(node) or now >= (request.deadline or now + 1)
