"""Cordoning the rest of a wave at once, from EC2's own records, while its events still queue for Lambda.

Nothing is recorded here: each notice's own event does that, or else compensate's or this controller's search.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from math import inf

from spotkeeper.capacity import notices
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.notices import forced_notice
from spotkeeper.capacity.policy.notices import WAVE_SECONDS
from spotkeeper.capacity.providers import instances
from spotkeeper.drain.api import marks
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import Api
from spotkeeper.nodes import inventory
from spotkeeper.nodes.cordon import cordon_for
from spotkeeper.values import Json

AGAIN_SECONDS = 2


class Waves:
    def __init__(self, context: Context, cluster: str) -> None:
        self._context, self._cluster = context, cluster
        self._known: set[str] = set()
        self._asked_at = -inf

    def cordons(self, api: Api, marked: Mapping[str, Json], now: float) -> list[Callable[[], object]]:
        """EC2 is asked once several notices are fresh, and again if more arrive than it has told of."""
        requests = {id: marks.own_request_of(node) for id, node in marked.items()}
        fresh = {
            id
            for id, r in requests.items()
            if r and r.cause == Cause.SPOT and now < (r.since or 0) + WAVE_SECONDS
        }
        if len(fresh) > 1 and fresh - self._known and now >= self._asked_at + AGAIN_SECONDS:
            self._known, self._asked_at = self._known | fresh, now
            with suppress(SpotkeeperError):  # the events are on their way
                return list(self._find(api, {id for id, request in requests.items() if request}, now))
        return []

    def _find(self, api: Api, marked: Collection[str], now: float) -> Iterator[Callable[[], object]]:
        context = self._context
        reclaims = instances.marked_for_reclaim(context.aws, tries=1).items()
        unheard = {id: at for id, at in reclaims if now < at + WAVE_SECONDS and id not in marked}
        self._known |= unheard.keys()
        for cache in context.store.caches().values() if unheard else ():
            ids = unheard.keys() & cache.markets.keys() if cache.cluster == self._cluster else ()
            wave = [forced_notice(id, Cause.SPOT, unheard[id]) for id in sorted(ids)]
            if wave and (home := notices.home_of(context, wave[0])):
                found = inventory.nodes_of(api, ids)
                for notice in (each for each in wave if each.instance_id in found):
                    yield partial(cordon_for, context, api, found[notice.instance_id], notice, home)
