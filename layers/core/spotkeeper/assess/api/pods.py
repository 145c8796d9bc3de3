"""Listing the pods, with what an assessment reads of them beyond what a drain does."""

from dataclasses import dataclass, field

from spotkeeper.assess.api.lists import Lists
from spotkeeper.drain.api.cache import CORE
from spotkeeper.drain.policy.outlook import SLOW_START_SECONDS
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.model.objects import moment
from spotkeeper.kube.model.pods import Pod
from spotkeeper.values import Json

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


@dataclass
class ListedPods:
    """`Snapshot` describes these fields."""

    pods: list[Pod] = field(default_factory=list)
    restarted: set[str] = field(default_factory=set)
    running_since: dict[str, float] = field(default_factory=dict)
    with_devices: set[str] = field(default_factory=set)
    last_tries: set[str] = field(default_factory=set)

    def parse(self, raw: Json) -> Pod:
        pod, containers = Pod.parse(raw), raw.get("status", {}).get("containerStatuses", ())
        if is_restarted := any(each.get("restartCount") for each in containers):
            self.restarted.add(pod.uid)
        if is_restarted or (start := pod.start_seconds) is None or start > SLOW_START_SECONDS:
            starts = (each.get("state", {}).get("running", {}).get("startedAt") for each in containers)
            if since := max(filter(None, map(moment, starts)), default=None):
                self.running_since[pod.uid] = since
        if raw["spec"].get("resourceClaims"):
            self.with_devices.add(pod.uid)
        return pod


def read(lists: Lists) -> ListedPods:
    listing = ListedPods()
    found = lists.by_namespace(CORE, "pods", listing.parse, fieldSelector=UNFINISHED)
    if lists.confined.get("pods") == frozenset():
        raise SpotkeeperError(
            "you may not list pods, so there is nothing to assess: ask for the rights in "
            "examples/assess/rbac.yaml, or name a namespace that you may read with --namespace"
        )
    listing.pods = [pod for pods in found.values() for pod in pods]
    if any(pod.owner and pod.owner.kind == "Job" for pod in listing.pods):
        jobs = lists.by_namespace("/apis/batch/v1", "jobs", _on_last_try)
        listing.last_tries = {uid for own in jobs.values() for uid in own if uid}
    return listing


def _on_last_try(job: Json) -> str | None:
    """The Job's UID, if the eviction of one pod would fail it. The first rule that matches decides."""
    spec = job["spec"]
    actions = (
        rule["action"]
        for rule in spec.get("podFailurePolicy", {}).get("rules", ())
        for each in rule.get("onPodConditions") or ()
        if (each["type"], each["status"]) == ("DisruptionTarget", "True")
    )
    if (action := next(actions, "Count")) == "Count":
        failed = job.get("status", {}).get("failed", 0)
        fails = failed >= spec["backoffLimit"] or spec.get("backoffLimitPerIndex") == 0
    else:
        fails = action != "Ignore"
    return job["metadata"]["uid"] if fails else None
