"""Taking in the rest of a wave at once, from EC2's own records, while its events still queue for Lambda."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from math import inf

from spotkeeper.capacity import notices
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.notices import Notice, forced_notice
from spotkeeper.capacity.policy.notices import WAVE_SECONDS
from spotkeeper.capacity.providers import instances
from spotkeeper.drain.api import marks
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import Api
from spotkeeper.kube.nodes import is_ready
from spotkeeper.nodes import inventory
from spotkeeper.nodes.cordon import cordon_for
from spotkeeper.values import Json

AGAIN_SECONDS = 2


class Waves:
    def __init__(self, context: Context, cluster: str) -> None:
        self._context, self._cluster = context, cluster
        self._known: set[str] = set()
        self._asked_at = -inf

    def steps(self, api: Api, marked: Mapping[str, Json]) -> list[Callable[[], object]]:
        """All the cordons, and then the records.

        EC2 is asked once several notices are fresh, and again if more arrive than it has told of.
        """
        context, now = self._context, self._context.clock.now()
        requests = {id: request for id, node in marked.items() if (request := marks.own_request_of(node))}
        fresh = {
            id for id, r in requests.items() if r.cause == Cause.SPOT and now < (r.since or 0) + WAVE_SECONDS
        }
        found = []
        if len(fresh) > 1 and fresh - self._known and now >= self._asked_at + AGAIN_SECONDS:
            self._known, self._asked_at = self._known | fresh, now
            with suppress(SpotkeeperError):  # the events are on their way
                found = list(self._find(api, requests.keys(), now))
        return [
            *(partial(cordon_for, context, api, node, notice, home) for node, notice, home in found),
            *(partial(notices.record, context, notice, home.pool, home.cluster) for _, notice, home in found),
        ]

    def _find(
        self, api: Api, marked: Collection[str], now: float
    ) -> Iterator[tuple[Json, Notice, notices.Home]]:
        context = self._context
        reclaims = instances.marked_for_reclaim(context.aws, tries=1).items()
        unheard = {id: at for id, at in reclaims if now < at + WAVE_SECONDS and id not in marked}
        self._known |= unheard.keys()
        for cache in context.store.caches().values() if unheard else ():
            ids = unheard.keys() & cache.markets.keys() if cache.cluster == self._cluster else set()
            if ids and (home := notices.locate(context, min(ids))) and not home.settings.dry_run:
                for id, node in inventory.nodes_of(api, ids).items():
                    if is_ready(node):  # else its departure may be over
                        yield node, forced_notice(id, Cause.SPOT, unheard[id]), home
