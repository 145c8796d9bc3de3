"""Turning a departure into the order on its node."""

from dataclasses import replace

from spotkeeper.capacity.announcer import Milestone, describe
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import Cause, Departure
from spotkeeper.capacity.policy import endings
from spotkeeper.drain.api import marks
from spotkeeper.drain.model.requests import Origin
from spotkeeper.nodes import access
from spotkeeper.settings import Settings
from spotkeeper.telemetry import Metric, measure
from spotkeeper.values import Json


def cordon(context: Context, node: Json, departure: Departure, settings: Settings, fresh: bool) -> bool:
    """True for the one call that found the node unmarked. Only `fresh` settings replace an order's terms."""
    order, standing = endings.order_for(departure, settings), marks.request_of(node)
    environment = context.environment
    if standing and standing.origin is Origin.STACK:
        order = replace(order, relief=standing.relief, hold_until=standing.hold_until)
        if not fresh:
            order = replace(order, keep_unplaced=standing.keep_unplaced, grace_seconds=standing.grace_seconds)
    elif environment.pre_drain_function and departure.cause is not Cause.DIED:
        order = replace(order, hold_until=context.clock.now() + environment.pre_drain_seconds)
    return marks.mark(access.enter(departure.cluster), node, order)


def announce_cordon(context: Context, departure: Departure) -> None:
    context.announcer.announce(Milestone.CORDONED, describe(departure))
    if departure.forced and departure.cordoned_at:
        measure({Metric.SECONDS_TO_CORDON: departure.cordoned_at - departure.noticed_at})
