"""Whatever is sent to the two webhooks, their real handlers answer within their timeouts, and do no harm."""

import json
from base64 import b64decode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spotkeeper.drain.api import marks
from spotkeeper.guard import model
from spotkeeper.shares.policy import admission
from spotkeeper_sandbox.cluster import objects
from spotkeeper_sandbox.sandbox import CLUSTER, Sandbox
from tests.guard.estate import make_guard_patient, review
from tests.guard.fuzzing import ODD, SECRET, changed, fuzz, response_to, seeded, texts
from tests.shares.scenes import shared

EXAMPLES = 60


@pytest.fixture(scope="module")
def sandbox(module_cluster):
    """Two covered nodes, each with a pod that could be handed over. The second is cordoned."""
    with Sandbox(module_cluster, webhook=True, functions=False) as sandbox:
        for name in ("guard", "admit"):
            sandbox.lambdas.add(sandbox.stack.functions[name])
        make_guard_patient(sandbox)
        sandbox.cloud.serve("lambda", "Invoke", lambda call: {"StatusCode": 202})  # no drain moves the pods
        for name in ("open", "closed"):
            (machine,) = sandbox.add_group(name, 1, on_demand_percent=0)
            here = {"nodeSelector": {"sandbox.spotkeeper.io/group": name}}
            module_cluster.apply(objects.deployment(name, 1, objects.template(name, spec=here)))
        module_cluster.settle()
        module_cluster.kubectl("cordon", machine.private_dns)
        yield sandbox
        assert SECRET not in str(sandbox.logs.lines())


def pod_and_node(sandbox, app):
    (pod,) = sandbox.cluster.pods(f"app={app}")
    return pod, sandbox.cluster.node(pod["spec"]["nodeName"])


def marks_on(*items):
    return [(each["metadata"].get("annotations"), each["metadata"]["labels"], each["spec"]) for each in items]


def eviction_of(pod, node):
    """It also claims that the pod is on that node, and that the node is closed."""
    asked = review(
        pod, "eks:node-manager", gracePeriodSeconds=5, preconditions={"uid": pod["metadata"]["uid"]}
    )
    asked["request"] |= {"dryRun": False, "oldObject": {"kind": "Node", "spec": node["spec"]}}
    asked["request"]["object"]["spec"] = {"nodeName": node["metadata"]["name"], "unschedulable": True}
    asked["request"]["object"]["metadata"]["annotations"] = {"token": SECRET}
    return asked


def test_no_request_puts_off_an_eviction_from_an_open_node(sandbox, examples=EXAMPLES, sweep=False):
    url, before, answers = sandbox.guard_url(CLUSTER), pod_and_node(sandbox, "open"), set()

    def ask(event):
        response = response_to(sandbox, "guard", url, event)
        answers.add(response and (response["allowed"], "warnings" in response))

    fuzz(ask, eviction_of(before[0], pod_and_node(sandbox, "closed")[1]), model.MOST_BYTES, examples, sweep)
    assert answers == {None, (True, False)}
    assert marks_on(*pod_and_node(sandbox, "open")) == marks_on(*before)


def test_on_a_closed_node_only_a_real_eviction_of_its_pod_is_put_off(sandbox, examples=EXAMPLES, sweep=False):
    url, (pod, node), answers = sandbox.guard_url(CLUSTER), pod_and_node(sandbox, "closed"), set()

    def ask(event):
        marks.end_deferral(
            sandbox.cluster.api, sandbox.cluster.node(node["metadata"]["name"]), keep_record=False
        )
        response = response_to(sandbox, "guard", url, event)
        answers.add(response and (response["allowed"], "warnings" in response))
        if response and not response["allowed"]:
            body = b64decode(event["body"]) if event.get("isBase64Encoded") else event["body"]
            asked = json.loads(body)["request"]
            assert (asked["namespace"], asked["name"]) == ("default", pod["metadata"]["name"])
            assert not asked.get("dryRun")
            assert (response["uid"], response["status"]["code"]) == (asked["uid"], 429)
            # With no drain at work, the guard would soon let every eviction pass.
            marks.end_deferral(sandbox.cluster.api, pod_and_node(sandbox, "closed")[1], keep_record=False)

    ask({"body": json.dumps(changed(eviction_of(pod, node), ("request", "dryRun"), True))})
    fuzz(ask, eviction_of(pod, node), model.MOST_BYTES, examples, sweep)
    assert answers == {None, (True, False), (False, False)}


def new_pod(sandbox, kind):
    pods = shared(70, 1, annotations={"token": SECRET})
    make = objects.replica_set if kind == "ReplicaSet" else objects.stateful_set
    sandbox.cluster.apply(make("web", 0, pods))
    pod = objects.pod("web-3", pods)
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": "web", "uid": "1", "controller": True}
    pod["metadata"]["ownerReferences"] = [owner]
    pod["spec"] = {"affinity": {"nodeAffinity": {admission.PREFERRED: [{"weight": 1}]}}, "nodeSelector": {}}
    return {"request": {"uid": "1", "operation": "CREATE", "namespace": "default", "object": pod}}


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet"])
def test_every_pod_is_admitted_with_nothing_but_additions(sandbox, kind, examples=EXAMPLES, sweep=False):
    url, patched = sandbox.webhook_url(CLUSTER), set()

    def ask(event):
        response = response_to(sandbox, "admit", url, event)
        patched.add(response and "patch" in response)
        if response:
            assert response["allowed"]
            assert {step["op"] for step in json.loads(b64decode(response.get("patch", "W10=")))} <= {"add"}

    fuzz(ask, new_pod(sandbox, kind), admission.MOST_BYTES, examples, sweep)
    assert patched >= {None, True}


@pytest.mark.parametrize("function", ["guard", "admit"])
def test_no_other_path_is_answered(sandbox, function):
    names = texts | st.sampled_from([CLUSTER, *(each for each in ODD if isinstance(each, str))])

    @seeded(30)
    @given(names, names)
    def ask(cluster, secret):
        call = sandbox.lambdas.invoke(function, {"pathParameters": {"cluster": cluster, "secret": secret}})
        assert call.result["statusCode"] == 404

    ask()
