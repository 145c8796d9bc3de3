"""When the leader reads the Nodes and the table again: once a marked Node has changed.

Nothing can watch the table. So an execution that is woken for what only the table says changes a marked Node.
"""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from time import monotonic

from spotkeeper.kube.client import Api, ClusterError, Patch
from spotkeeper.kube.informers import Informer, Informers
from spotkeeper.kube.model.objects import pointer
from spotkeeper.kube.nodes import NODES, name_of, node_path
from spotkeeper.names import DRAINING, NEWS_ANNOTATION
from spotkeeper.values import Json

TURN_SECONDS = 0.5  # the least between turns, unless a drain has reached a milestone


def tell_leader(api: Api, now: float) -> None:
    """With no marked Node there is no need, since the leader then reads at every turn."""
    with suppress(ClusterError):  # the Node's mark has just been lifted, or the leader reads soon anyway
        if node := next(api.items(NODES, labelSelector=DRAINING), None):
            patch = [
                {"op": "test", "path": pointer("labels", DRAINING), "value": "true"},
                {"op": "add", "path": pointer("annotations", NEWS_ANNOTATION), "value": f"{now:.3f}"},
            ]
            api.within(TURN_SECONDS).patch(node_path(name_of(node)), patch, Patch.JSON)


class News:
    def __init__(self, informers: Informers, woken: threading.Event) -> None:
        self._informers, self._woken, self._urgent = informers, woken, False
        self._seen: frozenset[str] = frozenset()

    def hurry(self) -> None:
        """From any thread."""
        self._urgent = True
        self._woken.set()

    def wait(self, seconds: float) -> None:
        """Until there is news, and for no longer than this."""
        earliest, latest = monotonic() + TURN_SECONDS, monotonic() + seconds
        while not self._urgent and (now := monotonic()) < latest:
            self._woken.clear()
            marked = self._marked()
            if marked.derived(frozenset) != self._seen or not marked.watched:
                latest = min(latest, earliest)
            if not self._urgent:
                self._woken.wait(min(latest - now, TURN_SECONDS))
        self._urgent, self._seen = False, self._marked().derived(frozenset)

    def _marked(self) -> Informer[str]:
        return self._informers.watch(NODES, _version, labelSelector=DRAINING)


@contextmanager
def listening(api: Api) -> Iterator[News]:
    woken = threading.Event()
    with closing(Informers(api, woken.set)) as informers:
        yield News(informers, woken)


def _version(node: Json) -> str:
    return str(node["metadata"]["resourceVersion"])
