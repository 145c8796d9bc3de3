"""A model of the controllers, the scheduler and the kubelets, for the pods of one case.

Times are the snapshot's, and the notice comes at its `now`.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from math import inf

from spotkeeper.assess.policy.cache import CaseCache
from spotkeeper.assess.policy.cases import Case, Victim
from spotkeeper.assess.policy.changes import Change, changed
from spotkeeper.assess.policy.profiles import Profile
from spotkeeper.drain.policy import parting
from spotkeeper.drain.policy.room import Room
from spotkeeper.kube.model.pods import RELEASED, RELEASED_VALUE, Pod, Release, ordinal_of
from spotkeeper.kube.model.scheduling import Node
from spotkeeper.kube.model.selectors import Labels

LAG_SECONDS = 1  # for the controllers and the scheduler, and since a start is known only to the second
JOB_BACKOFF_SECONDS = 10  # doubled for each further pod that has failed


@dataclass(slots=True)
class PodTimeline:
    """What became of one pod that served."""

    pod: Pod  # as it was at the notice
    profile: Profile
    successor: str | None = None  # its UID
    stopped_at: float | None = None
    bound_at: float | None = None
    on_new_node: bool = False  # its successor had to wait for a replacement node
    ready_at: float | None = None


class SimulatedCluster(CaseCache):
    def __init__(self, case: Case, changes: Collection[Change], notice: float, forget: float) -> None:
        super().__init__(case, {each: changed(each, changes) for each in case.group.profiles}, changes)
        self.began = self.now = case.snapshot.now
        self.deadline, self._forget = self.began + notice, forget
        self.timelines: dict[str, PodTimeline] = {}  # by the UID of the pod that is succeeded
        self.counts = {each: [(self.now, each.serving)] for each in case.group.profiles}
        self.preempted_at: list[float] = []
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._numbers = count()
        self._pending: dict[str, PodTimeline] = {}  # by the successor's UID
        self._victims = list(case.victims)
        for pod in case.leaving:
            self.timelines[pod.uid] = PodTimeline(self.pods[pod.uid], self.profile_of[pod.uid])
        self.boots_at = self.began + (0 if Change.HEADROOM in changes else case.scenario.boot.seconds)
        if self.boots_at > self.began:
            self.at(self.boots_at, self._boot)
        else:
            self.add_replacements(created=0)
        self._preemptions = len(case.preempted)  # that are to come
        for victim, after in case.preempted:
            self.at(self.began + after, partial(self._preempt, victim))
        self.at(self.deadline, self._die)

    @property
    def next_at(self) -> float:
        return self._agenda[0][0] if self._agenda else inf

    @property
    def is_whole(self) -> bool:
        """Whether every pod that is to go has a successor that serves."""
        served = (each for each in self.timelines.values() if each.pod.serving)
        return not self._preemptions and all(each.ready_at is not None for each in served)

    def at(self, moment: float, event: Callable[[], None] = lambda: None) -> None:
        heapq.heappush(self._agenda, (moment, next(self._numbers), event))

    def advance(self) -> None:
        self.now = max(self.now, self.next_at)
        while self.next_at <= self.now:
            heapq.heappop(self._agenda)[2]()
        self.settle()

    def settle(self) -> None:
        """Let the controllers and the scheduler catch up."""
        for timeline in self.timelines.values():
            if not timeline.successor and self._may_create(timeline):
                self._create(timeline)
        refused = []
        for uid in sorted(self._pending, key=lambda uid: -self.pods[uid].priority):
            if (wanted := self.constraints(self.pods[uid])) in refused or not self._schedule(uid):
                refused.append(wanted)
                if not self.pods[uid].unschedulable:
                    self.put(replace(self.pods[uid], unschedulable=True))
        serving = Counter(self.profile_of[uid] for uid, pod in self.pods.items() if pod.serving)
        for profile, counts in self.counts.items():
            if (now := min(serving[profile], profile.serving)) != counts[-1][1]:
                counts.append((self.now, now))

    def release(self, uid: str, available: int | None) -> None:
        pod = self.pods[uid]
        workload = self.workload(pod)
        way, owner = parting.choose(pod, workload, self.namespace(pod.namespace)), workload.replica_set
        assert owner and workload.deployment and not isinstance(way, str)
        kind, was = pod.deployment_kind, {way.label: pod.labels[way.label]} if way.label else {}
        record = Release(
            owner.name, owner.uid, workload.deployment.uid, owner.replicas, 0, available, kind.name, was
        )
        labels = {**pod.labels, RELEASED: pod.template_hash or ""}
        if way.label:
            labels[way.label] = RELEASED_VALUE
        else:
            del labels[kind.hash_label]
        self.put(replace(pod, labels=labels, release=record))

    def withdraw(self, uid: str, withdrawn: Labels) -> None:
        if release := self.pods[uid].release:
            self.put(
                replace(self.pods[uid], release=replace(release, withdrawn=withdrawn, withdrawn_at=self.now))
            )
            self._note_stop(uid)

    def stop(self, uid: str, grace: float) -> None:
        pod = self.pods[uid]
        self.put(replace(pod, deleted_by=self.now + grace, stopped_at=self.now))
        self._note_stop(uid)
        ends_at = self.now + min(grace, pod.pre_stop + self.profile_of[uid].stop.seconds)
        if ends_at < self.deadline or pod.node not in self.doomed:
            self.at(ends_at, partial(self.remove, uid))

    def _note_stop(self, uid: str) -> None:
        if self.timelines[uid].stopped_at is None:
            self.timelines[uid].stopped_at = self.now

    def _preempt(self, victim: Victim) -> None:
        self._preemptions -= 1
        old = self.timelines[victim.pod.uid]
        if victim.node == victim.pod.node:
            self.stop(victim.pod.uid, victim.pod.grace)
        elif old.successor and self.pods[old.successor].node == victim.node:
            self.remove(old.successor)
            stopped_at = old.stopped_at and (self.now if old.ready_at else old.stopped_at)
            self.timelines[victim.pod.uid] = PodTimeline(old.pod, old.profile, stopped_at=stopped_at)
        self.shrink(victim.node, victim.pod)

    def _boot(self) -> None:
        self.add_replacements(created=self.now)

    def _die(self) -> None:
        for pod in self.on_doomed_nodes():
            self.put(replace(pod, ready_since=None))
            self._note_stop(pod.uid)
        self.at(self.now + self._forget, self.remove_doomed_nodes)

    def _may_create(self, timeline: PodTimeline) -> bool:
        profile, old = timeline.profile, self.pods.get(timeline.pod.uid)
        if profile.irreplaceable or (old and old.live and not old.release):
            return False
        if profile.kind == "Job":
            failed = sum(each.stopped_at is not None for each in self.timelines.values())
            due = (timeline.stopped_at or self.now) + (JOB_BACKOFF_SECONDS << min(failed - 1, 5))
            if self.now < due:
                self.at(due)
            return self.now >= due
        if timeline.pod.owner and timeline.pod.owner.kind == "ReplicaSet":
            return self.has_quota_for(timeline.pod)
        # Any other controller is taken to do as a StatefulSet does.
        owner = self.workload(timeline.pod).replica_set
        return old is None and not (owner and owner.ordered and self._waits_for_earlier(timeline))

    def _waits_for_earlier(self, timeline: PodTimeline) -> bool:
        def ordinal(pod: Pod) -> int:
            return ordinal_of(pod.name) or 0

        return any(
            each.stopped_at is not None and each.ready_at is None and each.pod.serving
            for each in self.timelines.values()
            if each.profile is timeline.profile and ordinal(each.pod) < ordinal(timeline.pod)
        )

    def _create(self, timeline: PodTimeline) -> None:
        uid = timeline.successor = f"successor-{next(self._numbers)}"
        self.profile_of[uid], self._pending[uid] = timeline.profile, timeline
        self.put(replace(timeline.pod, uid=uid, node="", scheduled_at=None, ready_since=None, started=False))

    def _schedule(self, uid: str) -> bool:
        pod = self.pods[uid]
        if node := next(self._nodes_for(pod), None):
            self._bind(self._pending.pop(uid), uid, node.name)
        elif (
            self._victims
            and self.now < self.boots_at
            and (pod.constraints.preempts_below or 0) > self._victims[0].pod.priority
        ):
            victim = self._victims.pop(0)
            self.preempted_at.append(self.now - self.began)
            gone_at = min(self.now + victim.seconds_to_stop, self.boots_at)
            self.at(gone_at, partial(self._bind, self._pending.pop(uid), uid, victim.node))
        return uid not in self._pending

    def _nodes_for(self, pod: Pod) -> Iterator[Node]:
        if not any(node.open for node in self.nodes().values()):
            return iter(())
        return Room(self, self.doomed, steered=True).nodes_for(pod, self.constraints(pod))

    def _bind(self, timeline: PodTimeline, uid: str, node: str) -> None:
        timeline.bound_at = self.now
        timeline.on_new_node = self.boots_at > self.began and node not in self._snapshot.nodes
        self.put(replace(self.pods[uid], node=node, scheduled_at=self.now, unschedulable=False, started=True))
        # What keeps a pod from being Ready now is taken to keep its successor too.
        if timeline.pod.serving:
            ready_at = self.now + timeline.profile.start.seconds + LAG_SECONDS
            self.at(ready_at, partial(self._turn_ready, timeline, uid))

    def _turn_ready(self, timeline: PodTimeline, uid: str) -> None:
        if uid in self.pods:
            timeline.ready_at = self.now
            self.put(replace(self.pods[uid], ready_since=self.now))
