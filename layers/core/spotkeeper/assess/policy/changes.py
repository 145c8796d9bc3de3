"""What a user could change, so that a case can be simulated again with it."""

from collections.abc import Collection
from dataclasses import replace
from enum import Enum, auto

from spotkeeper.assess.policy.cases import Case
from spotkeeper.assess.policy.profiles import Profile
from spotkeeper.drain.policy.annotations import typed
from spotkeeper.drain.policy.grace import DEFAULT_GRACE
from spotkeeper.drain.policy.hand_over import HAND_OVER_ANNOTATION
from spotkeeper.kube.model.pods import GRACE_ANNOTATION, Pod
from spotkeeper.settings import TRUE

SHORT_GRACE = 15


class Change(Enum):
    """The cheapest first."""

    GRACE = auto()  # annotate it with a short one
    QUOTA = auto()  # raise it
    CONSENT = auto()  # lift its annotation against hand-overs
    SURGE = auto()  # let its Deployment run a second copy
    HEADROOM = auto()
    RULES = auto()  # make its hard spreads and anti-affinities preferences


def open_to(profile: Profile, case: Case) -> list[Change]:
    """Those that would make a difference to how the workload is drained."""
    pod, deployment = profile.pod, profile.revisions[profile.pod.owner_uid].deployment
    assignments = case.assignments_of(profile)
    is_patient = (
        pod.grace > DEFAULT_GRACE or GRACE_ANNOTATION in pod.annotations or case.scenario.grace_seconds
    )
    applies = {
        Change.GRACE: deployment and is_patient,
        Change.QUOTA: deployment and any(each.over_quota for each in assignments),
        Change.CONSENT: deployment and typed(pod.annotations, HAND_OVER_ANNOTATION) not in ("", *TRUE),
        Change.SURGE: deployment and deployment.max_surge == 0,
        Change.RULES: pod.constraints.spreads or pod.constraints.anti_affinity,
        Change.HEADROOM: case.lacks_room or case.preempted or case.group.rules,
    }
    return [change for change in Change if applies[change]]


def changed(profile: Profile, changes: Collection[Change]) -> Profile:
    def edit(pod: Pod) -> Pod:
        notes, constraints = dict(pod.annotations), pod.constraints
        if Change.CONSENT in changes:
            notes.pop(HAND_OVER_ANNOTATION, None)
        if Change.GRACE in changes:
            notes[GRACE_ANNOTATION] = str(SHORT_GRACE)
        if Change.RULES in changes:
            constraints = replace(constraints, spreads=(), anti_affinity=())
        return replace(pod, annotations=notes, constraints=constraints)

    if {Change.CONSENT, Change.GRACE, Change.RULES}.intersection(changes):
        profile = replace(profile, pods=[*map(edit, profile.pods)])
    if Change.SURGE in changes:
        revisions = {
            uid: replace(each, deployment=each.deployment and replace(each.deployment, max_surge=1))
            for uid, each in profile.revisions.items()
        }
        profile = replace(profile, revisions=revisions)
    return profile
