import json
from contextlib import suppress
from datetime import UTC, datetime
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.groups import LaunchFailure
from spotkeeper.capacity.model.notices import MOST_ENTITIES, MalformedEvent, Notice, read_event
from spotkeeper.capacity.policy.notices import is_stale, with_notice

AT = 1_800_000_000
TIME = datetime.fromtimestamp(AT, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
ID = "i-0123456789abcdef0"
WARNING = "EC2 Spot Instance Interruption Warning"


def warning(action="terminate", **changes):
    detail = {"instance-id": ID, "instance-action": action}
    return {"source": "aws.ec2", "detail-type": WARNING, "time": TIME, "detail": detail} | changes


@pytest.mark.parametrize(("action", "lead"), [("terminate", 120), ("stop", 120), ("hibernate", 0)])
def test_the_deadline_counts_from_the_events_time(action, lead):
    [notice] = read_event(warning(action), AT + 40)
    assert notice.deadline == AT + lead


def test_a_notice_from_the_future_gives_no_extra_time_and_a_very_old_one_is_stale():
    assert read_event(warning(), AT - 50)[0].deadline == AT + 70
    assert is_stale(read_event(warning(), AT + 601)[0], AT + 601)


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ("text", "the event"),
        (warning(detail={}), "instance-id"),
        (warning(detail={"instance-id": "i-1,x in (y)"}), "instance-id"),
        (warning(time="yyyy-mm-ddThh:mm:ssZ"), "time"),
        (warning(source="my.app"), "no known notice"),
        (
            warning(
                source="aws.health",
                detail={"startTime": TIME, "affectedEntities": [{}] * (MOST_ENTITIES + 1)},
            )
            | {"detail-type": "AWS Health Event"},
            "affectedEntities",
        ),
    ],
)
def test_a_malformed_event_names_its_fault(event, cause):
    with pytest.raises(MalformedEvent, match=cause):
        read_event(event, AT)


def test_awss_own_samples_are_understood(shared):
    causes = set()
    for path in (shared / "events").glob("*.json"):
        event = json.loads(path.read_text().replace("yyyy-mm-ddThh:mm:ssZ", TIME))
        if "launch Lifecycle" not in event["detail-type"]:
            news = read_event(event, AT)
            causes |= {"launch"} if isinstance(news, LaunchFailure) else {notice.cause for notice in news}
    assert causes == {"launch", Cause.SPOT, Cause.REBALANCE, Cause.HOOK, Cause.MAINTENANCE}


anything = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.integers()
    | st.text(max_size=30)
    | st.sampled_from([ID, TIME]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.just("entityValue") | st.text(max_size=5), inner)
    ),
    max_leaves=6,
)
FIELDS = ["instance-id", "instance-action", "instance-termination-time", "state", "EC2InstanceId", "Origin"]
FIELDS += ["AutoScalingGroupName", "startTime", "affectedEntities", "StatusMessage"]
KINDS = [
    ("aws.ec2", WARNING),
    ("aws.ec2", "EC2 Instance State-change Notification"),
    ("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action"),
    ("aws.autoscaling", "EC2 Instance Launch Unsuccessful"),
    ("aws.health", "AWS Health Event"),
]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.sampled_from(KINDS), st.dictionaries(st.sampled_from(FIELDS), anything), st.just(TIME) | anything)
def test_any_event_is_read_or_refused_with_our_own_error(kind, detail, time):
    with suppress(MalformedEvent):
        news = read_event({"source": kind[0], "detail-type": kind[1], "time": time, "detail": detail}, AT)
        assert isinstance(news, LaunchFailure) or all(notice.at <= AT for notice in news)


def test_an_instances_events_give_one_departure_in_any_order():
    notices = [
        Notice(instance_id=ID, cause=Cause.REBALANCE, at=0),
        Notice(instance_id=ID, cause=Cause.SPOT, at=10, deadline=130),
        Notice(instance_id=ID, cause=Cause.SPOT, at=10, deadline=130),
        Notice(instance_id=ID, cause=Cause.HOOK, at=20, deadline=2720, group="web"),
        Notice(instance_id=ID, cause=Cause.DIED, at=125, deadline=125),
    ]
    results = set()
    for order in permutations(notices):
        departure = None
        for notice in order:
            earlier, departure = departure, with_notice(departure, notice, "web", "prod")
            assert not (earlier and earlier.forced) or departure.deadline <= earlier.deadline
        results.add(departure)
    [only] = results
    assert (only.cause, only.noticed_at, only.deadline, only.hook_waiting) == (Cause.SPOT, 10, 125, True)
