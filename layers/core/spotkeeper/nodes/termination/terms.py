"""Keeping a drain's terms true: whether its replacement is coming, and the pre-drain function's hold."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace

from spotkeeper.aws import messages
from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import Departure
from spotkeeper.drain.model.requests import ARRIVED_SECONDS, DrainRequest
from spotkeeper.kube.model.objects import condition, moment
from spotkeeper.nodes import inventory
from spotkeeper.nodes.policy import replacement_status
from spotkeeper.nodes.termination.records import Records
from spotkeeper.telemetry import log
from spotkeeper.values import Json


class DrainTerms:
    def __init__(self, context: Context, records: Records) -> None:
        self._context, self._records = context, records
        self._ready_since: dict[str | None, float] = {}
        self._seen_at: float | None = None
        self._pre_drains: dict[str, threading.Thread] = {}

    def awaited(self, due: Iterable[Departure]) -> set[str]:
        """The replacements that have not been seen to take pods."""
        coming = (self._replacement(each) for each in due if each.forced and not each.drained_at)
        return {id for id in coming if id and id not in self._ready_since}

    def see(self, replacements: Mapping[str, Json | None], now: float) -> None:
        for id, node in replacements.items():
            if node and inventory.takes_pods(node):  # since some time after we last looked
                ready_at = moment(condition(node, "Ready").get("lastTransitionTime")) or now
                self._ready_since[id] = min(now, max(ready_at + 1, self._seen_at or now))
        self._seen_at = now

    def is_arriving(self, now: float) -> bool:
        return any(now <= since + ARRIVED_SECONDS for since in self._ready_since.values())

    def of(self, departure: Departure, request: DrainRequest) -> DrainRequest:
        id, now = departure.instance_id, self._context.clock.now()
        if request.hold_until and now < request.hold_until and id not in self._pre_drains:
            arguments = (departure, request.hold_until - now)
            self._pre_drains[id] = threading.Thread(target=self._pre_drain, args=arguments, daemon=True)
            self._pre_drains[id].start()
        if id in self._pre_drains and not self._pre_drains[id].is_alive():
            request = replace(request, hold_until=None)
        if not departure.forced or not (state := self._records.states.get(departure.pool)):
            return request
        arrived = now > self._ready_since.get(self._replacement(departure), now) + ARRIVED_SECONDS
        return replace(request, replacement=replacement_status(id, request.replacement, state, arrived))

    def _replacement(self, departure: Departure) -> str | None:
        state = self._records.states.get(departure.pool)
        return state.replaced.get(departure.instance_id) if state else None

    def _pre_drain(self, departure: Departure, seconds: float) -> None:
        aws, function = self._context.aws, self._context.environment.pre_drain_function
        try:
            messages.run_function(aws, function, departure.summary, round(seconds) + 1)
        except AwsError as error:
            log.error(
                "pre_drain_failed", pool=departure.pool, instance_id=departure.instance_id, reason=str(error)
            )
