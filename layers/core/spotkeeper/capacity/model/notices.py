"""EventBridge events, read into what they mean. Only the fields that we act on are required."""

from collections.abc import Callable
from dataclasses import replace
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Annotated

from pydantic import AwareDatetime, BeforeValidator, Field, StringConstraints, ValidationError

from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.groups import LaunchFailure
from spotkeeper.errors import SpotkeeperError
from spotkeeper.settings import DEFAULTS, Settings
from spotkeeper.values import NOTICE_SECONDS, Json, Parsed, Value

MOST_ENTITIES = 10_000  # more than fit in an event

InstanceId = Annotated[str, StringConstraints(pattern=r"^i-[0-9a-f]{8,32}$")]
GroupName = Annotated[str, StringConstraints(min_length=1, max_length=255)]


class MalformedEvent(SpotkeeperError):
    pass


class Notice(Value):
    instance_id: str
    cause: Cause
    at: float
    deadline: float | None = None
    window: float | None = None
    group: str = ""
    warm: bool = False  # it leaves a warm pool, where it ran no pods
    withdrawn: bool = False

    def under(self, settings: Settings) -> "Notice":
        """With the time that its pool gives a drain under a hook."""
        return replace(self, deadline=self.at + settings.hook_seconds) if self.cause is Cause.HOOK else self


def forced_notice(instance_id: str, cause: Cause, at: float) -> Notice:
    """With the time that such a notice gives."""
    lead = {Cause.HOOK: DEFAULTS.hook_seconds, Cause.DIED: 0}.get(cause, NOTICE_SECONDS)
    return Notice(instance_id=instance_id, cause=cause, at=at, deadline=at + lead)


class _Envelope(Parsed):
    source: str
    kind: str = Field(alias="detail-type")
    time: AwareDatetime
    detail: Json


class _Ec2(Parsed):
    instance_id: InstanceId = Field(alias="instance-id")
    action: str = Field("", alias="instance-action")
    ends_at: AwareDatetime | None = Field(None, alias="instance-termination-time")
    state: str = ""


class _Hook(Parsed):
    instance_id: InstanceId = Field(alias="EC2InstanceId")
    group: GroupName = Field(alias="AutoScalingGroupName")
    origin: str = Field("", alias="Origin")


class _Launch(Parsed):
    group: GroupName = Field(alias="AutoScalingGroupName")
    message: str = Field("", alias="StatusMessage")


def _http_date(value: object) -> object:
    return parsedate_to_datetime(value) if isinstance(value, str) and value[:1].isalpha() else value


class _Entity(Parsed):
    value: str = Field(alias="entityValue")
    status: str = ""


class _Health(Parsed):
    starts: Annotated[AwareDatetime, BeforeValidator(_http_date)] = Field(alias="startTime")
    entities: list[_Entity] = Field([], alias="affectedEntities", max_length=MOST_ENTITIES)
    status: str = Field("", alias="statusCode")


def _reclaim(cause: Cause, detail: Json, at: float) -> list[Notice]:
    ec2 = _Ec2.model_validate(detail)
    lead = 0 if ec2.action == "hibernate" else NOTICE_SECONDS
    deadline = ec2.ends_at.timestamp() if ec2.ends_at else at + lead
    return [Notice(instance_id=ec2.instance_id, cause=cause, at=at, deadline=deadline)]


def _rebalance(detail: Json, at: float) -> list[Notice]:
    return [Notice(instance_id=_Ec2.model_validate(detail).instance_id, cause=Cause.REBALANCE, at=at)]


def _state_change(detail: Json, at: float) -> list[Notice]:
    ec2 = _Ec2.model_validate(detail)
    if ec2.state not in ("stopping", "stopped", "shutting-down", "terminated"):
        return []
    return [forced_notice(ec2.instance_id, Cause.DIED, at)]


def _hook(detail: Json, at: float) -> list[Notice]:
    hook = _Hook.model_validate(detail)
    notice = forced_notice(hook.instance_id, Cause.HOOK, at)
    return [replace(notice, group=hook.group, warm=hook.origin == "WarmPool")]


def _health(detail: Json, at: float) -> list[Notice]:
    health = _Health.model_validate(detail)
    return [
        Notice(
            instance_id=instance_id,
            cause=Cause.MAINTENANCE,
            at=at,
            window=health.starts.timestamp(),
            withdrawn=health.status == "closed" or entity.status == "RESOLVED",
        )
        for entity in health.entities
        if (instance_id := entity.value.rpartition("/")[2]).startswith("i-")  # an id or an ARN
    ]


_READERS: dict[tuple[str, str], Callable[[Json, float], list[Notice]]] = {
    ("aws.ec2", "EC2 Spot Instance Interruption Warning"): partial(_reclaim, Cause.SPOT),
    ("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning"): partial(
        _reclaim, Cause.RESERVATION
    ),
    ("aws.ec2", "EC2 Instance Rebalance Recommendation"): _rebalance,
    ("aws.ec2", "EC2 Instance State-change Notification"): _state_change,
    ("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action"): _hook,
    ("aws.health", "AWS Health Event"): _health,
}


def read_event(event: object, now: float) -> list[Notice] | LaunchFailure:
    try:
        envelope = _Envelope.model_validate(event)
        at = min(envelope.time.timestamp(), now)
        kind = (envelope.source, envelope.kind)
        if kind == ("aws.autoscaling", "EC2 Instance Launch Unsuccessful"):
            launch = _Launch.model_validate(envelope.detail)
            return LaunchFailure(group=launch.group, at=at, message=launch.message)
        if kind not in _READERS:
            raise MalformedEvent(
                f"malformed event: {kind[1]!r:.100} from {kind[0]!r:.100} is no known notice"
            )
        return _READERS[kind](envelope.detail, at)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "the event"
        raise MalformedEvent(f"malformed event: {field}: {first['msg']}") from None
