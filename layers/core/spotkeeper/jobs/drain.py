"""The drain function: cordon the node at once, then see that someone is draining the cluster."""

from contextlib import suppress
from dataclasses import replace
from typing import Literal

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity import notices
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import Departure
from spotkeeper.capacity.model.notices import LaunchFailed, Notice, read_event
from spotkeeper.capacity.policy import endings
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube import nodes
from spotkeeper.nodes import access
from spotkeeper.nodes.cordon import announce_cordon, cordon
from spotkeeper.nodes.inventory import nodes_of
from spotkeeper.telemetry import log
from spotkeeper.values import Value


class Resume(Value):
    action: Literal["resume"]
    cluster: str


def drain(context: Context, event: object) -> None:
    if isinstance(event, dict) and event.get("action") == "resume":
        _serve(context, Resume.load(event).cluster, None)
        return
    news = read_event(event, context.clock.now())
    for notice in () if isinstance(news, LaunchFailed) else news:
        if notice.deadline is not None and (home := notices.admit_notice(context, notice)):
            _attend(context, notice, home)


def _attend(context: Context, notice: Notice, home: notices.Home) -> None:
    departure = endings.with_notice(None, notice, home.pool, home.cluster)
    assert departure is not None
    first, name = False, ""
    if not notice.warm:
        with suppress(SpotkeeperError):  # the steward tries again, and reports it
            api = access.enter(home.cluster)
            if node := nodes_of(api, [notice.instance_id]).get(notice.instance_id):
                first, name = cordon(context, node, departure, home.settings, fresh=True), nodes.name_of(node)
    cordoned_at = context.clock.now() if name else None

    def noted(known: Departure) -> Departure:
        return replace(known, node=known.node or name, cordoned_at=known.cordoned_at or cordoned_at)

    unrecorded = None
    try:
        departure = notices.record(context, notice, home.pool, home.cluster, noted)[1] or departure
    except AwsError as error:
        log.error("notice_not_recorded", pool=home.pool, instance_id=notice.instance_id, reason=str(error))
        departure = unrecorded = noted(departure)
    if first:
        announce_cordon(context, departure)
    if not notice.warm:
        _serve(context, home.cluster, unrecorded)


def _serve(context: Context, cluster: str, unrecorded: Departure | None) -> None:
    from spotkeeper.nodes.leadership import serve  # the engine is imported after the cordon, not before

    serve(context, cluster, unrecorded)
