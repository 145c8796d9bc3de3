"""The workload of a replay: one pod for each of the pool's nodes, and no room on a node for a second.

A node that is cordoned has its pod's successor created at once. That starts when a free node is Ready.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from spotkeeper.capacity.model.departures import Cause
from spotkeeper.drain.model.requests import DrainRequest, Origin
from spotkeeper.drain.policy import grace
from spotkeeper.kube.model.pods import Pod
from spotkeeper.replay.agenda import Agenda
from spotkeeper.replay.terms import REACTION, Terms
from spotkeeper.values import NOTICE_SECONDS


@dataclass(frozen=True)
class LastCall:
    """In seconds from the notice."""

    alone: float
    awaiting: float  # for a pod whose successor will serve by then


EVICTED = LastCall(REACTION, REACTION)


def last_call(terms: Terms) -> LastCall:
    """Of a pod that spotkeeper hands over."""
    pod = Pod("replay", "pod", "pod", grace=terms.grace)
    request = DrainRequest(cause=Cause.SPOT, origin=Origin.STACK, since=0, deadline=NOTICE_SECONDS)
    end, serves_on = (
        NOTICE_SECONDS - grace.MARGIN_SECONDS,
        terms.grace <= grace.DEFAULT_GRACE or terms.nodes == 1,
    )
    reserves = (grace.floor_reserve, grace.least_reserve) if serves_on else (grace.grace_of, grace.grace_of)
    alone, awaiting = (max(REACTION, end - reserve(pod, request)) for reserve in reserves)
    return LastCall(alone, max(awaiting, request.notice / 4))


@dataclass(eq=False)
class Replica:
    node: str = ""  # where it serves
    successor: str = ""  # where its next pod is starting
    ready_at: float = 0


class Pods:
    def __init__(self, agenda: Agenda, terms: Terms) -> None:
        self.history = [(0.0, 0)]  # how many serve, from each moment on
        self._agenda, self._start = agenda, terms.start
        self._pending = dict.fromkeys(Replica() for _ in range(terms.nodes))
        self._free: dict[str, None] = {}
        self._hosts: dict[str, Replica] = {}
        self._cordoned: set[str] = set()

    def is_empty(self, node: str) -> bool:
        return node not in self._hosts

    def add_node(self, node: str) -> None:
        if node not in self._cordoned:
            self._free[node] = None
            self._schedule()

    def cordon(self, node: str) -> None:
        self._cordoned.add(node)
        self._free.pop(node, None)
        if replica := self._hosts.get(node):
            if replica.successor == node:
                del self._hosts[node]
                replica.successor = ""
            if not replica.successor:
                self._pending[replica] = None
                self._schedule()

    def uncordon(self, node: str) -> None:
        self._cordoned.discard(node)
        if replica := self._hosts.get(node):
            self._pending.pop(replica, None)
        else:
            self.add_node(node)

    def drain(self, nodes: Sequence[str], call: LastCall) -> None:
        """Their notices came a moment ago."""
        noticed_at = self._agenda.now - REACTION
        for node in nodes:
            self._free.pop(node, None)
        for node in nodes:
            self.cordon(node)
            for moment in sorted({call.alone, call.awaiting}) if node in self._hosts else ():
                self._agenda.at(noticed_at + moment, partial(self._stop, node, noticed_at + call.awaiting))

    def remove_node(self, node: str) -> None:
        self.cordon(node)
        self._stop(node, unless_by=-1)
        self._cordoned.discard(node)

    def _stop(self, node: str, unless_by: float) -> None:
        replica = self._hosts.get(node)
        if replica and not (replica.successor and replica.ready_at <= unless_by):
            del self._hosts[node]
            replica.node = ""
            self._count(-1)

    def _schedule(self) -> None:
        while self._pending and self._free:
            replica, node = next(iter(self._pending)), next(iter(self._free))
            del self._pending[replica], self._free[node]
            self._hosts[node], replica.successor, now = replica, node, self._agenda.now
            replica.ready_at = now and now + self._start  # a trace begins with the pods serving
            self._agenda.at(replica.ready_at, partial(self._serve, replica, node))

    def _serve(self, replica: Replica, node: str) -> None:
        if replica.successor != node or self._agenda.now < replica.ready_at:
            return
        old, replica.node, replica.successor = replica.node, node, ""
        if old:
            del self._hosts[old]
            self.add_node(old)
        else:
            self._count(1)

    def _count(self, change: int) -> None:
        self.history.append((self._agenda.now, self.history[-1][1] + change))
