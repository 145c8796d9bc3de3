"""A move by choice costs nothing, and a drain that cannot finish touches no pod."""

import math
import time

import pytest

from spotkeeper.drain.examination import blockers, warnings
from spotkeeper.drain.model.requests import DrainRequest, Origin, Phase
from spotkeeper.drain.run import drain_node
from spotkeeper_sandbox.cluster.kubelet import mark_unready
from spotkeeper_sandbox.cluster.meter import Meter
from spotkeeper_sandbox.cluster.objects import (
    budget,
    daemon_set,
    deployment,
    job,
    pod,
    service,
    stateful_set,
    template,
)
from spotkeeper_sandbox.waiting import until
from tests.drain.balancing import balanced
from tests.drain.site import ZONE, by_choice, voluntary

SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
ON_DEMAND = {"eks.amazonaws.com/capacityType": "ON_DEMAND"}
SCRATCH = {"volumes": [{"name": "data", "emptyDir": {}}]}
RECREATE = {"type": "Recreate"}


def annotated(build, app, key, value, **pods):
    return build(app, pods=template(app, annotations={key: value}, **pods))


def by_app(lines):
    return {line.partition("/")[2].partition(":")[0].split("-")[0]: line for line in lines}


def ordered(seconds):
    return DrainRequest(cause="test", origin=Origin.CLI, give_up_at=time.time() + seconds)


def touched(site):
    return [event for event in site.events if event.kind in ("released", "evicted", "last-call")]


def test_whatever_would_cost_anything_blocks_a_move_by_choice_and_only_warns_a_person(site, cluster):
    operated = pod("operated")
    operator = {
        "apiVersion": "example.com/v1",
        "kind": "Database",
        "name": "x",
        "uid": "x",
        "controller": True,
    }
    operated["metadata"]["ownerReferences"] = [operator]
    memory = {"volumes": [{"name": "data", "emptyDir": {"medium": "Memory"}}]}
    costly = {
        "running Job": job("batch", backoffLimit=0),
        "running Job's": annotated(job, "guarded", SAFE, "true"),
        "a Database, is not one": operated,
        "only serving replica": stateful_set("lone"),
        "cannot be handed over (its Deployment allows no surge)": deployment("single", strategy=RECREATE),
        "disk would be lost (data)": stateful_set("cache", 2, template("cache", spec=SCRATCH)),
        "is a Local NodePort": deployment("edge"),
        "would be lost": deployment("kept", 1, template("kept", spec=SCRATCH | {"nodeSelector": ON_DEMAND})),
    }
    listed = template("listed", spec=SCRATCH, annotations={f"{SAFE}-local-volumes": "other, data"})
    free = [
        deployment("scratch", 1, template("scratch", spec=SCRATCH)),
        stateful_set("memory", 2, template("memory", spec=memory)),
        stateful_set("listed", 2, listed),
        annotated(job, "allowed", SAFE, " True"),
        annotated(stateful_set, "consents", SAFE, "true", spec=SCRATCH),
        annotated(deployment, "expired", DO_NOT_DISRUPT, "1ms"),
        budget("guarded", minAvailable=0),
        balanced("edge", 0.1, type="NodePort", externalTrafficPolicy="Local"),
        *(deployment("surges"), budget("surges", minAvailable=1)),
    ]
    site.deploy(*costly.values(), *free, spare=False, labels=ON_DEMAND)
    cluster.add_node("spare", labels=ON_DEMAND)
    until(lambda: len(cluster.serving("job-name")) == 3)
    found = by_app(blockers(site.api, "doomed"))
    assert found.keys() == {each["metadata"]["name"] for each in costly.values()}
    assert all(reason in found[each["metadata"]["name"]] for reason, each in costly.items())
    assert (blockers(site.api, "doomed", by_choice=False), by_app(warnings(site.api, "doomed"))) == (
        [],
        found,
    )

    site.drain(by_choice(), Phase.REFUSED)
    assert not touched(site)
    site.events.clear()
    assert drain_node(site.api, "doomed", ordered(60), site.report).phase is Phase.DRAINED
    assert site.events[0].kind == "warning" and site.told(
        "warning", saying="lone-0: it is its workload's only"
    )


def test_every_form_of_the_autoscalers_annotations_blocks_a_move(site, cluster):
    protected = [
        annotated(deployment, "timed", DO_NOT_DISRUPT, "1h30m"),
        annotated(deployment, "mistyped", DO_NOT_DISRUPT, "ture"),
        annotated(deployment, "old", "karpenter.sh/do-not-evict", "true"),
        annotated(deployment, "finishing", SAFE, "on-completion"),
        annotated(daemon_set, "daemon", DO_NOT_DISRUPT, "true"),
    ]
    site.deploy(*protected, annotated(deployment, "unset", DO_NOT_DISRUPT, "false"))
    assert by_app(blockers(site.api, "doomed")).keys() == {each["metadata"]["name"] for each in protected}
    cluster.add_node("empty")
    for key in ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-consolidate"):
        cluster.api.patch("/api/v1/nodes/empty", {"metadata": {"annotations": {key: "true"}}})
        assert f"the node: annotated {key}=true" in blockers(site.api, "empty")
        assert blockers(site.api, "empty", by_choice=False) == []
        cluster.api.patch("/api/v1/nodes/empty", {"metadata": {"annotations": {key: None}}})


def test_a_pod_whose_successor_would_be_refused_blocks_any_voluntary_drain(site, cluster):
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "own"}}
    for namespace in ("strict", "overdrawn"):
        cluster.apply(stateful_set(namespace, 2), namespace=cluster.add_namespace(namespace))
    site.deploy(account, deployment("orphan", 1, template("orphan", spec={"serviceAccountName": "own"})))
    cluster.kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/enforce=restricted")
    cluster.api.delete("/api/v1/namespaces/default/serviceaccounts/own")
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "cap"}}
    cluster.apply(quota | {"spec": {"hard": {"pods": "1"}}}, namespace="overdrawn")
    until(lambda: cluster.api.get("/api/v1/namespaces/overdrawn/resourcequotas/cap")["status"].get("used"))
    found = by_app(blockers(site.api, "doomed", by_choice=False))
    reasons = {
        "strict": "restricted Pod Security",
        "orphan": "account own is gone",
        "overdrawn": "cap is exceeded",
    }
    assert all(reason in found[app] for app, reason in reasons.items())


def test_a_successor_that_is_refused_after_all_ends_the_move_before_any_eviction(site, cluster):
    site.deploy(deployment("web", 2), stateful_set("db", 3))
    limits = {"limits": [{"type": "Container", "min": {"cpu": "1"}}]}
    cluster.apply({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "big"}, "spec": limits})
    with Meter(cluster) as meter:
        assert "cannot be created" in site.drain(by_choice(), Phase.REFUSED).reason
    until(lambda: not site.released())
    assert meter.replica_seconds_lost == 0


@pytest.mark.parametrize("request_for", [by_choice, voluntary])
def test_replicas_that_can_only_be_evicted_go_one_at_a_time(site, cluster, request_for):
    site.deploy(
        stateful_set("db", 3, podManagementPolicy="Parallel"), deployment("app", 3, strategy=RECREATE)
    )
    cluster.kubelet.start_seconds = 0.2
    with Meter(cluster) as meter:
        site.drain(request_for())
    assert [workload.fewest for workload in meter.workloads.values()] == [2, 2]


def test_a_budget_that_can_never_allow_is_found_before_any_pod_is_touched(site, cluster):
    site.deploy(stateful_set("db"), budget("db", minAvailable=1), stateful_set("other", 2), deployment("web"))
    assert "budget db needs every replica" in site.drain(voluntary(), Phase.REFUSED).reason
    assert not touched(site)


def test_turns_that_do_not_fit_in_the_time_are_found_before_any_pod_is_touched(site, cluster):
    site.deploy(stateful_set("db", 7, template("db", start=2), podManagementPolicy="Parallel"))
    assert blockers(site.api, "doomed", seconds=5) and not blockers(site.api, "doomed", seconds=900)
    assert "go in turn" in site.drain(voluntary(5), Phase.REFUSED).reason
    assert not touched(site)


def test_no_pod_is_touched_by_choice_until_all_have_room(site, cluster):
    site.deploy(stateful_set("db", 3, template("db", cpu="1")), deployment("web"), spare=False)
    cluster.add_node("small", cpu=2.5)
    with site.controller():
        site.mark(by_choice(), ago=28)
        assert "no other node has room" in site.reaches(Phase.REFUSED).reason
    assert not touched(site)


def test_no_pod_is_evicted_by_choice_while_a_hand_over_may_yet_fail(site, cluster):
    site.deploy(stateful_set("db", 2), deployment("web"))
    cluster.kubelet.start_seconds = math.inf
    site.drain(by_choice(2), Phase.REFUSED)
    assert [event.kind for event in touched(site)] == ["released"]


def test_every_budget_that_will_not_allow_is_named(site, cluster):
    site.deploy(*map(deployment, ("greedy", "mixed", "unready", "freed")))
    cluster.apply(job("migrate", template("mixed", spec={"nodeName": "spare"})))
    until(lambda: cluster.serving("app=mixed", node="spare"))
    for each in cluster.pods("app in (unready, freed)"):
        mark_unready(cluster.api, each)
    cluster.apply(
        budget("greedy", minAvailable=2),
        budget("mixed", maxUnavailable=1),  # its controller cannot count a Job's pod
        budget("unready", minAvailable=1),
        budget("freed", minAvailable=1, unhealthyPodEvictionPolicy="AlwaysAllow"),
    )
    until(lambda: cluster.kubectl("get", "pdb", "-o", "json").count("DisruptionAllowed") == 4)
    assert by_app(blockers(site.api, "doomed")).keys() == {"greedy", "mixed", "unready"}
    assert by_app(blockers(site.api, "doomed", by_choice=False)).keys() == {"greedy", "mixed"}


def test_no_pod_is_evicted_while_a_budget_keeps_an_unready_one(site, cluster):
    site.deploy(deployment("web"), budget("web", minAvailable=1), stateful_set("db", 2))
    mark_unready(cluster.api, *cluster.pods("app=web"))
    until(lambda: "not Ready" in str(warnings(site.api, "doomed")))
    site.drain(voluntary(1.5), Phase.REFUSED)
    assert not touched(site)


def test_asking_a_budget_evicts_no_pod_that_is_held_back(site, cluster):
    big = stateful_set("big", 2, template("big", cpu="1"))
    site.deploy(stateful_set("db", 2), budget("db", maxUnavailable=1), big, spare=False)
    cluster.add_node("spare", cpu="500m")
    site.drain(voluntary(2.5), Phase.REFUSED)
    assert not touched(site)


def test_a_move_by_choice_survives_a_change_of_leader(site, cluster):
    site.deploy(stateful_set("db", 2))
    cluster.kubelet.start_seconds = math.inf
    with site.controller():
        site.mark(by_choice())
        (successor,) = site.successors("db")
        until(site.progress)
    site.events.clear()
    with site.controller():
        site.hears("waiting", saying="another replica")
        site.start(successor)
        site.reaches()


def test_a_move_by_choice_is_undone_when_a_pod_comes_back(site):
    drawn = {"weight": 100, "preference": {"matchExpressions": [{"key": "home", "operator": "Exists"}]}}
    spec = {
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [drawn]}},
    }
    site.deploy(annotated(stateful_set, "typha", SAFE, "true", spec=spec), labels={"home": "yes"})
    assert "comes back" in site.drain(by_choice(), Phase.REFUSED).reason
    assert len(touched(site)) == 1 and not site.told("drained")


@pytest.mark.parametrize("reliance", [service("staging"), budget("staging", minAvailable=1)])
def test_a_move_by_choice_preempts_no_pod_that_is_relied_on(site, cluster, reliance):
    low = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "low"}}
    site.deploy(low | {"value": -1}, deployment("web", 1, template("web", cpu="3")))
    staging = template("staging", cpu="3", spec={"priorityClassName": "low"})
    cluster.apply(deployment("staging", 1, staging), reliance)
    cluster.settle()
    with site.controller():
        site.mark(by_choice(), ago=30)
        assert "no other node has room" in site.reaches(Phase.REFUSED).reason
    assert not touched(site)


def test_a_revision_that_waits_is_not_rolled_out_by_choice(site, cluster):
    strategies = {"manual": {"type": "OnDelete"}, "staged": {"rollingUpdate": {"partition": 2}}}
    site.deploy(*(stateful_set(app, 2, updateStrategy=how) for app, how in strategies.items()))
    for app, how in strategies.items():
        cluster.apply(stateful_set(app, 2, template(app, start=math.inf), updateStrategy=how))
    cluster.kubectl("wait", "sts", "--all", "--for=jsonpath={.status.observedGeneration}=2")
    found = by_app(blockers(site.api, "doomed"))
    assert found.keys() == {"manual"} and "newer template" in found["manual"]


def test_a_lone_replica_that_may_be_stopped_first_is_named(site, cluster):
    rule = {"labelSelector": {"matchLabels": {"app": "zonal"}}, "topologyKey": ZONE}
    apart = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [rule]}}}
    patience = {"failed": 1, "rolling": 600}
    site.deploy(*map(deployment, patience), deployment("zonal", 1, template("zonal", spec=apart)))
    for app, seconds in patience.items():
        cluster.apply(deployment(app, 1, template(app, start=math.inf), progressDeadlineSeconds=seconds))
    # The count of pods is the last progress, and any progress takes the failure back.
    status = "jsonpath={.status.replicas} {.status.conditions[?(@.type=='Progressing')].reason}"
    until(lambda: cluster.kubectl("get", "deploy", "failed", "-o", status) == "2 ProgressDeadlineExceeded")
    assert by_app(warnings(site.api, "doomed")).keys() == {"failed", "rolling", "zonal"}
    assert by_app(blockers(site.api, "doomed")).keys() == {"failed"}


def test_the_data_of_a_deployment_that_a_taint_keeps_off_spot_blocks_a_move(site, cluster):
    tolerant = template("tolerant", spec=SCRATCH | {"tolerations": [{"key": "spot", "operator": "Exists"}]})
    fallen_back = template("pooled", spec=SCRATCH | {"nodeSelector": {"pool": "a"}})
    site.deploy(
        deployment("kept", 1, template("kept", spec=SCRATCH)),
        deployment("tolerant", 1, tolerant),
        deployment("pooled", 1, fallen_back),
        labels={"pool": "a"},
    )
    cluster.add_node("spot", labels={"eks.amazonaws.com/capacityType": "SPOT"})
    assert not blockers(site.api, "doomed")
    cluster.kubectl("taint", "node", "spot", "spot=true:NoSchedule")
    assert by_app(blockers(site.api, "doomed")).keys() == {"kept"}


def test_a_person_may_drain_a_deployment_that_its_quota_keeps_short(site, cluster):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "cap"}}
    cluster.apply(quota | {"spec": {"hard": {"pods": "2"}}})
    until(lambda: cluster.api.get("/api/v1/namespaces/default/resourcequotas/cap")["status"].get("used"))
    site.deploy(deployment("web", 2))
    cluster.apply(deployment("web", 3))
    until(lambda: "exceeded quota" in cluster.kubectl("get", "rs", "-o", "json"))
    assert "only 2 of its workload's 3" in blockers(site.api, "doomed")[0]
    with Meter(cluster) as meter:
        assert drain_node(site.api, "doomed", ordered(30), site.report).phase is Phase.DRAINED
    assert meter.outages == {}
