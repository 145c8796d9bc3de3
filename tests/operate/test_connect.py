"""Connecting a cluster, and leaving it or removing the stack with nothing stranded."""

import json
import math
from base64 import b64decode
from dataclasses import replace
from functools import partial

import pytest
import yaml
from botocore.exceptions import ClientError

from spotkeeper.aws.session import Aws
from spotkeeper.aws.table import Table
from spotkeeper.capacity.store import Store
from spotkeeper.checks import functions
from spotkeeper.checks.findings import Checklist
from spotkeeper.drain.api import marks, pods
from spotkeeper.guard.registration import REGISTRATION
from spotkeeper.jobs import uninstall
from spotkeeper.kube.model.pods import RELEASED, Pod
from spotkeeper.kube.model.workloads import Deployment, ReplicaSet
from spotkeeper.names import HOOK, KUBECONFIG_SECRETS, MANAGED_TAG, NODE_POOL_LABEL
from spotkeeper.nodes.spotpools import SPOTPOOLS
from spotkeeper.operate import manifests
from spotkeeper.operate.enrolment import TERMINATING
from spotkeeper.shares.api.webhook import WEBHOOK
from spotkeeper_sandbox.cloud import AwsError
from spotkeeper_sandbox.waiting import until
from spotkeeper_sandbox.web import PUBLIC_AUTHORITY
from tests.operate.site import ask_custom_resource

EVERYTHING = manifests.wanted("url", "url")


def installed(site):
    return [each["kind"] for each in EVERYTHING if site.cluster.api.find(manifests.path(each))]


def disconnect(site):
    assert site.run("connect", "demo", "--undo").code == 0
    until(lambda: not installed(site))


def test_connecting_makes_a_bare_cluster_pass_and_repeats_without_a_change(site):
    disconnect(site)
    members = site.group(managed=False)

    first = site.run("connect", "demo", "--group", site.name, "--hook", "-o", "json")
    site.cloud.clear_calls()
    again = site.run("connect", "demo", "--group", site.name, "--hook", "-o", "json")

    assert (first.code, again.code, site.writes()) == (0, 0, [])
    assert {change["did"] for change in first.json["changes"]} == {"created", "tagged"}
    assert {change["did"] for change in again.json["changes"]} == {"unchanged"}
    assert all(site.cloud.instance(each.id).tags[MANAGED_TAG] == "true" for each in members)
    assert site.sandbox.webhook_url("demo") not in first.out
    assert site.sandbox.guard_url("demo") not in first.out and len(installed(site)) == len(EVERYTHING)
    result = site.run("doctor")
    assert result.code == 0 and "0 failures, 1 warning" in result.out  # that nobody gets the alarms


THEIRS = {"LifecycleHookName": "drain", "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"}


@pytest.mark.parametrize(
    ("group", "flags", "typed", "hooks"),
    [
        ({}, [], None, ["spotkeeper-drain"]),
        ({}, ["--no-hook", "--yes"], None, []),
        ({"tags": {"spotkeeper.io/dry-run": "true"}}, [], None, []),
        ({"LifecycleHookSpecificationList": [THEIRS]}, [], "", ["drain", "spotkeeper-drain"]),
        (
            {"LifecycleHookSpecificationList": [THEIRS], "tags": {"spotkeeper.io/hooks": "drain"}},
            [],
            "",
            ["drain"],
        ),
    ],
)
def test_a_group_gets_a_hook_of_ours_unasked_unless_that_is_declined(site, group, flags, typed, hooks):
    site.group(1, managed=False, **group)
    printed = site.run("connect", "demo", "--group", site.name, *flags, "--print").out
    assert site.run("connect", "demo", "--group", site.name, *flags, typed=typed).code == 0
    assert site.hooks() == hooks
    assert ("put-lifecycle-hook" in printed) == ("spotkeeper-drain" in hooks)


def test_yes_alone_neither_covers_other_nodes_nor_suspends_rebalancing(site):
    site.group(managed=False, zones=3)
    site.group(1, "-other", managed=False, labels={NODE_POOL_LABEL: "default"})

    result = site.run("connect", "demo", "--group", site.name, "--yes", typed="y\ny\n")

    assert "AZRebalance stays on" in result.out and "only --all-nodes covers" in result.err
    assert site.cloud.group(site.name)["SuspendedProcesses"] == []


def test_a_misspelt_opt_out_is_replaced_and_a_missing_cluster_tag_is_added(site):
    site.group(managed=False, cluster=None, tags={"Spotkeeper.io/Managed": "false"})
    site.run("connect", "demo", "--group", site.name)
    assert site.tags() == {MANAGED_TAG: "true", "spotkeeper.io/cluster": "demo"}


def test_wrong_names_are_refused_before_anything_changes(site, tmp_path):
    site.group(managed=False, cluster="other")
    site.cloud.add_cluster("elsewhere", "https://127.0.0.1:1", PUBLIC_AUTHORITY.cert_pem.bytes().decode())
    site.cloud.clear_calls()
    for arguments, message in [
        (["dmeo"], "EKS has no cluster dmeo here (it has demo"),
        (["demo", "--group", "nope"], "no Auto Scaling group nope"),
        (["demo", "--group", site.name], "is tagged for the cluster other"),
        (["demo", "--stack", "nope"], "no stack nope in us-east-1"),
        (["demo", "--kubeconfig", tmp_path / "absent"], "cannot use the kubeconfig"),
        (["elsewhere", "--kubeconfig", site.cluster.kubeconfig], "which is not the cluster elsewhere"),
    ]:
        result = site.run("connect", *arguments)
        assert (result.code, result.out) == (1, "") and message in result.err
    assert site.writes() == []


def test_a_user_whose_token_is_refused_gets_in_by_the_default_kubeconfig_of_that_cluster(site):
    site.cloud.add_role("deployer", [{"Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}])
    for name, value in site.cloud.env("deployer").items():
        site.monkeypatch.setenv(name, value)

    result = site.run("connect", "demo", "-o", "json")
    context, server = site.cluster.name, site.cluster.url
    assert result.code == 0 and result.err.startswith(f"Cluster: demo, context {context}, server {server}\n")
    assert (result.json["context"], result.json["server"]) == (context, server)
    site.monkeypatch.setenv("KUBECONFIG", "/dev/null")
    assert "your own EKS token does not get into demo" in site.run("connect", "demo").err


def test_a_cluster_that_takes_no_access_entries_is_told_how_to(site):
    authority = b64decode(site.cluster.certificate_authority).decode()
    site.cloud.add_cluster(
        "old", site.cluster.url, authority, accessConfig={"authenticationMode": "CONFIG_MAP"}
    )

    result = site.run("connect", "old", "--kubeconfig", site.cluster.kubeconfig)

    assert (result.code, result.out) == (1, "") and "aws eks update-cluster-config --name old" in result.err


def test_a_cluster_outside_eks_is_connected_once_each_function_has_a_login_of_its_own(site):
    disconnect(site)
    arguments = ("connect", "kops.example", "--kubeconfig", site.cluster.kubeconfig)
    drains, guards, admits = (
        f"spotkeeper/{each}kubeconfig/kops.example" for each in ("", "guard-", "admit-")
    )
    secrets = site.aws("secretsmanager")

    def kubeconfig(group):
        config = json.loads(site.cluster.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": group}
        return json.dumps(config)

    def check_admit():
        (found,) = functions.ask(Aws(), site.outputs["AdmitFunction"], Checklist(clusters=("kops.example",)))
        return found.level, admits in found.fix

    by_entry = site.cluster.authenticate
    site.monkeypatch.setattr(
        site.cluster,
        "authenticate",
        lambda token: (
            {"username": token, "groups": [token]} if token in KUBECONFIG_SECRETS else by_entry(token)
        ),
    )
    for secret, group in ((drains, "spotkeeper"), (guards, "spotkeeper-guard")):
        result = site.run(*arguments)
        assert result.code == 1 and f"store a kubeconfig in the secret {secret}" in result.out
        assert not site.cluster.api.find(REGISTRATION)
        secrets.create_secret(Name=secret, SecretString=kubeconfig(group))
    assert site.run(*arguments).code == 0 and site.entries() == []
    assert site.cluster.api.find(REGISTRATION)

    assert f"store a kubeconfig in the secret {admits}" in site.run("doctor", "kops.example").out
    assert check_admit() == ("failure", True)
    secrets.create_secret(Name=admits, SecretString=kubeconfig("spotkeeper"))
    assert check_admit() == ("warning", True)
    secrets.put_secret_value(SecretId=admits, SecretString=kubeconfig("spotkeeper-admit"))
    assert check_admit() == ("ok", False)

    for function, own in {"drain": drains, "reconcile": drains, "guard": guards, "admit": admits}.items():
        as_function = site.aws("secretsmanager", site.sandbox.stack.functions[function].role)
        assert as_function.get_secret_value(SecretId=own)["SecretString"]
        for other in {drains, guards, admits} - {own}:
            with pytest.raises(ClientError, match="AccessDenied"):
                as_function.get_secret_value(SecretId=other)


def test_printed_manifests_apply_and_printing_changes_nothing(site):
    disconnect(site)
    site.cloud.clear_calls()

    result = site.run("connect", "demo", "--print")

    assert (site.writes(), installed(site)) == ([], [])
    assert f"--principal-arn {site.outputs['DrainRoleArn']} --kubernetes-groups spotkeeper" in result.out
    site.cluster.kubectl("apply", "-f", "-", stdin=result.out)
    assert installed(site) == [each["kind"] for each in yaml.safe_load_all(result.out)]


def start_a_stuck_move(site):
    """A replacement is bought, and the old node is cordoned, its pod released to a successor that hangs."""
    (old,) = site.group(1, tags={"spotkeeper.io/on-demand-percent": "100"})
    site.serve(1)
    site.cluster.kubelet.start_seconds = math.inf
    site.sandbox.lambdas.send("reconcile", {})
    until(lambda: site.cluster.pods(RELEASED), "the pod to be released")
    site.sandbox.lambdas.functions["reconcile"].kill()
    site.aws("dynamodb").update_item(  # as if its lease had run out
        TableName=site.outputs["TableName"],
        Key={"pk": {"S": "ledger"}, "sk": {"S": site.name}},
        UpdateExpression="REMOVE holder, held_until",
    )
    site.cluster.kubelet.start_seconds = 0
    return old


def assert_nothing_is_stranded(site, old):
    bought = [each for each in site.cloud.instances() if each.launched_at > old.launched_at]
    assert bought and not any(each.alive for each in bought)
    assert [each.id for each in site.cloud.instances(site.name)] == [old.id]
    assert site.cloud.group(site.name)["DesiredCapacity"] == 1
    assert not site.cluster.node(site.node_of(old))["spec"].get("unschedulable")
    assert site.cluster.pods(RELEASED) == [] and marks.marked_nodes(site.cluster.api) == []
    assert site.cluster.serving("app=web")


def test_undo_takes_back_a_move_under_way_and_then_removes_everything(site):
    old = start_a_stuck_move(site)
    site.run("connect", "demo", "--group", site.name, "--hook")

    assert site.run("connect", "demo", "--undo").code == 0

    assert_nothing_is_stranded(site, old)
    until(lambda: not installed(site))
    assert (site.entries(), site.hooks()) == ([], [])
    assert MANAGED_TAG not in {*site.tags(), *site.cloud.instance(old.id).tags}
    conditions = site.cluster.node(site.node_of(old))["status"]["conditions"]
    assert marks.EXPIRED not in [each["type"] for each in conditions]
    assert site.run("connect", "demo", "--undo", "-o", "json").json["changes"] == []


def test_undo_of_one_group_leaves_the_rest_and_connecting_again_lets_it_move(site):
    site.group()
    site.group(suffix="-other")

    assert site.run("connect", "demo", "--undo", "--group", site.name).code == 0

    assert len(site.entries()) == 4 and len(installed(site)) == len(EVERYTHING)
    assert [pool["name"] for pool in site.run("status", "-o", "json").json["pools"]] == [f"{site.name}-other"]
    site.run("connect", "demo", "--group", site.name)
    assert Store(Table(Aws(), site.outputs["TableName"])).state(site.name).uninstalling_until == 0


def test_undo_forgets_a_deleted_cluster_whose_nodes_were_all_covered(site):
    store = Store(Table(Aws(), site.outputs["TableName"]))
    store.cover_all_nodes("gone", True)

    assert "EKS has no cluster gone" in site.run("connect", "gone", "--undo").err
    assert "gone" in store.whole_clusters()
    assert site.run("connect", "gone", "--undo", "--yes").code == 0
    assert "gone" not in store.whole_clusters()


def test_undo_deletes_spotpools_only_when_told_to(site):
    spotpool = {"apiVersion": "spotkeeper.io/v1alpha1", "kind": "SpotPool", "metadata": {"name": "mine"}}
    until(lambda: site.cluster.api.find(SPOTPOOLS))
    site.cluster.api.create(SPOTPOOLS, spotpool)

    assert "which holds mine" in site.run("connect", "demo", "--undo").out
    until(lambda: installed(site) == ["CustomResourceDefinition"])
    site.run("connect", "demo", "--undo", "--yes")
    until(lambda: not installed(site))


def test_undo_cleans_up_after_a_deleted_stack_once_told_that_it_is_deleted(site):
    site.group()
    site.cloud.add_role("person", [])
    site.cloud.grant_access("demo", "person", ["people"])

    assert "if it has been deleted give --yes" in site.run("connect", "demo", "--undo", "--stack", "gone").err
    assert len(site.entries()) == 5
    assert site.run("connect", "demo", "--undo", "--stack", "gone", "--yes").code == 0

    (kept,) = site.entries()
    site.aws("eks").delete_access_entry(clusterName="demo", principalArn=kept)
    assert kept.endswith("/person") and MANAGED_TAG not in site.tags()
    until(lambda: not installed(site))


def test_undo_waits_for_an_interrupted_node_to_be_seen_off(site):
    (old,) = site.group(1)
    site.cloud.interrupt([old.id], notice=3)
    until(lambda: Store(Table(Aws(), site.outputs["TableName"])).departures())

    assert site.run("connect", "demo", "--undo").code == 0

    assert not site.cloud.instance(old.id).alive and len(site.cloud.instances(site.name)) == 1
    assert marks.marked_nodes(site.cluster.api) == []


@pytest.fixture
def cloudformation(site):
    return partial(ask_custom_resource, site.sandbox, "reconcile")


def test_deleting_the_stack_takes_back_a_move_under_way(site, cloudformation):
    old = start_a_stuck_move(site)
    assert cloudformation("Delete")["Status"] == "SUCCESS"
    assert_nothing_is_stranded(site, old)


def test_deleting_the_stack_gives_back_a_pod_that_was_released_for_its_share(site, cloudformation):
    site.group(1)
    site.group(1, suffix="-lost", cluster="deleted")  # which must not block the deletion
    site.serve(1)
    api, apps = site.cluster.api, "/apis/apps/v1/namespaces/default"
    owners = (
        ReplicaSet.parse(next(api.items(f"{apps}/replicasets"))),
        Deployment.parse(api.get(f"{apps}/deployments/web")),
    )
    pods.release(api, Pod.parse(site.cluster.pods("app=web")[0]), *owners, keep_until=2e10)

    assert cloudformation("Delete")["Status"] == "SUCCESS"
    assert site.cluster.pods(RELEASED) == []


def test_deleting_the_stack_removes_our_hook_and_webhooks_and_waits_for_none_that_it_cannot(
    site, cloudformation
):
    def hooks(*names):
        listed = [{"LifecycleHookName": name, "LifecycleTransition": TERMINATING} for name in names]
        return {"LifecycleHookSpecificationList": listed}

    def deny(call):
        if (
            call.name == "autoscaling:DeleteLifecycleHook"
            and call.params["AutoScalingGroupName"] != site.name
        ):
            raise AwsError("AccessDenied", "not authorized", 403)

    site.group(1, **hooks(HOOK, "upload-logs"))
    site.group(1, "-lost", cluster="deleted", **hooks(HOOK))
    registered = partial(map, site.cluster.api.find, (REGISTRATION, WEBHOOK))
    assert all(registered())

    with site.cloud.intercept(deny):
        assert cloudformation("Delete")["Status"] == "SUCCESS"

    assert site.hooks() == ["upload-logs"] and not any(registered())
    logged = {line.fields["reason"].partition(",")[0] for line in site.sandbox.logs.lines("left_behind")}
    assert logged >= {"the webhooks of deleted", f"the terminate hook of {site.name}-lost"}


def test_creating_or_updating_the_stack_only_fits_the_throttles_and_keeps_the_resources_id(
    site, cloudformation
):
    site.group()
    site.cloud.clear_calls()
    guard = site.sandbox.triggers.throttle("guard")
    before = (guard.burst, guard.rate)
    with site.monkeypatch.context() as small:
        small.setattr(site.sandbox.lambdas, "concurrency", 10)
        created = cloudformation("Create")
        updated = cloudformation("Update", PhysicalResourceId=created["PhysicalResourceId"])
        said = site.run("doctor").out
    assert created == updated and created["Status"] == "SUCCESS"
    assert site.writes() == ["apigatewayv2:UpdateStage"] * 2
    assert "warn  the webhooks yield to drain and compensate: guard takes 2 at once" in said

    site.sandbox.lambdas.invoke("reconcile", {"action": "audit"})  # the quota has been raised
    assert (guard.burst, guard.rate) == before


def test_an_uninstall_that_cannot_finish_says_so_and_how_to_go_on(site, cloudformation):
    def deny(call):
        if call.name == "autoscaling:DescribeAutoScalingGroups":
            raise AwsError("AccessDenied", "not authorized", 403)

    function = site.sandbox.lambdas.functions["reconcile"]
    short = replace(function.definition, timeout=uninstall.REPLY_SECONDS)
    site.monkeypatch.setattr(function, "definition", short)
    with site.cloud.intercept(deny):
        reply = cloudformation("Delete")

    assert reply["Status"] == "FAILED"
    assert "AccessDenied" in reply["Reason"] and "--retain-resources WindDown" in reply["Reason"]
