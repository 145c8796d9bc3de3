"""How long a node takes to boot, and a pod to start and to stop."""

from collections.abc import Iterable, Sequence
from statistics import median_low

from spotkeeper.assess.model.report import Timing, TimingSource
from spotkeeper.assess.model.snapshot import Snapshot
from spotkeeper.drain.policy.outlook import patience_for
from spotkeeper.kube.model.pods import LONGEST_START, Pod
from spotkeeper.kube.model.scheduling import Node

USUAL_BOOT = 70
REGISTER_SECONDS = 55  # of those, before the machine has a Node
LONGEST_BOOT = 900  # a node that turned Ready later than this did so for a second time
USUAL_START = 30
USUAL_STOP = 2  # from SIGTERM to its exit, which no running pod shows


def boot_of(nodes: Iterable[Node], snapshot: Snapshot, given: float | None) -> Timing:
    """From the notice until a node like these is Ready."""
    if given is not None:
        return Timing(seconds=given, source=TimingSource.GIVEN)
    boots, joins = [], []
    for node in nodes:
        if (ready_at := snapshot.ready_at.get(node.name)) is not None:
            joins.append(ready_at - node.created)
            if (machine := snapshot.machines.get(node.name)) and machine.launched_at is not None:
                boots.append(ready_at - machine.launched_at)
    if plausible := [each for each in boots if 0 <= each <= LONGEST_BOOT]:
        return Timing(seconds=round(_slowest(plausible)), source=TimingSource.MEASURED)
    joining = _slowest([each for each in joins if each <= LONGEST_BOOT] or [0])
    return Timing(seconds=round(max(USUAL_BOOT, REGISTER_SECONDS + joining)), source=TimingSource.GUESSED)


def start_of(pods: Sequence[Pod], snapshot: Snapshot, given: float | None) -> tuple[Timing, float]:
    """From scheduled to Ready: what a successor takes, and the least that the drain will expect of it."""
    if given is not None:
        return Timing(seconds=given, source=TimingSource.GIVEN), given
    seen = [(each, pod) for pod in pods if (each := pod.start_seconds) is not None]
    fastest = min((seconds for seconds, _ in seen), default=0)
    # A pod whose container has restarted turned Ready again since.
    if first := [(seconds, pod) for seconds, pod in seen if pod.uid not in snapshot.restarted]:
        patience = patience_for(median_low(seconds for seconds, _ in first))
        slowest = max(
            seconds for seconds, pod in first if seconds - _before_running(pod, snapshot) <= patience
        )
        return Timing(seconds=slowest, source=TimingSource.MEASURED), fastest
    guess = max(USUAL_START, *(_part_of_start(pod, snapshot) for pod in pods))
    return Timing(seconds=guess, source=TimingSource.GUESSED), min(fastest, USUAL_START)


def _before_running(pod: Pod, snapshot: Snapshot) -> float:
    """Its pulls and init containers, which no later loss of readiness lengthens."""
    since = snapshot.running_since.get(pod.uid)
    return max(0, since - pod.scheduled_at) if since and pod.scheduled_at else 0


def _part_of_start(pod: Pod, snapshot: Snapshot) -> float:
    """What a pod still shows of its start, once its conditions do not."""
    if pod.uid not in snapshot.restarted:
        return min(_before_running(pod, snapshot), LONGEST_START)
    since = snapshot.running_since.get(pod.uid)
    again = pod.ready_since - since if since and pod.ready_since else 0
    return again if again <= LONGEST_START else 0


def stop_of(given: float | None) -> Timing:
    if given is None:
        return Timing(seconds=USUAL_STOP, source=TimingSource.GUESSED)
    return Timing(seconds=given, source=TimingSource.GIVEN)


def _slowest(samples: Sequence[float]) -> float:
    """A new node has no image yet, so the slowest counts. One that is far out had lost its readiness once."""
    return max(each for each in samples if each <= patience_for(median_low(samples)))
