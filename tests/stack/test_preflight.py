"""No order of deployments leaves two stacks with one cluster."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spotkeeper.aws.custom_resource import REASON_CHARACTERS
from spotkeeper.capacity.model.served import Served
from spotkeeper.capacity.providers.stacks import parse_stack
from spotkeeper.jobs.preflight import objection
from spotkeeper_sandbox.stack.template import FUNCTION

CLUSTERS = ("prod", "Prod", "dev", "test")
LISTS = st.lists(st.sampled_from([*CLUSTERS, "all"]), max_size=3).map(",".join)


def deployed(name, clusters, status="CREATE_COMPLETE", output=None):
    raw = {"StackId": name, "StackName": name, "StackStatus": status}
    raw["Parameters"] = [{"ParameterKey": "Clusters", "ParameterValue": clusters}]
    raw["Outputs"] = [{"OutputKey": "Clusters", "OutputValue": output}] if output is not None else []
    return parse_stack(raw)


@pytest.mark.parametrize("text", ["prod,dev", " dev , prod ", "prod,,dev,", "dev,prod,dev"])
def test_a_list_reads_the_same_however_it_was_typed(text):
    assert Served.parse(text).names == {"prod", "dev"}


@pytest.mark.parametrize("text", ["", " ", "all", " ALL "])
def test_no_list_is_every_cluster(text):
    assert all(name in Served.parse(text) for name in (*CLUSTERS, ""))


@settings(derandomize=True)
@given(st.lists(st.tuples(st.sampled_from("abc"), LISTS), max_size=8))
def test_the_deployments_that_pass_never_share_a_cluster(deployments):
    stacks = {}
    for name, clusters in deployments:
        if not objection(name, Served.parse(clusters), [*stacks.values()], ()):
            stacks[name] = deployed(name, clusters)
    assert all(sum(cluster in each.served for each in stacks.values()) <= 1 for cluster in CLUSTERS)
    assert stacks or all("all" in clusters for _, clusters in deployments)


@pytest.mark.parametrize("status", ["UPDATE_IN_PROGRESS", "UPDATE_FAILED", "UPDATE_ROLLBACK_FAILED"])
@pytest.mark.parametrize("output", ["all", "prod,dev", None])
def test_a_cluster_is_not_free_while_the_update_that_drops_it_can_be_rolled_back(status, output):
    narrowing = deployed("a", "prod", status, output)
    assert "a serves dev until its update succeeds" in objection("b", Served.parse("dev"), [narrowing], [])


def test_an_update_holds_up_no_stack_of_other_clusters(stack):
    assert stack.outputs["Clusters"] == "all"
    for other in (
        deployed("a", "prod", "UPDATE_IN_PROGRESS", "prod,test"),
        deployed("a", "prod", "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS", "all"),
        deployed("a", "prod", "CREATE_IN_PROGRESS"),
    ):
        assert objection("b", Served.parse("dev"), [other], []) == ""


def test_a_refusal_about_many_clusters_keeps_its_advice_within_cloudformations_reply():
    many = ",".join(f"production-{number:08}" for number in range(100))
    for other in (deployed("a", many), deployed("a", "prod", "UPDATE_IN_PROGRESS", many)):
        assert 0 < len(objection("b", Served.parse(many), [other], [])) <= REASON_CHARACTERS


def test_two_updates_that_refused_each_other_can_both_roll_back():
    own = deployed("a", "prod,test", "UPDATE_ROLLBACK_IN_PROGRESS", "prod")
    rival = deployed("b", "prod,dev", "UPDATE_ROLLBACK_IN_PROGRESS", "dev")
    assert objection("a", Served.parse("prod"), [own, rival], ["test"]) == ""


def test_no_function_is_deployed_before_the_check_has_passed(stack):
    resources = stack.template._document["Resources"]
    waiting = {name for name, each in resources.items() if each.get("DependsOn") == "Preflight"}
    assert waiting == set(stack.template.of_type(FUNCTION)) - {"PreflightFunction"}
    assert "VpcConfig" not in stack.template.properties("PreflightFunction")
