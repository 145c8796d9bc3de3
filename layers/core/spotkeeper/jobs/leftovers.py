"""Removing what would go on calling a deleted stack. What stays is logged, and never blocks the deletion."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from spotkeeper.capacity.context import Context
from spotkeeper.capacity.providers import groups
from spotkeeper.errors import SpotkeeperError
from spotkeeper.guard.registration import REGISTRATION
from spotkeeper.kube.nodes import unless_deleted
from spotkeeper.names import HOOK
from spotkeeper.nodes.clusters import Clusters
from spotkeeper.shares.api.webhook import WEBHOOK
from spotkeeper.telemetry import log

TRY_SECONDS = 10


def unregister_webhooks(context: Context, clusters: Clusters) -> None:
    def unregister(cluster: str) -> None:
        api = clusters.enter(cluster).within(TRY_SECONDS)
        for path in (REGISTRATION, WEBHOOK):
            with unless_deleted():
                api.delete(path)

    with _or_left_behind("the webhooks"):
        pools = context.clock.retry(context.reader.listings, TRY_SECONDS)
        names = {*context.whole_clusters(), *(pool.cluster for pool in pools)} - {""}
        _remove(context, {f"the webhooks of {name}": partial(unregister, name) for name in names})


def remove_hooks(context: Context, finished: bool) -> None:
    """While the wind-down is not `finished`, a hook may be all that keeps a draining node running."""
    with _or_left_behind("the terminate hooks"):
        pools = context.clock.retry(context.reader.listings, TRY_SECONDS)
        names = (pool.name for pool in pools if pool.managed and (finished or not pool.departures))
        remove = partial(groups.remove_hook, context.aws, hook=HOOK)
        _remove(context, {f"the terminate hook of {name}": partial(remove, name) for name in names})


def _remove(context: Context, removals: Mapping[str, Callable[[], object]]) -> None:
    def attempt(what: str) -> None:
        with _or_left_behind(what):
            context.clock.retry(removals[what], TRY_SECONDS)

    with context.executor(len(removals) or 1) as threads:
        list(threads.map(attempt, removals))


@contextmanager
def _or_left_behind(what: str) -> Iterator[None]:
    try:
        yield
    except SpotkeeperError as error:
        log.warning("left_behind", reason=f"{what}, which `spotkeeper connect --undo` removes: {error}")
