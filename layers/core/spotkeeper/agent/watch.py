"""Waiting for this machine's notice, and draining its node when it comes."""

import threading
import time
from contextlib import suppress

from spotkeeper.agent.metadata import Metadata
from spotkeeper.drain.api import leftovers, marks, pods
from spotkeeper.drain.controller.loop import DrainController
from spotkeeper.drain.examination import existing_node
from spotkeeper.drain.model.requests import DrainEvent, DrainRequest, EventKind, Origin, Reporter
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import CACHED, Api
from spotkeeper.kube.model.pods import Pod
from spotkeeper.values import Json

POLL_SECONDS = 1
STALE_SECONDS = 600  # a machine that is alive this long after its time has been spared
SHORTEST_DRAIN_SECONDS = 5  # for a notice with no lead time
SAME_ERROR_SECONDS = 60


def _is_stray(pod: Pod) -> bool:
    return pod.release is not None and pod.release.keep_until < time.time()


class Agent:
    def __init__(self, api: Api, node: str, metadata: Metadata, report: Reporter, grace: int | None = None):
        self._api, self._node, self._metadata, self._report, self._grace = api, node, metadata, report, grace
        self._handled: float | None = None
        self._may_be_marked = True

    def run(self, stop: threading.Event) -> None:
        quiet_until: dict[type, float] = {}
        while not stop.is_set():
            try:
                self._look(stop)
            except SpotkeeperError as error:
                if time.monotonic() >= quiet_until.get(type(error), 0):
                    quiet_until[type(error)] = time.monotonic() + SAME_ERROR_SECONDS
                    self._tell(EventKind.ERROR, str(error))
            stop.wait(POLL_SECONDS)

    def _look(self, stop: threading.Event) -> None:
        deadline = self._metadata.deadline()
        if deadline is None or deadline < time.time() - STALE_SECONDS:
            self._lift_old_request()
        elif deadline != self._handled:
            self._drain(deadline, stop)
            self._handled = deadline

    def _drain(self, deadline: float, stop: threading.Event) -> None:
        request = DrainRequest(
            cause="spot interruption", origin=Origin.AGENT, deadline=deadline, grace_seconds=self._grace
        )
        self._may_be_marked = True
        stand_ins = {}
        try:
            self._mark(request, deadline)
        except marks.UnwritableNode as error:
            self._tell(EventKind.ERROR, str(error))
            stand_ins[self._node] = error.stand_in
            arguments = (request, deadline, stand_ins, stop)
            threading.Thread(target=self._keep_marking, args=arguments, daemon=True).start()
        # It goes on after the node is empty, for late pods, but does not take the lease to its grave.
        end = max(deadline - 1, time.time() + SHORTEST_DRAIN_SECONDS)
        with DrainController(self._api, self._report, own={self._node}, stand_ins=stand_ins) as controller:
            while time.time() < end and not stop.is_set():
                controller.turn()
        leftovers.put_right(self._api, self._report)  # as leader, it has worked on other nodes too

    def _mark(self, request: DrainRequest, deadline: float) -> None:
        marks.mark(self._api, existing_node(self._api, self._node), request, time.time())
        self._tell(EventKind.CORDONED, f"the machine goes in {max(0, deadline - time.time()):.0f} s")

    def _keep_marking(
        self, request: DrainRequest, deadline: float, stand_ins: dict[str, Json], stop: threading.Event
    ) -> None:
        while stand_ins and not stop.wait(POLL_SECONDS) and time.time() < deadline:
            with suppress(SpotkeeperError):
                self._mark(request, deadline)
                stand_ins.clear()

    def _lift_old_request(self) -> None:
        """A machine that was stopped or hibernated comes back as the same, still cordoned node."""
        if not self._may_be_marked:
            return
        node = existing_node(self._api, self._node)
        request = marks.request_of(node)
        if request and request.origin is Origin.AGENT:
            if time.time() < (request.deadline or 0):
                return
            if marks.conclude(self._api, node, None):
                self._tell(EventKind.REFUSED, "the machine has outlived its notice, so the drain is undone")
        elif request is None:  # the request is lifted first, and giving the pods back may have failed since
            pods.give_back_all(self._api, filter(_is_stray, pods.pods_on(self._api, self._node, **CACHED)))
        self._may_be_marked = False

    def _tell(self, kind: EventKind, detail: str) -> None:
        self._report(DrainEvent(node=self._node, kind=kind, detail=detail))
