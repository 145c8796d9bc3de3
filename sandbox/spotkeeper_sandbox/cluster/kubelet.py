"""Plays the kubelet of every Node: bound pods turn Ready, and deleted ones go, each after its time.

A Node is alive while its Ready condition is True. On any other, nothing starts and nothing stops.
"""

import itertools
import math
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from ipaddress import IPv4Address

from spotkeeper.kube.client import Api, ClusterError, Patch
from spotkeeper.values import Json
from spotkeeper_sandbox.cluster import statuses, volumes
from spotkeeper_sandbox.cluster.mirror import Listener, Mirror
from spotkeeper_sandbox.cluster.objects import START_SECONDS, STOP_SECONDS, is_ready
from spotkeeper_sandbox.waiting import Timers

NOT_READY_TAINT = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}
DEFAULT_ROOM = {"cpu": "4", "memory": "16Gi", "pods": "110"}
LEAST_SECONDS = 2  # from SIGTERM to SIGKILL, however short the grace or long the preStop hook
SIGKILL_EXIT_CODE, SIGTERM_EXIT_CODE = 137, 143
_SLEEP = re.compile(r"(?:\S*sh -c )?(?:\S*/)?sleep (\d+)")


@dataclass(frozen=True)
class Shutdown:
    """How a running pod stops, in seconds from its deletion."""

    signalled: float
    ended: float
    killed: bool  # its grace ran out before it had exited

    @classmethod
    def of(cls, pause: float, stop: float, grace: float) -> "Shutdown":
        """`pause` is its preStop sleep, and `stop` the time that it needs after SIGTERM."""
        signalled = min(pause, grace)
        limit = max(grace, signalled + LEAST_SECONDS)
        return cls(signalled, min(signalled + stop, limit), killed=signalled + stop > limit)


@dataclass
class _Life:
    """What the kubelet remembers of a pod. Times are `time.monotonic`'s."""

    address: str
    began: float
    deleted: float = math.inf
    shutdown: Shutdown | None = None
    due: float | None = None  # of its next step


class Kubelet:
    def __init__(
        self, api: Api, mirror: Callable[[str, Listener], Mirror], start: float, stop: float
    ) -> None:
        self.start_seconds = start
        self.stop_seconds = stop
        self._api = api
        self._timers = Timers(workers=32)  # it stands for many kubelets, which do not queue behind each other
        self._node_timers = Timers(workers=8)  # and a new node does not wait for other nodes' pods
        self._alive: set[str] = set()
        self._lives: dict[str, _Life] = {}  # by UID
        self._volumes_lock = threading.Lock()
        self._addresses = itertools.count(int(IPv4Address("100.64.0.1")))
        self._pods = mirror("/api/v1/pods", self._pod_changed)
        self._nodes = mirror("/api/v1/nodes", self._node_changed)
        self._nodes.start()
        self._pods.start()

    def close(self) -> None:
        self._pods.close()
        self._nodes.close()
        self._timers.close()
        self._node_timers.close()

    def had_exited(self, pod: Json, ago: float) -> bool:
        """A process exits in its own time, however long the report of that has to queue."""
        life = self._lives.get(pod["metadata"]["uid"])
        return bool(life and life.shutdown and life.deleted + life.shutdown.ended <= time.monotonic() - ago)

    def _node_changed(self, before: Json | None, node: Json | None) -> None:
        name = (node or before or {})["metadata"]["name"]
        if not (node and is_ready(node)):
            self._alive.discard(name)
        elif name not in self._alive:
            self._alive.add(name)
            for pod in list(self._pods.objects.values()):
                if pod["spec"].get("nodeName") == name:
                    self._plan(pod)
        if node:
            self._node_timers.after(0, partial(self._tend, node["metadata"]["uid"]))

    def _tend(self, uid: str) -> None:
        """Bring up a Node made by hand, and keep the taint that the node controller would."""
        if not (node := self._nodes.objects.get(uid)):
            return
        path = f"/api/v1/nodes/{node['metadata']['name']}"
        unchanged = {"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}}
        status, taints = node["status"], node["spec"].get("taints", [])
        others = [taint for taint in taints if taint["key"] != NOT_READY_TAINT["key"]]
        try:
            if not any(each["type"] == "Ready" for each in status.get("conditions", [])):
                room = DEFAULT_ROOM | status.get("allocatable", {})
                up = {"capacity": room, "allocatable": room, "conditions": [node_condition("True")]}
                self._api.patch(f"{path}/status", unchanged | {"status": up}, Patch.STRATEGIC)
            elif is_ready(node) != (others == taints):
                wanted = others if is_ready(node) else [*others, NOT_READY_TAINT]
                self._api.patch(path, unchanged | {"spec": {"taints": wanted}})
        except ClusterError:
            self._node_timers.after(0.2, partial(self._tend, uid))

    def _pod_changed(self, before: Json | None, pod: Json | None) -> None:
        if pod:
            self._plan(pod)
        elif before:
            self._lives.pop(before["metadata"]["uid"], None)
        if volumes.node_of(before) != volumes.node_of(pod):
            self._timers.after(
                0, partial(self._report_volumes, volumes.node_of(before) or volumes.node_of(pod))
            )

    def _plan(self, pod: Json) -> None:
        uid, now = pod["metadata"]["uid"], time.monotonic()
        if pod["spec"].get("nodeName") not in self._alive:
            return
        if statuses.gates_have_moved(pod):
            self._timers.after(0, partial(self._follow_gates, uid))
        if uid not in self._lives:
            self._lives[uid] = _Life(str(IPv4Address(next(self._addresses))), now)
        life, start = self._lives[uid], _seconds(pod, START_SECONDS, self.start_seconds)
        if "deletionTimestamp" in pod["metadata"]:
            # A kubelet that is stopping a pod goes on with the first grace, though a later one is shorter.
            life.shutdown = life.shutdown or self._shutdown(pod)
            life.deleted = min(life.deleted, now)
            due = life.deleted + life.shutdown.ended
        elif pod["status"]["phase"] == "Pending" and start < math.inf:
            due = life.began
        elif statuses.is_starting(pod):
            due = life.began + start
        else:
            return
        if life.due != due:
            life.due = due
            self._timers.at(due, partial(self._act, uid, due))

    def _follow_gates(self, uid: str) -> None:
        pod = self._pods.objects.get(uid)
        if not (pod and statuses.gates_have_moved(pod)):
            return
        unchanged = {"resourceVersion": pod["metadata"]["resourceVersion"]}
        body = {"metadata": unchanged, "status": {"conditions": [statuses.readiness(pod)]}}
        try:
            self._api.patch(f"{pod_path(pod)}/status", body, Patch.STRATEGIC)
        except ClusterError:
            self._timers.after(0.2, partial(self._follow_gates, uid))

    def _shutdown(self, pod: Json) -> Shutdown:
        if pod["status"]["phase"] != "Running":
            return Shutdown(0, 0, killed=False)
        stop = _seconds(pod, STOP_SECONDS, self.stop_seconds)
        return Shutdown.of(_pause(pod), stop, pod["metadata"]["deletionGracePeriodSeconds"])

    def _act(self, uid: str, due: float) -> None:
        pod, life = self._pods.objects.get(uid), self._lives.get(uid)
        if not (pod and life and life.due == due):
            return
        if pod["spec"]["nodeName"] not in self._alive:
            life.due = None
            return
        try:
            if life.shutdown:
                self._stop(pod, life.shutdown)
            elif pod["status"]["phase"] == "Pending" or statuses.is_starting(pod):
                self._start(pod, life)
        except ClusterError:
            self._timers.after(0.2, partial(self._act, uid, due))

    def _start(self, pod: Json, life: _Life) -> None:
        """Its containers run at once, and are ready after the pod's time."""
        age = time.monotonic() - life.began
        pending, began = pod["status"]["phase"] == "Pending", statuses.timestamp(ago=age)
        ready = not pending or age >= _seconds(pod, START_SECONDS, self.start_seconds)
        _report(self._api, pod, statuses.running(pod, life.address, began, ready))

    def _stop(self, pod: Json, shutdown: Shutdown) -> None:
        phase = pod["status"]["phase"]
        if phase == "Running":
            # A Job's pod has not done its work, and would pass for complete with a code of 0.
            cut_short = pod["spec"]["restartPolicy"] != "Always"
            code = SIGKILL_EXIT_CODE if shutdown.killed else SIGTERM_EXIT_CODE if cut_short else 0
            _report(self._api, pod, statuses.ended(pod, code))
        elif phase == "Pending" and pod["metadata"].get("finalizers"):
            # A Job holds its pod by a finalizer until the pod has a final phase.
            mark_unready(self._api, pod, phase="Failed")
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        self._api.delete(pod_path(pod), options)

    def _report_volumes(self, node: str) -> None:
        if node not in self._alive:
            return
        try:
            with self._volumes_lock:
                pods = [pod for pod in list(self._pods.objects.values()) if volumes.node_of(pod) == node]
                names = sorted({name for pod in pods for name in volumes.attachable(self._api, pod)})
                self._api.patch(f"/api/v1/nodes/{node}/status", {"status": {"volumesInUse": names or None}})
        except ClusterError:
            self._timers.after(0.2, partial(self._report_volumes, node))


def node_condition(status: str) -> Json:
    reason = {"True": "KubeletReady", "False": "KubeletNotReady", "Unknown": "NodeStatusUnknown"}[status]
    times = dict.fromkeys(["lastHeartbeatTime", "lastTransitionTime"], statuses.timestamp())
    return {"type": "Ready", "status": status, "reason": reason, **times}


def mark_unready(api: Api, pod: Json, **status: object) -> None:
    _report(api, pod, {"conditions": [statuses.condition("Ready", "False")], **status})


def pod_path(pod: Json) -> str:
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])


def _report(api: Api, pod: Json, status: Json) -> None:
    # The UID keeps a late report off a StatefulSet's next pod of the same name.
    body = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
    try:
        api.patch(f"{pod_path(pod)}/status", body, Patch.STRATEGIC)
    except ClusterError as error:
        if not (error.status == 422 and "metadata.uid" in str(error)):
            raise


def _seconds(pod: Json, annotation: str, default: float) -> float:
    try:
        return max(0.0, float(pod["metadata"]["annotations"][annotation]))
    except (KeyError, ValueError):
        return default


def _pause(pod: Json) -> int:
    """The longest preStop sleep. Any other hook is taken to return at once."""
    pauses = [0]
    for container in pod["spec"]["containers"]:
        hook = container.get("lifecycle", {}).get("preStop", {})
        command = _SLEEP.fullmatch(" ".join(hook.get("exec", {}).get("command", [])))
        pauses.append(int(command[1]) if command else hook.get("sleep", {}).get("seconds", 0))
    return max(pauses)
