"""The drain function: cordon the node at once, then see that someone is draining the cluster."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity import notices
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import Departure
from spotkeeper.capacity.model.groups import LaunchFailure
from spotkeeper.capacity.model.notices import Notice, read_event
from spotkeeper.capacity.policy.notices import with_notice
from spotkeeper.errors import SpotkeeperError
from spotkeeper.jobs.alarms import relay_alarm
from spotkeeper.kube import nodes
from spotkeeper.nodes.clusters import Clusters
from spotkeeper.nodes.cordon import announce_cordon, cordon
from spotkeeper.nodes.coverage import home_outside_pools
from spotkeeper.nodes.inventory import nodes_of
from spotkeeper.nodes.observations import observe
from spotkeeper.nodes.specs import read_spec
from spotkeeper.telemetry import log

Serve = Callable[[Context, Clusters, str, Departure | None], None]


def contend(context: Context, clusters: Clusters, cluster: str, unrecorded: Departure | None) -> None:
    from spotkeeper.nodes.termination.leadership import Contender  # imported after the cordon, not before

    Contender(context, clusters, cluster, unrecorded).serve()


def drain(context: Context, clusters: Clusters, event: object, serve: Serve = contend) -> None:
    match event:
        case {"action": "resume", "cluster": str(cluster)}:
            _tell_leader(context, clusters, cluster)
            return serve(context, clusters, cluster, None)
        case {"source": "aws.cloudwatch"}:
            return relay_alarm(context, event)
    news = read_event(event, context.clock.now())
    for notice in () if isinstance(news, LaunchFailure) else news:
        outside = partial(home_outside_pools, context, clusters, notice)
        spec = partial(read_spec, context, clusters)
        watch = partial(observe, context, clusters, notice)
        if notice.deadline is not None and (home := notices.home_of(context, notice, outside, spec, watch)):
            unrecorded = _cordon_and_record(context, clusters, notice.under(home.settings), home)
            if not notice.warm:
                serve(context, clusters, home.cluster, unrecorded)
    return None


def _cordon_and_record(
    context: Context, clusters: Clusters, notice: Notice, home: notices.Home
) -> Departure | None:
    """Gives the departure if the table would not take it."""
    departure = with_notice(None, notice, home.pool, home.cluster)
    assert departure is not None
    first, name, id = False, "", notice.instance_id
    if not notice.warm:
        try:
            api = clusters.enter(home.cluster)
            if node := nodes_of(api, [id]).get(id):
                first = cordon(context, api, node, departure, home.settings, fresh=True)
                name = nodes.name_of(node)
        except SpotkeeperError as error:  # the termination controller tries again
            log.warning("node_error", cluster=home.cluster, reason=str(error))
    cordoned_at = context.clock.now() if name else None

    def noted(known: Departure) -> Departure:
        return replace(known, node=known.node or name, cordoned_at=known.cordoned_at or cordoned_at)

    unrecorded = None
    try:
        departure = notices.record(context, notice, home.pool, home.cluster, noted) or departure
    except AwsError as error:
        log.error("notice_not_recorded", pool=home.pool, instance_id=id, reason=str(error))
        departure = unrecorded = noted(departure)
    if not (name or unrecorded or notice.warm):
        _tell_leader(context, clusters, home.cluster)
    if first:
        announce_cordon(context, departure)
    return unrecorded


def _tell_leader(context: Context, clusters: Clusters, cluster: str) -> None:
    from spotkeeper.nodes.termination.news import tell_leader  # not on the way to a cordon

    with suppress(SpotkeeperError):  # contending says what is wrong with the cluster
        tell_leader(clusters.enter(cluster), context.clock.now())
