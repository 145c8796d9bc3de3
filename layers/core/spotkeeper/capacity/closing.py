"""The end of a departure: terminate what would be left running, then say once how it went."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from spotkeeper.aws import messages
from spotkeeper.capacity import swapping
from spotkeeper.capacity.announcer import Milestone, describe
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import Departure
from spotkeeper.capacity.model.state import DesiredOverride
from spotkeeper.capacity.policy import endings, overrides
from spotkeeper.capacity.providers import groups, instances
from spotkeeper.capacity.reconciler import Tending
from spotkeeper.errors import SpotkeeperError
from spotkeeper.settings import is_managed
from spotkeeper.telemetry import Metric, log, measure
from spotkeeper.values import Json


def terminate_outlived(tending: Tending) -> None:
    if due := endings.outlived(tending.pool):
        swapping.swap_members(tending, due)  # those whose replacement is attached leave with a decrement
    for id in endings.outlived(tending.pool):
        pool = tending.pool
        if not pool.current or (id in pool.members and id in pool.ledger.replaced):
            continue
        log.info("terminating", pool=pool.name, instance_id=id, reason="nothing else would end it")
        if id in pool.members:
            groups.terminate(id, decrement=False)
            tending.save(overrides.after_removal(pool.ledger, [id], False, tending.context.clock.now()))
        elif id in pool.group.members:
            continue  # the group is already ending it
        elif is_managed(pool.instances[id].tags) or not pool.managed:
            instances.terminate(id)
        elif pool.settled and not pool.ledger.loan:
            _readmit(tending, id)


def _readmit(tending: Tending, instance_id: str) -> None:
    """IAM lets us end an untagged instance only through its group, so it goes back in, on a loan."""
    pool, ledger = tending.pool, tending.ledger
    tending.save(
        replace(
            ledger,
            loan=DesiredOverride(base=pool.size, setting=pool.size + 1, at=pool.now),
            replaced={instance_id: ""} | ledger.replaced,
            removed={id: at for id, at in ledger.removed.items() if id != instance_id},
            wrote_at=pool.now,
        )
    )
    groups.attach(pool.name, [instance_id])


def close_departures(tending: Tending) -> None:
    pool, context = tending.pool, tending.context
    for id, departure in pool.departures.items():
        if (outcome := endings.outcome(pool, departure)) is None:
            continue
        # A late event can reopen a departure just as it closes. An instance ends once, and is told of once.
        if any(
            not past.survived and past.noticed_at != departure.noticed_at
            for past in context.table.history(id)
        ):
            outcome = ""
        instance = pool.instances.get(id)
        closed = replace(
            departure, outcome=outcome, closed_at=pool.now, survived=bool(instance and not instance.ending)
        )
        tending.save(tending.ledger)
        if not context.table.close(departure, closed if outcome else None):
            continue
        left = {other: kept for other, kept in tending.pool.departures.items() if other != id}
        tending.pool = replace(tending.pool, departures=left)
        if outcome:
            _tell(context, closed)
        if closed.survived and closed.cordoned_at:
            context.wake_drain(closed.cluster)  # which lifts the cordon of a node that has no departure


def _tell(context: Context, departure: Departure) -> None:
    environment = context.environment
    detail: Json = describe(departure) | {"outcome": departure.outcome, "replacement": departure.replacement}
    moved = departure.drain_at and not departure.survived
    context.announcer.announce(Milestone.MOVED if moved else Milestone.DEPARTED, detail)
    if departure.forced and endings.missed_deadline(departure):
        log.error("deadline_missed", **detail)
        measure({Metric.DEADLINE_MISSED: 1})

    name = f"{departure.node} ({departure.instance_id})" if departure.node else departure.instance_id
    text = f"{name} of {departure.pool} in {departure.cluster}, {departure.cause}: {departure.outcome}"
    subject = f"spotkeeper: {departure.instance_id} {departure.cause}"
    if topic := environment.outcome_topic_arn:
        publish = partial(messages.publish, topic, subject, {"text": text} | detail)
        context.announcer.later(partial(_send, departure, publish))
    if secret := environment.slack_secret_arn:
        context.announcer.later(partial(_send, departure, partial(messages.post_to_slack, secret, text)))


def _send(departure: Departure, message: Callable[[], None]) -> None:
    try:
        message()
    except SpotkeeperError as error:
        log.error("not_notified", pool=departure.pool, instance_id=departure.instance_id, reason=str(error))
