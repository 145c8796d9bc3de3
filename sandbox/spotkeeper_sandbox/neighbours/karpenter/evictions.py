"""The eviction queue. It takes every refusal for a passing one, and never gives up."""

import threading
import time
from dataclasses import dataclass

from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.values import Json
from spotkeeper_sandbox.cluster.kubelet import pod_path
from spotkeeper_sandbox.neighbours.karpenter import pods
from spotkeeper_sandbox.neighbours.karpenter.state import State
from spotkeeper_sandbox.neighbours.objects import name_of
from spotkeeper_sandbox.waiting import Timers

WORKERS = 100  # with one CPU


@dataclass(frozen=True)
class Attempt:
    at: float
    pod: str  # namespace/name
    status: int
    forced: bool  # a delete, since the node's termination grace period is running out


class _Bucket:
    def __init__(self, rate: float, burst: int) -> None:
        self._gap, self._credit = 1 / rate, burst / rate
        self._paid_until = 0.0
        self._lock = threading.Lock()

    def reserve(self) -> float:
        """How long to wait for a token."""
        with self._lock:
            now = time.monotonic()
            self._paid_until = max(self._paid_until, now - self._credit) + self._gap
            return max(self._paid_until - now, 0)


class EvictionQueue:
    def __init__(self, api: Api, state: State) -> None:
        self.attempts: list[Attempt] = []
        self._api, self._state = api, state
        self._queued: set[str] = set()
        self._workers = Timers(WORKERS if state.version >= (1, 6) else 1)
        self._calls, self._retries = _Bucket(200, 300), _Bucket(100, 1000)

    def close(self) -> None:
        self._workers.close()

    def add(self, pod: Json) -> None:
        if (uid := pod["metadata"]["uid"]) not in self._queued:
            self._queued.add(uid)
            self._workers.after(0, lambda: self._work(uid, self._state.timings.first_retry))

    def force(self, pod: Json, grace: int) -> None:
        self._workers.after(0, lambda: self._call(pod, grace))

    def _work(self, uid: str, delay: float) -> None:
        state, pod = self._state, self._state.pods.objects.get(uid)
        # Up to 1.14, a pod that is in the queue is evicted whatever annotation it gains.
        held = pod is not None and state.version > (1, 14) and state.is_protected(pod)
        if pod is None or not pods.is_active(pod) or (not held and self._call(pod) in (200, 404, 409)):
            self._queued.discard(uid)
        else:
            longer = min(2 * delay, state.timings.longest_retry)
            self._workers.after(max(delay, self._retries.reserve()), lambda: self._work(uid, longer))

    def _call(self, pod: Json, grace: int | None = None) -> int:
        time.sleep(self._calls.reserve())
        name, path = pod["metadata"]["name"], pod_path(pod)
        options = {"preconditions": {"uid": pod["metadata"]["uid"]}}
        at, status = time.time(), 200
        try:
            if grace is None:
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "deleteOptions": options}
                self._api.create(f"{path}/eviction", eviction | {"metadata": {"name": name}})
            else:
                self._api.delete(path, options | {"gracePeriodSeconds": grace})
        except ClusterError as error:
            status = error.status
        self.attempts.append(Attempt(at, name_of(pod), status, grace is not None))
        return status
