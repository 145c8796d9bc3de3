"""Why a workload fares as it does, and the cheapest change that a simulation shows to help."""

from collections.abc import Callable, Sequence
from itertools import combinations

from spotkeeper.assess.model.report import Effect, Verdict
from spotkeeper.assess.model.terms import Scope
from spotkeeper.assess.policy.cases import Case
from spotkeeper.assess.policy.changes import SHORT_GRACE, Change, open_to
from spotkeeper.assess.policy.profiles import Profile
from spotkeeper.assess.policy.simulation import Gap
from spotkeeper.drain.policy.grace import LEAST_GRACE, MARGIN_SECONDS, grace_of
from spotkeeper.drain.policy.hand_over import EXCLUSIVE, HAND_OVER_ANNOTATION, SAME_NODE
from spotkeeper.kube.model.pods import GRACE_ANNOTATION
from spotkeeper.values import NOTICE_SECONDS, count

Replay = Callable[[tuple[Change, ...]], Effect]

HEADROOM = {Scope.NODE: "headroom=1", Scope.ZONE: "headroom=auto"}
ON_DEMAND = "keep it on on-demand nodes"
LONGEST_START = NOTICE_SECONDS - MARGIN_SECONDS - LEAST_GRACE - 5  # with time to leave its Services
_KNOWN_KINDS = ("StatefulSet", "ReplicaSet", "Job")
_CHANGES = {
    Change.GRACE: f'annotate its pods {GRACE_ANNOTATION}: "{SHORT_GRACE}", if they can stop in that time',
    Change.QUOTA: "raise its namespace's quota",
    Change.CONSENT: f"remove its annotation {HAND_OVER_ANNOTATION}, if two copies may run",
    Change.SURGE: "give it a RollingUpdate with maxSurge: 1, if two copies may run",
    Change.RULES: "make its hard spread or anti-affinity a preference",
}


def why_safe(lacks_room: bool) -> str:
    if not lacks_room:
        return "other nodes have room, and its successors serve before its pods stop"
    return "its successors serve on the replacement before its pods must stop"


def why_not(profile: Profile, case: Case, gap: Gap | None) -> str:
    if profile.irreplaceable:
        return profile.irreplaceable
    if gap is None:
        return "its pods stop before their successors serve"
    if gap.ready_at is None:
        if _is_stranded(profile, case):
            if any(not each.demand.constraints.tied_to_one_node for each in case.assignments_of(profile)):
                return "no other node has room for it, and a new one would not meet its selector or affinity"
            return "its volume or node selector ties it to the node"
        return "neither another node nor a replacement could take its successor"
    causes = [] if gap.handed_over else [_why_evicted(profile, case)]
    if any(victim.profile is profile for victim, _ in case.preempted):
        causes = ["a successor of higher priority finds no room, and preempts its pod"]
    elif gap.waited:
        lack = "it may lose the race for room" if case.allotment.contested else "no node has room for it"
        causes.append(f"{lack} until a new node is Ready at {case.scenario.boot.seconds:.0f} s")
    elif gap.handed_over:
        grace = grace_of(profile.pod, case.scenario.request(0, NOTICE_SECONDS))
        causes.append(f"its grace of {grace} s and its start do not both fit in the notice")
    times = f"a pod stops at {gap.stopped_at:.0f} s, and its successor serves at {gap.ready_at:.0f} s"
    return "; ".join([*causes, times])


def _why_evicted(profile: Profile, case: Case) -> str:
    workload = profile.revisions[profile.pod.owner_uid]
    if not profile.pod.template_hash:
        guess = "" if profile.kind in _KNOWN_KINDS else ", and is taken to be recreated once it has gone"
        return f"a {profile.kind}'s pod cannot be handed over{guess}"
    if profile.obstacle:
        why = profile.obstacle
    elif workload.rolling_out:
        why = "its Deployment is rolling out"
    elif any(each.over_quota for each in case.assignments):
        why = "its quota has no room for a second copy"
    else:
        why = "its topology rules leave no node for a second copy"
    return f"it cannot be handed over ({why})"


def fix_for(profile: Profile, case: Case, effect: Effect, scope: Scope, replay: Replay) -> tuple[str, bool]:
    """The fix, and whether it takes headroom."""
    if profile.pod.owner is None:
        return f"run it in a Deployment, or {ON_DEMAND}", False
    if profile.pod.owner_uid in case.snapshot.last_tries:
        return (
            f"raise its backoffLimit, have its podFailurePolicy ignore DisruptionTarget, or {ON_DEMAND}",
            False,
        )
    if profile.irreplaceable or _is_stranded(profile, case):
        return f"see that its pods can be recreated on another node, or {ON_DEMAND}", False
    options = open_to(profile, case)
    if options and profile.pod.template_hash and replay(tuple(options)).verdict is Verdict.SAFE:
        changes = next(each for each in _cheapest_first(options) if replay(each).verdict is Verdict.SAFE)
        words = [_CHANGES.get(each, f"set {HEADROOM[scope]}") for each in changes]
        return "; and ".join(words), Change.HEADROOM in changes
    fix = _lasting_fix(profile, case, effect, scope)
    if Change.HEADROOM in options and _is_much_better(eased := replay((Change.HEADROOM,)), effect):
        left = "no outage" if eased.verdict is not effect.verdict else f"{eased.seconds} s"
        return f"{fix}; {HEADROOM[scope]} would leave {left}", True
    return fix, False


def _cheapest_first(options: Sequence[Change]) -> list[tuple[Change, ...]]:
    """What is free comes before headroom, and that before giving up a rule."""
    sets = [each for size in range(1, len(options) + 1) for each in combinations(options, size)]
    return sorted(sets, key=lambda each: (Change.RULES in each, Change.HEADROOM in each))


def _lasting_fix(profile: Profile, case: Case, effect: Effect, scope: Scope) -> str:
    """For a workload that no hand-over can cover."""
    if profile.kind == "Job":
        return f"let it resume from a checkpoint, or {ON_DEMAND}"
    if profile.obstacle == EXCLUSIVE:
        return f"give it a volume that two pods may hold, or {ON_DEMAND}"
    if profile.obstacle == SAME_NODE:
        return f"do not let it tolerate every taint, or {ON_DEMAND}"
    if profile.is_handed_over and profile.revisions[profile.pod.owner_uid].rolling_out:
        return "let its rollout end, and assess it again"
    if profile.is_handed_over and profile.start.seconds >= LONGEST_START - profile.pod.pre_stop:
        return f"have it start in under {LONGEST_START - profile.pod.pre_stop} s, or {ON_DEMAND}"
    apart = "nodes" if scope is Scope.NODE else "zones or instance types"
    if effect.verdict is Verdict.OUTAGE:
        more = "run a second replica, and spread them" if profile.serving == 1 else "spread its replicas"
        return f"{more} over {apart}, or {ON_DEMAND}"
    doomed = len(case.assignments_of(profile))
    return f"run {count(max(1, doomed), 'replica')} more than it needs, or {ON_DEMAND}"


def _is_much_better(eased: Effect, effect: Effect) -> bool:
    if eased.seconds is None or effect.seconds is None:
        return eased.seconds is not None
    return eased.severity[0] > effect.severity[0] or eased.seconds < 0.75 * effect.seconds


def _is_stranded(profile: Profile, case: Case) -> bool:
    return any(each.stranded and each.node is None for each in case.assignments_of(profile))
