"""Whether one eviction is put off. Whether its pod can go, and when, the drain decides."""

from dataclasses import replace

from spotkeeper.drain.model.deferrals import Deferral, Drainer, Note
from spotkeeper.drain.model.requests import DrainRequest, Phase, Progress
from spotkeeper.drain.policy import deferrals, grace, verdicts
from spotkeeper.guard.model import Eviction
from spotkeeper.kube.model.objects import moment
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.scheduling import Node
from spotkeeper.values import NOTICE_SECONDS, Json, Market

HEARING_SECONDS = 10  # from a notice until its drainer closes the node
RETRIED_SECONDS = 3  # an eviction that comes later than the first ones shows a drainer that persists
FIRST_EVICTIONS_SECONDS = 10  # from the time in cluster-autoscaler's taint
SILENT_SECONDS = 15  # with no drain at work, after which evictions pass


def standing(known: Deferral | None, node: Json, marked: bool, now: float) -> Deferral | None:
    """The deferral that an eviction now belongs to. A drainer that has gone silent gets one fresh start."""
    if known is None or (not marked and deferrals.is_forgotten(known, node, now)):
        return None
    return None if deferrals.has_lapsed(known, now) and not known.renewed else known


def deferral_after(
    known: Deferral | None, node: Json, marked: bool, eviction: Eviction, now: float
) -> Deferral:
    """`marked`: the node has a request, the guard's or another."""
    drainer = deferrals.drainer_of(node, eviction.user)
    if (going := standing(known, node, marked, now)) is None:
        renewed = known is not None and not deferrals.is_forgotten(known, node, now)
        presumed = _presumed_deadline(node, now)
        return Deferral(
            drainer=drainer,
            since=now,
            asked_at=now,
            presumed_deadline=presumed,
            upgrade=deferrals.UPGRADE_TAINT in deferrals.closing_taints(node),
            renewed=renewed,
        )
    if going.drainer is Drainer.UNKNOWN and drainer is not Drainer.UNKNOWN:
        return replace(going, drainer=drainer, asked_at=now)
    pause = deferrals.HEARTBEAT_SECONDS if going.asked_at > going.since else RETRIED_SECONDS
    return replace(going, asked_at=now) if now > going.asked_at + pause else going


def reason_to_pass(pod: Pod, node: Json, request: DrainRequest | None, now: float) -> str | None:
    """`request` is of a drain of ours. One with a deadline moves every pod, each when that costs least."""
    if request and request.forced and not request.lapsed(now) and pod.ready and pod.owner:
        late = now >= grace.stop_by(request, grace.least_reserve(pod, request))
        return "it is at its last call" if late else verdicts.reason_to_leave(pod)
    return deferrals.reason_to_pass(pod, deferrals.closing_taints(node), now)


def reason_to_let_go(
    pod: Pod, node: Json, request: DrainRequest | None, deferral: Deferral, eviction: Eviction, now: float
) -> str | None:
    asker = replace(deferral, drainer=deferrals.drainer_of(node, eviction.user))
    ends = min(deferrals.ends_at(asker), deferrals.ends_at(deferral))
    if now >= (ends if request and request.forced else min(ends, deferrals.ends_for(deferral, pod))):
        return "its drainer cannot wait"
    note = None if request else deferrals.note_on(pod, deferral)
    return (note and note.let_go) or None


def keeps_daemon(pod: Pod, node: Json, request: DrainRequest | None, progress: Progress, now: float) -> bool:
    """cluster-autoscaler evicts DaemonSets' pods with the rest, and those that are put off still need them.

    It does not mind their refusal. Its taint holds its time: just after that, a drain may be yet to begin.
    """
    taint = next((t for t in deferrals.closing_taints(node) if t.key == deferrals.AUTOSCALER_TAINT), None)
    if not (taint and taint.value.isdecimal() and pod.ready and pod.owner and pod.owner.kind == "DaemonSet"):
        return False
    if request is None:
        return now < int(taint.value) + FIRST_EVICTIONS_SECONDS
    longest = int(taint.value) + FIRST_EVICTIONS_SECONDS + deferrals.PATIENCE[Drainer.AUTOSCALER]
    last_call = grace.stop_by(request, grace.least_reserve(pod, request))
    return progress.phase is Phase.DRAINING and now < min(longest, last_call)


def note_after(pod: Pod, deferral: Deferral, eviction: Eviction) -> Note | None:
    """None where the pod says all that the drain needs."""
    hurried = eviction.grace is not None and eviction.grace < pod.grace
    note = deferrals.note_on(pod, deferral)
    if (note or pod.release) and (not hurried or (note and note.hurried)):
        return None
    return Note(since=deferral.since, hurried=hurried)


def _presumed_deadline(node: Json, now: float) -> float | None:
    """A node that may be spot may have been closed for a notice that has not reached us."""
    meta, machine = node["metadata"], Node.parse(node)
    if machine.market is Market.ON_DEMAND or not machine.instance_id:
        return None
    closings = [*deferrals.changed_at(node, "unschedulable"), *deferrals.changed_at(node, "taints")]
    # Karpenter deletes the Node at a notice. Its taint may be minutes older, from a consolidation.
    deleted_at = moment(meta.get("deletionTimestamp"))
    # A machine that has outlived two minutes of being closed had no notice then.
    recent = [at for at in ([deleted_at] if deleted_at else closings) if at > now - NOTICE_SECONDS]
    return min([now, *recent]) - HEARING_SECONDS + NOTICE_SECONDS
