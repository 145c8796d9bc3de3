"""A Deployment on the pool's nodes, and whose doing it is when it loses a replica."""

import time
from contextlib import suppress

from spotkeeper_sandbox.cluster.objects import deployment, is_serving, template
from spotkeeper_sandbox.waiting import WaitError, until

LABELS = {"app": "web"}
PATIENCE_SECONDS = 20  # of real time, for a control plane on a busy machine


class Workload:
    """Follows each change of a pod in the API server's own order, so no gap is too short to be seen."""

    def __init__(self, cluster, replicas, wrongs):
        self.replicas = replicas
        self.doomed = set()  # nodes whose end was not our choice
        self._cluster, self._wrongs = cluster, wrongs
        self._serving = {}  # whether a ReplicaSet owns it, by UID
        self._floor = 0  # the replicas that the doomed nodes have left us
        self._pods = cluster.mirror("/api/v1/namespaces/default/pods", self._changed)

    def __enter__(self):
        spread = {
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": LABELS},
        }
        pods = template("web", cpu="1", spec={"topologySpreadConstraints": [spread]})
        self._cluster.apply(deployment("web", self.replicas, pods))
        self._cluster.settle("default")
        self._pods.start()
        return self

    def __exit__(self, *_):
        self._pods.close()

    def _changed(self, before, pod):
        known = pod or before
        uid, node = known["metadata"]["uid"], known["spec"].get("nodeName")
        if pod and is_serving(pod):
            self._serving[uid] = _is_owned(pod)
            self._floor = max(self._floor, min(self.replicas, sum(self._serving.values())))
        elif self._serving.pop(uid, None) is not None:
            if node in self.doomed:
                self._floor = min(self._floor, sum(self._serving.values()))
            elif len(self._serving) < self._floor:
                self._wrongs.append(
                    f"{known['metadata']['name']} was stopped on {node}, which nothing threatened, "
                    f"and left {len(self._serving)} of {self.replicas} replicas"
                )

    def catch_up(self, dead):
        """Wait for the controllers, the scheduler and the kubelets, which work in real time."""

        def is_still():
            pods = list(self._pods.objects.values())
            awaited = [pod for pod in pods if pod["spec"].get("nodeName") not in dead]
            counted = [pod for pod in pods if _is_owned(pod) and "deletionTimestamp" not in pod["metadata"]]
            return len(counted) == self.replicas and all(is_serving(p) or _has_no_room(p) for p in awaited)

        started = time.monotonic()
        while not is_still() and time.monotonic() < started + PATIENCE_SECONDS / 4:
            time.sleep(0.01)

    def unrest(self):
        def counts():
            pods = self._cluster.pods("app=web")
            return sum(map(is_serving, pods)), len(pods)

        with suppress(WaitError):
            until(lambda: counts() == (self.replicas, self.replicas), timeout=PATIENCE_SECONDS)
            return []
        return ["{} of {} pods serve, for {} replicas".format(*counts(), self.replicas)]


def _is_owned(pod):
    return any(owner["kind"] == "ReplicaSet" for owner in pod["metadata"].get("ownerReferences", []))


def _has_no_room(pod):
    conditions = pod["status"].get("conditions", [])
    return not pod["spec"].get("nodeName") and any(
        each.get("reason") == "Unschedulable" for each in conditions
    )
