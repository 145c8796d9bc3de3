"""An autoscaler buys room for the pods on a node that it removes. A released pod's successor has that room.

So a released pod is marked as one that they buy nothing for. For cluster-autoscaler that is a DaemonSet's.
For Karpenter it is one with `do-not-disrupt`, which it does not evict either: ours is brief, and renewed.
"""

from math import inf

from spotkeeper.drain.model.decisions import Act, Decision, Pause, Verdict
from spotkeeper.drain.model.deferrals import Drainer
from spotkeeper.drain.policy import annotations, deferrals, last_calls, queues
from spotkeeper.kube.model.pods import DAEMON_ANNOTATION
from spotkeeper.values import NOTICE_SECONDS

PROTECTED_SECONDS = 40
RENEW_SECONDS = 20
HEARING_SECONDS = 4  # with no taint by then, Karpenter has no interruption queue
PURCHASE_SECONDS = 12  # for Karpenter to hear of a wave, and to close a batch of 10 s at most


def keep_from_buying_twice(decision: Decision, now: float) -> None:
    draining = decision.draining
    if draining.by_karpenter and decision.verdict is Verdict.HAND_OVER:
        _protect(decision, now)
    if draining.deferral and draining.deferral.drainer is Drainer.AUTOSCALER:
        decision.as_daemon = DAEMON_ANNOTATION not in decision.pod.annotations


def awaits_purchase(decision: Decision, backlog: int, now: float) -> bool:
    """Karpenter buys at once for the pods on the nodes that have a notice, unless they are released.

    For their successors it would buy only as fast as those are created and found unschedulable.
    """
    draining = decision.draining
    storm = decision.request.forced and queues.seconds_to_create(backlog) > PURCHASE_SECONDS
    patience = PURCHASE_SECONDS if draining.karpenter_buys else HEARING_SECONDS
    return storm and draining.by_karpenter and now < decision.since + patience


def _protect(decision: Decision, now: float) -> None:
    deferral, pod = decision.draining.deferral, decision.pod
    latest = deferrals.ends_for(deferral, pod) if deferral else last_calls.latest_stop(decision)
    # Should we die, a hold on a machine with a notice keeps nobody waiting. Renewals would be a storm's own.
    dying = (decision.request.deadline or inf) <= now + NOTICE_SECONDS
    until = latest if dying else min(now + PROTECTED_SECONDS, latest)
    held = pod.release.protected_until if pod.release else 0
    if decision.act is Act.RELEASE and now < until and not annotations.karpenter_protection(pod, now):
        decision.protected_until = until
    elif decision.act is None and 0 < held < min(now + RENEW_SECONDS, until - 1):
        decision.protected_until = until
        decision.choose(Act.PROTECT, Pause.QUEUED)
