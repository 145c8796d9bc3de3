"""events/ holds a sample for each trigger of the template."""

import json
from datetime import datetime

import pytest

from scripts.build_layer import ROOT
from spotkeeper.capacity.model.groups import LaunchFailure
from spotkeeper.capacity.model.notices import read_event
from spotkeeper.guard.model import read_eviction
from spotkeeper.jobs.drain import drain
from spotkeeper.nodes.clusters import NoSuchCluster
from spotkeeper.shares.policy.admission import read_request
from spotkeeper_sandbox.stack.patterns import matches
from spotkeeper_sandbox.stack.triggers import Triggers

SAMPLES = {path.stem: json.loads(path.read_text()) for path in (ROOT / "events").glob("*.json")}
# Each is named for the cause that it gives.
NOTICES = {
    "spot-interruption": {"drain", "compensate"},
    "reservation-interruption": {"drain", "compensate"},
    "terminate-hook": {"drain", "compensate"},
    "stopped-or-terminated": {"drain", "compensate"},
    "rebalance-recommendation": {"compensate"},
    "scheduled-maintenance": {"compensate"},
}


@pytest.fixture(scope="module")
def triggers(stack, cloud):
    triggers = Triggers(None, cloud)
    triggers.add(stack)
    return triggers


def reached_by(triggers, event):
    matching = (rule for rule in triggers.rules if rule.pattern and matches(rule.pattern, event))
    return sorted(rule.target.rpartition("-")[2] for rule in matching)


def read(event):
    return read_event(event, datetime.fromisoformat(event["time"]).timestamp())


@pytest.mark.parametrize("name", NOTICES)
def test_a_notice_reaches_each_of_its_functions_once_and_gives_its_cause(triggers, name):
    (notice,) = read(SAMPLES[name])
    assert reached_by(triggers, SAMPLES[name]) == sorted(NOTICES[name])
    assert (notice.instance_id, notice.cause) == ("i-0a1b2c3d4e5f60718", name)


def test_a_failed_launch_reaches_compensate_and_names_its_group(triggers):
    event = SAMPLES["launch-unsuccessful"]
    assert reached_by(triggers, event) == ["compensate"]
    assert isinstance(news := read(event), LaunchFailure)
    assert news.group == "demo-spot"


def test_an_alarm_reaches_drain(triggers):
    assert reached_by(triggers, SAMPLES["alarm"]) == ["drain"]


def test_every_kind_of_event_that_a_rule_names_has_a_sample(triggers):
    named = {kind for rule in triggers.rules if rule.pattern for kind in rule.pattern["detail-type"]}
    assert named <= {event.get("detail-type") for event in SAMPLES.values()}


def test_each_schedule_sends_its_sample(triggers):
    sent = [rule.payload(SAMPLES["every-minute"]) for rule in triggers.rules if rule.schedule]
    assert sent == [SAMPLES["every-minute"], SAMPLES["audit"]]
    assert SAMPLES["every-minute"].keys() == triggers.scheduled_event().keys()


def test_the_request_from_cloudformation_names_the_templates_custom_resource(stack):
    request = SAMPLES["wind-down"]
    assert stack.template.types[request["LogicalResourceId"]] == request["ResourceType"]


def test_the_call_to_resume_a_drain_parses():
    class Unreachable:
        def enter(self, cluster):
            raise NoSuchCluster(cluster)

    served = []
    drain(
        None, Unreachable(), SAMPLES["resume"], lambda context, clusters, cluster, _: served.append(cluster)
    )
    assert served == ["demo"]


def test_each_review_matches_its_route_and_parses(stack):
    admission, eviction = events = SAMPLES["admission-review"], SAMPLES["eviction-review"]
    routes = (source for *_, kind, source in stack.event_sources() if kind == "HttpApi")
    for event, route in zip(events, routes, strict=True):
        assert event["routeKey"] == "{Method} {Path}".format(**route)
        assert event["rawPath"] == route["Path"].format(**event["pathParameters"])
    assert read_request(admission["body"]).object.metadata.labels == {"spotkeeper.io/spot-percent": "70"}
    assert read_eviction(eviction["body"]).user == "eks:node-manager"
