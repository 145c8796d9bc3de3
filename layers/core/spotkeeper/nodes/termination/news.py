"""When the leader reads the Nodes and the table again: once a marked Node has changed.

Nothing can watch the table, and the leader glances at it only every few seconds. So an execution that is
woken for what only the table says changes a marked Node.
"""

import threading
from collections.abc import Callable
from contextlib import suppress

from spotkeeper.kube.client import Api, ClusterError, Patch
from spotkeeper.kube.informers import Informers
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
    def __init__(self, api: Api) -> None:
        self._urgent, self._woken = threading.Event(), threading.Event()
        self._informers = Informers(api, self._woken.set)
        self._seen: frozenset[str] | None = None

    def close(self) -> None:
        self._informers.close()

    def hurry(self) -> None:
        """From any thread."""
        self._urgent.set()
        self._woken.set()

    def wait(self, is_time: Callable[[], bool]) -> None:
        """Until there is news, or it is time anyway. A watch that is down counts as news."""
        self._urgent.wait(TURN_SECONDS)
        while not (self._has_changed() or self._urgent.is_set() or is_time()):
            self._woken.wait(TURN_SECONDS)
            self._woken.clear()
        self._urgent.clear()

    def _has_changed(self) -> bool:
        marked = self._informers.watch(NODES, _version, labelSelector=DRAINING)
        before, self._seen = self._seen, marked.derived(frozenset) if marked.watched else None
        return before is None or before != self._seen


def _version(node: Json) -> str:
    return str(node["metadata"]["resourceVersion"])
