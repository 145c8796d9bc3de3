"""What spotkeeper takes for granted of AWS and no document promises, judged by what a drill has seen.

`ASSUMPTIONS` is the table in docs/limits.md, word for word. One has held only if this drill could have
broken it.
"""

from collections.abc import Callable
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

from spotkeeper.capacity.model.pool import DOUBT_SECONDS
from spotkeeper.capacity.providers.fleet import RESEND_SECONDS
from spotkeeper.operate.drill.evidence import Activity, Evidence
from spotkeeper.values import Value, count, some

STRAIGHT_SECONDS = 15  # between two calls of one swap
PATIENT_SECONDS = 60  # a group that has borne something for less may only have been slow
TOKEN_SECONDS = RESEND_SECONDS - 15  # the probe's repeat must arrive inside the time that we rely on


class Result(StrEnum):
    HELD = "held"
    BROKEN = "broken"
    NOT_EXERCISED = "not exercised"


class Trial(Value):
    check: str
    assumption: str
    result: Result
    why: str


Judgement = tuple[Result, str]


def _market(seen: Evidence) -> Judgement:
    old, new, last = seen.old, seen.new, seen.looks[-1]
    if last.group.on_demand_percent is None:
        return Result.NOT_EXERCISED, "the group has no mixed policy"
    if not new or not (attach := seen.latest("Attaching", new.id)) or attach.failed:
        return Result.NOT_EXERCISED, "no instance was attached"
    if new.market is old.market:
        return Result.NOT_EXERCISED, f"the replacement is {new.market} too"
    if last.has(new.id):
        return Result.HELD, f"it has kept the {new.market} {new.id} for {last.at - attach.began:.0f} s so far"
    end = seen.latest("Terminating", new.id)
    if seen.latest("Detaching", new.id) or (end and "user request" in end.cause):
        return Result.NOT_EXERCISED, f"{new.id} was taken out on request, as it is in a return to spot"
    return Result.BROKEN, f"the group did not keep the attached {new.market} instance {new.id}"


def _swap(seen: Evidence) -> Judgement:
    attach, detach = seen.new and seen.latest("Attaching", seen.new.id), seen.latest("Detaching", seen.old.id)
    if not (attach and detach):
        return Result.NOT_EXERCISED, f"no instance was {'detached' if attach else 'attached'}"
    gap = detach.began - attach.began
    order = f"{abs(gap):.1f} s {'after' if gap >= 0 else 'before'}"
    story = f"the attach {_went(attach)}; the detach began {order} it and {_went(detach)}"
    if attach.failed or detach.failed:
        return Result.BROKEN, story
    if abs(gap) > STRAIGHT_SECONDS:
        return Result.NOT_EXERCISED, f"{story}, which is too far apart to tell"
    return Result.HELD, f"{story}; the other order was not tried"


def _went(activity: Activity) -> str:
    if activity.status != "Successful" or activity.ended is None:
        return f"is {activity.status}"
    return f"took {activity.ended - activity.began:.1f} s"


def _reads(seen: Evidence) -> Judgement:
    if not (new := seen.new) or (written := seen.attached_at) is None:
        return Result.NOT_EXERCISED, "spotkeeper attached no instance, which is the write that is timed"
    shown = next((look.at for look in seen.looks if new.id in look.group.members), None)
    missed = max(look.at for look in seen.looks if shown is None or look.at < shown or look is seen.looks[0])
    if missed - written > DOUBT_SECONDS:
        return Result.BROKEN, f"a read {missed - written:.0f} s after the attach did not show it"
    if shown is None or shown - written > DOUBT_SECONDS:
        return Result.NOT_EXERCISED, "the group was not read at the right moment"
    return Result.HELD, f"a read showed the attach within {max(1, shown - written):.0f} s"


def _token(seen: Evidence) -> Judgement:
    if isinstance(repeat := seen.repeat, str):
        return Result.NOT_EXERCISED, repeat
    first, second = repeat.fleets
    after = f"sent again after {repeat.seconds:.0f} s, a request"
    if first != second and repeat.seconds > RESEND_SECONDS:
        return Result.NOT_EXERCISED, f"{after} made a second fleet, but that was too late to tell"
    if first != second:
        return Result.BROKEN, f"{after} made {second} beside {first}; neither could launch anything"
    if repeat.seconds < TOKEN_SECONDS:
        return Result.NOT_EXERCISED, f"{after} gave the same fleet; --linger waits the whole time"
    return Result.HELD, f"{after} gave the same fleet"


def _zones(seen: Evidence) -> Judgement:
    group = seen.looks[0].group
    if len(group.zones) < 2 or group.weighted:
        return Result.NOT_EXERCISED, f"the group has {'weights' if group.weighted else 'one zone'}"
    if began := min((each.began for each in seen.activities if each.evens_zones), default=None):
        if (widest := _widest(seen, began)) > 1:
            return Result.NOT_EXERCISED, f"it rebalanced, but its zones had differed by {widest}"
        return Result.BROKEN, "it rebalanced, and its zones were never seen to differ by more than one"
    borne = sum(
        later.at - look.at
        for look, later in pairwise(seen.looks)
        if look.spread == later.spread == 1 and "AZRebalance" not in look.group.suspended
    )
    if borne < PATIENT_SECONDS:
        return Result.NOT_EXERCISED, "its zones did not differ by one for a minute with AZRebalance on"
    return Result.HELD, f"its zones differed by one for {borne:.0f} s, and it left them so"


def _widest(seen: Evidence, until: float) -> int:
    return max(look.spread for look in (seen.looks[0], *(each for each in seen.looks if each.at <= until)))


def _protection(seen: Evidence) -> Judgement:
    ended = [each for each in seen.all("Terminating") if each.evens_zones]
    spared = set[str]()
    for activity in ended:
        before = max((x for x in seen.looks if x.at < activity.began), key=lambda x: x.at, default=None)
        members = (before or seen.looks[0]).group.members
        spared |= (protected := {id for id, each in members.items() if each.protected})
        if activity.instance_id in protected:
            return Result.BROKEN, f"it ended {activity.instance_id}, which was last seen protected"
    if not spared:
        return Result.NOT_EXERCISED, "zone rebalancing ended no member while any was protected"
    return Result.HELD, f"it ended {some(x.instance_id for x in ended)}, and spared {some(sorted(spared))}"


def _successor(seen: Evidence) -> Judgement:
    first, last = seen.looks[0], seen.looks[-1]
    if not first.group.capacity_rebalance:
        return Result.NOT_EXERCISED, "the group has no Capacity Rebalance"
    if not (detach := seen.latest("Detaching", seen.old.id)):
        return Result.NOT_EXERCISED, "the instance was not detached"
    launches = [each for each in seen.all("Launching") if each.instance_id and not each.evens_zones]
    launches = [each for each in launches if each.instance_id not in first.group.members]
    if not (early := [each for each in launches if each.began <= detach.began]):
        return Result.NOT_EXERCISED, "the group had launched nothing before the detach"
    if first.group.desired != last.group.desired or first.group.weighted or any(x.failed for x in launches):
        return Result.NOT_EXERCISED, "a new size, weights or a failed launch may explain what it launched"
    if len(launches) > 1:
        return Result.BROKEN, f"the group launched {count(len(launches), 'instance')} for one"
    if not last.has(id := early[0].instance_id):
        return Result.BROKEN, f"the group did not keep {id}"
    return Result.HELD, f"the group kept {id}, and launched no other"


def _throttle(seen: Evidence) -> Judgement:
    if isinstance(status := seen.throttled_status, str):
        return Result.NOT_EXERCISED, status
    return Result.HELD if status == 429 else Result.BROKEN, f"a call under such a throttle got {status}"


class Assumption(NamedTuple):
    check: str
    judge: Callable[[Evidence], Judgement]
    words: str
    of_group: bool = True


ASSUMPTIONS = (
    Assumption(
        "market",
        _market,
        "A group with a mixed policy leaves an attached instance of the other market alone.",
    ),
    Assumption("swap", _swap, "An attach succeeds straight after a detach, and the reverse."),
    Assumption("reads", _reads, "Auto Scaling's reads show a write within 15 s."),
    Assumption("token", _token, "EC2 honours a fleet's client token for 10 minutes.", of_group=False),
    Assumption(
        "zones", _zones, "The group rebalances its zones only when they differ by more than one instance."
    ),
    Assumption("protection", _protection, "Zone rebalancing ends no member that is protected from scale-in."),
    Assumption(
        "successor",
        _successor,
        "The instance that Capacity Rebalance has launched takes the place of one that is detached.",
    ),
    Assumption("throttle", _throttle, "An API Gateway throttle of zero refuses every call.", of_group=False),
)


def trials(seen: Evidence) -> tuple[Trial, ...]:
    def tried(each: Assumption) -> Trial:
        result, why = (
            (Result.NOT_EXERCISED, seen.unseen) if each.of_group and seen.unseen else each.judge(seen)
        )
        return Trial(check=each.check, assumption=each.words, result=result, why=why)

    return tuple(map(tried, ASSUMPTIONS))
