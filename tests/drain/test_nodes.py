import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from spotkeeper.drain import examination
from spotkeeper.drain.api import marks
from spotkeeper.drain.model.requests import DrainRequest, Origin, Phase, Progress, ReplacementStatus
from spotkeeper.names import INSTANCE_ID_LABEL, PROGRESS_ANNOTATION, REQUEST_ANNOTATION
from spotkeeper.nodes import out_of_service
from spotkeeper.nodes.inventory import nodes_of
from spotkeeper_sandbox.cluster.objects import daemon_set, deployment, pod, stateful_set, template
from spotkeeper_sandbox.waiting import until
from tests.drain.site import forced, name, voluntary


def expired(cluster):
    conditions = cluster.node("doomed")["status"]["conditions"]
    return next((c["status"], c["reason"]) for c in conditions if c["type"] == "InstanceExpired")


def version(cluster):
    return cluster.node("doomed")["metadata"]["resourceVersion"]


def test_a_node_is_found_by_its_provider_id_whatever_names_and_labels_say(site, cluster):
    cluster.add_node("i-0abc", provider_id="aws:///us-east-1a/i-0abc")
    cluster.add_node("worker-7", provider_id="aws:///us-east-1a/i-0def", labels={INSTANCE_ID_LABEL: "i-0def"})
    cluster.add_node("ip-10-0-0-1.corp", provider_id="aws:///us-east-1b/i-0123")
    cluster.add_node("metal", labels={INSTANCE_ID_LABEL: "i-0123"})
    found = nodes_of(site.api, ["i-0abc", "i-0def", "i-0123", "i-0ab"])
    names = {id: name(node) for id, node in found.items()}
    assert names == {"i-0abc": "i-0abc", "i-0def": "worker-7", "i-0123": "ip-10-0-0-1.corp"}


def test_of_many_marks_at_once_one_is_first_and_the_earliest_deadline_wins(site, cluster):
    cluster.add_node("doomed")
    node, requests = cluster.node("doomed"), [voluntary(), forced(100), forced(60), forced(120), voluntary()]
    with ThreadPoolExecutor(len(requests)) as pool:
        assert sum(pool.map(lambda request: marks.mark(site.api, node, request, time.time()), requests)) == 1
    (marked,) = marks.marked_nodes(site.api)
    assert (marks.request_of(marked).deadline, marks.request_of(marked).give_up_at) == (
        requests[2].deadline,
        None,
    )
    assert marked["spec"] == {"unschedulable": True, "taints": [marks.TAINT]}
    assert expired(cluster) == ("True", "InstanceToBeTerminated")
    assert len(list(cluster.api.items("/api/v1/events", fieldSelector="reason=InstanceToBeTerminated"))) == 1


def test_a_repeated_request_writes_nothing_and_an_agent_does_not_unsay_the_stack(site, cluster):
    cluster.add_node("doomed")
    site.mark(request := forced(replacement=ReplacementStatus.COMING))
    before = version(cluster)
    site.mark(request)
    site.mark(replace(forced(200), origin=Origin.AGENT))
    marks.set_expired(site.api, cluster.node("doomed"), True)
    assert version(cluster) == before
    site.mark(replace(request, replacement=ReplacementStatus.FAILED))
    assert marks.request_of(cluster.node("doomed")).replacement is ReplacementStatus.FAILED


def test_undo_lifts_our_marks_and_leaves_those_of_others(site, cluster):
    cluster.add_node("doomed", labels={marks.UNROUTED_LABEL: "admin"})
    cluster.kubectl("cordon", "doomed")
    cluster.kubectl("taint", "node", "doomed", "gpu=yes:NoSchedule")
    before = cluster.node("doomed")
    site.drain(voluntary())
    marks.undo(site.api, cluster.node("doomed"))
    after = cluster.node("doomed")
    assert (after["spec"], after["metadata"]["labels"]) == (before["spec"], before["metadata"]["labels"])
    assert not any(key.startswith("spotkeeper") for key in after["metadata"].get("annotations", {}))
    assert expired(cluster) == ("False", "InstanceNotToBeTerminated")


def test_a_refusal_does_not_undo_the_forced_request_that_overtook_it(site, cluster):
    cluster.add_node("doomed")
    site.mark(voluntary())
    seen = cluster.node("doomed")
    site.mark(forced())
    assert not marks.conclude(site.api, seen, None)
    assert marks.request_of(cluster.node("doomed")).forced


def test_an_uncordon_cancels_a_voluntary_drain(site, cluster):
    site.deploy(deployment("web"), spare=False)
    with site.controller():
        site.mark(voluntary())
        site.hears("released")
        cluster.kubectl("uncordon", "doomed")
        assert "uncordoned" in site.reaches(Phase.REFUSED).reason
    assert (cluster.node("doomed")["spec"], site.released()) == ({}, [])


def test_the_request_of_a_killed_command_is_void_once_it_has_lapsed_or_was_uncordoned(site, cluster):
    site.deploy(stateful_set("db"), spare=False)
    site.mark(replace(forced(-60), origin=Origin.CLI))
    site.mark(voluntary())
    assert not marks.request_of(cluster.node("doomed")).forced
    marks.undo(site.api, cluster.node("doomed"))

    site.mark(replace(forced(), origin=Origin.CLI))
    cluster.api.patch("/api/v1/nodes/doomed", {"spec": {"unschedulable": None}})
    site.mark(voluntary())
    assert not marks.request_of(cluster.node("doomed")).forced
    marks.undo(site.api, cluster.node("doomed"))

    assert "outlived" in site.drain(replace(forced(-60), origin=Origin.CLI), Phase.REFUSED).reason
    assert (cluster.node("doomed")["spec"], site.told("last-call")) == ({}, [])


def test_a_mangled_request_on_one_node_stops_no_other_drain(site, cluster):
    site.deploy(deployment("web"))
    cluster.add_node("mangled", pods=0)
    site.mark(forced(), "mangled")
    cluster.api.patch("/api/v1/nodes/mangled", {"metadata": {"annotations": {REQUEST_ANNOTATION: "{"}}})
    assert site.drain(forced()).phase is Phase.DRAINED


@pytest.mark.parametrize("terminated", [True, False])
def test_the_pods_of_a_dead_node_are_freed_at_once(site, cluster, terminated):
    site.deploy(stateful_set("db"), daemon_set("logs"))
    cluster.kill_node("doomed")
    node = cluster.node("doomed")
    for _ in range(2):
        out_of_service.clear_dead_node(site.api, node, terminated)
    until(lambda: cluster.serving("app=db", node="spare"))
    if terminated:
        assert cluster.api.find("/api/v1/nodes/doomed") is None
    else:
        assert out_of_service.OUT_OF_SERVICE in cluster.node("doomed")["spec"]["taints"]
        out_of_service.revive(site.api, cluster.node("doomed"))
        assert out_of_service.OUT_OF_SERVICE not in cluster.node("doomed")["spec"].get("taints", [])


def test_a_new_node_with_a_dead_ones_name_is_left_alone(site, cluster):
    cluster.add_node("doomed")
    dead = cluster.node("doomed")
    cluster.api.delete("/api/v1/nodes/doomed")
    site.deploy(stateful_set("db"), spare=False)
    out_of_service.clear_dead_node(site.api, dead, terminated=True)
    assert (site.left(), cluster.node("doomed")["spec"]) == (["db-0"], {})


@pytest.mark.parametrize("origin", Origin)
@pytest.mark.parametrize("phase", [None, *Phase])
def test_only_the_stacks_drain_is_unfinished_once_its_pods_are_dealt_with(origin, phase):
    notes = {PROGRESS_ANNOTATION: Progress(phase=phase).to_json()} if phase else {}
    node = {"metadata": {"annotations": notes}}
    assert not marks.is_unfinished(node)
    notes[REQUEST_ANNOTATION] = DrainRequest(cause="test", origin=origin).to_json()
    assert marks.is_unfinished(node) == (origin is Origin.STACK or phase in (None, Phase.DRAINING))


def test_a_node_is_needed_until_another_has_room_for_all_of_its_pods(site, cluster):
    site.deploy(deployment("web", 2, template("web", cpu="1")), pod("bare"))
    for node in cluster.api.items("/api/v1/nodes"):
        if (name := node["metadata"]["name"]) != "doomed":
            cluster.api.delete(f"/api/v1/nodes/{name}")
    cluster.add_node("small", cpu=1)
    assert examination.lacks_room(site.api, "doomed")
    cluster.add_node("second", cpu=1)
    assert not examination.lacks_room(site.api, "doomed")
