"""Turning a departure into the order on its node."""

from spotkeeper.kube import nodes
from spotkeeper.model.base import Json
from spotkeeper.model.departures import Cause, Departure
from spotkeeper.model.orders import Origin
from spotkeeper.policy import endings
from spotkeeper.settings import Settings
from spotkeeper.telemetry import Metric, measure
from spotkeeper.workflows import access
from spotkeeper.workflows.announcer import Milestone, describe
from spotkeeper.workflows.context import Context


def cordon(context: Context, node: Json, departure: Departure, settings: Settings, fresh: bool) -> bool:
    """True for the one call that found the node unmarked. Only `fresh` settings replace an order's terms."""
    order, standing = endings.order_for(departure, settings), nodes.order_of(node)
    environment = context.environment
    if standing and standing.origin is Origin.STACK:
        order = order.but(relief=standing.relief, hold_until=standing.hold_until)
        if not fresh:
            order = order.but(keep_unplaced=standing.keep_unplaced, grace_seconds=standing.grace_seconds)
    elif environment.pre_drain_function and departure.cause is not Cause.DIED:
        order = order.but(hold_until=context.clock.now() + environment.pre_drain_seconds)
    return nodes.mark(access.enter(departure.cluster), node, order)


def announce_cordon(context: Context, departure: Departure) -> None:
    context.announcer.announce(Milestone.CORDONED, describe(departure))
    if departure.forced and departure.cordoned_at:
        measure({Metric.SECONDS_TO_CORDON: departure.cordoned_at - departure.noticed_at})
