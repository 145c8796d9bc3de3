"""Turning a departure into the drain request on its node."""

from contextlib import suppress
from dataclasses import replace

from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import Cause, Departure, Milestone
from spotkeeper.capacity.model.notices import Notice
from spotkeeper.capacity.notices import Home
from spotkeeper.capacity.policy.notices import with_notice
from spotkeeper.drain.api import marks
from spotkeeper.drain.model.requests import Origin
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.kube.nodes import name_of
from spotkeeper.metrics import Metric
from spotkeeper.nodes.out_of_service import close_to_pods
from spotkeeper.nodes.policy import request_for
from spotkeeper.settings import Settings
from spotkeeper.telemetry import measure
from spotkeeper.values import Json


def cordon(
    context: Context, api: Api, node: Json, departure: Departure, settings: Settings, fresh: bool
) -> bool:
    """True for the one call that found the node unmarked. Only `fresh` settings replace a request's terms."""
    request, known, now = request_for(departure, settings), marks.request_of(node), context.clock.now()
    if known and known.origin is Origin.STACK:
        request = replace(request, replacement=known.replacement, hold_until=known.hold_until)
        if not fresh:
            request = replace(request, keep_unplaced=known.keep_unplaced, grace_seconds=known.grace_seconds)
    elif context.environment.pre_drain_function and departure.cause is not Cause.DIED:
        request = replace(request, hold_until=now + context.environment.pre_drain_seconds)
    if departure.cause is Cause.DIED:  # the drain is about to stop all of its pods at once
        with suppress(ClusterError):  # a webhook may guard a Node's status, and not its cordon
            node = close_to_pods(api, node)
    return marks.mark(api, node, request, now)


def cordon_for(context: Context, api: Api, node: Json, notice: Notice, home: Home) -> None:
    """For a notice that EC2 reports, and that is not on record."""
    departure = with_notice(None, notice, home.pool, home.cluster)
    if departure and cordon(context, api, node, departure, home.settings, fresh=True):
        announce_cordon(context, replace(departure, node=name_of(node), cordoned_at=context.clock.now()))


def announce_cordon(context: Context, departure: Departure) -> None:
    context.announcer.announce(Milestone.CORDONED, departure.summary)
    if departure.forced and departure.cordoned_at:
        measure({Metric.SECONDS_TO_CORDON: departure.cordoned_at - departure.noticed_at})
