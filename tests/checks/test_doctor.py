"""Each broken set-up makes `doctor` name its cause and its fix, and exit 1."""

import re
import socket
import threading
from base64 import b64decode

import pytest

from bench._command import on_terminal
from spotkeeper.guard.registration import REGISTRATION, guard_manifest
from spotkeeper.metrics import Metric
from spotkeeper.shares.api.webhook import WEBHOOK, webhook_manifest
from spotkeeper_sandbox.cloud import AwsError
from spotkeeper_sandbox.cluster.objects import daemon_set, deployment, pod, service, stateful_set, template
from spotkeeper_sandbox.cluster.statuses import timestamp
from spotkeeper_sandbox.waiting import until

ROLES = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
HOOK = {"LifecycleHookName": "spotkeeper", "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"}
BROKEN = []


def broken(cause, fix):
    """Its code after a `yield` mends what the next test would find."""
    return lambda breaks: BROKEN.append(pytest.param(breaks, cause, fix, id=breaks.__name__))


@broken("no group is tagged", "spotkeeper connect CLUSTER --group")
def nothing_opted_in(site):
    site.group(managed=False)


@broken("no access entry", "spotkeeper connect demo")
def no_access_entry(site):
    site.group()
    site.aws("eks").delete_access_entry(clusterName="demo", principalArn=site.outputs["DrainRoleArn"])
    until(lambda: site.run("doctor").code, "the API server to forget the token")


@broken("cannot log in", "spotkeeper connect demo")
def no_access_entry_for_admit(site):
    site.group()
    site.aws("eks").delete_access_entry(clusterName="demo", principalArn=site.outputs["AdmitRoleArn"])


@broken("may not create pods/eviction", "spotkeeper connect demo")
def old_rbac(site):
    site.group()
    role = site.cluster.api.get(f"{ROLES}/spotkeeper")
    rules = [rule for rule in role["rules"] if rule["resources"] != ["pods/eviction"]]
    site.cluster.api.patch(f"{ROLES}/spotkeeper", {"rules": rules})


@broken("cannot reach the cluster", "SubnetIds")
def unreachable_endpoint(site):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        authority = b64decode(site.cluster.certificate_authority).decode()
        site.cloud.add_cluster("private", f"https://127.0.0.1:{closed.getsockname()[1]}", authority)
        site.group(cluster="private")
        yield


@broken("EKS has no cluster dmeo", "correct the groups' tag")
def misspelt_cluster(site):
    site.group(cluster="dmeo")


@broken("no tag names its cluster", "--group pool")
def no_cluster_tag(site):
    site.group(cluster=None)


@broken("no Node in demo has the providerID", "correct the group's tag")
def members_of_another_cluster(site):
    site.group(cluster="other", tags={"spotkeeper.io/cluster": "demo"})


@broken("may not pass the nodes' role arn:aws:iam::123456789012:role/gpu", "NodeRoleArns")
def unknown_node_role(site):
    site.group(template={"IamInstanceProfile": {"Name": "gpu"}})


@broken("may not launch for this group", "service control policy")
def launches_denied(site):
    def deny(call):
        if call.name == "ec2:RunInstances":
            raise AwsError("UnauthorizedOperation", "an explicit deny", 403)

    site.group()
    with site.cloud.intercept(deny):
        yield


@broken("NotFound", "launch template")
def deleted_launch_template(site):
    site.group()
    spec = site.cloud.group(site.name)["MixedInstancesPolicy"]["LaunchTemplate"][
        "LaunchTemplateSpecification"
    ]
    site.aws("ec2").delete_launch_template(LaunchTemplateId=spec["LaunchTemplateId"])


@broken("may not use the volumes' KMS key", "KmsKeyArns")
def unknown_kms_key(site):
    key = site.aws("kms").create_key()["KeyMetadata"]["Arn"]
    disk = {"DeviceName": "/dev/xvda", "Ebs": {"Encrypted": True, "KmsKeyId": key}}
    site.group(template={"BlockDeviceMappings": [disk]})


@broken("may not use the volumes' KMS key", "KmsKeyArns")
def unknown_default_kms_key(site):
    site.group()
    site.aws("ec2").enable_ebs_encryption_by_default()
    site.aws("ec2").modify_ebs_default_kms_key_id(KmsKeyId=site.aws("kms").create_key()["KeyMetadata"]["Arn"])
    yield
    site.aws("ec2").modify_ebs_default_kms_key_id(KmsKeyId="alias/aws/ebs")


@broken("AWSServiceRoleForEC2Spot", "create-service-linked-role")
def no_spot_service_role(site):
    site.group()
    site.aws("iam").delete_service_linked_role(RoleName="AWSServiceRoleForEC2Spot")
    yield
    site.aws("iam").create_service_linked_role(AWSServiceName="spot.amazonaws.com")


@broken("10 executions", "Service Quotas")
def concurrency_of_a_new_account(site):
    site.group()
    site.monkeypatch.setattr(site.sandbox.lambdas, "concurrency", 10)


@broken("which starts reconcile, is disabled", "aws events enable-rule")
def disabled_schedule(site):
    site.group()
    target = site.sandbox.stack.functions["reconcile"].arn
    rule = site.aws("events").list_rule_names_by_target(TargetArn=target)["RuleNames"][0]
    site.aws("events").disable_rule(Name=rule)
    yield
    site.aws("events").enable_rule(Name=rule)


@broken("spotkeeper-drain did not run", "reserved concurrency")
def throttled_function(site):
    def throttle(call):
        if call.params.get("FunctionName") == site.outputs["DrainFunction"]:
            raise AwsError("TooManyRequestsException", "Rate Exceeded.", 429)

    site.group()
    with site.cloud.intercept(throttle):
        yield


@broken("Launch process is suspended", "resume-processes")
def suspended_launches(site):
    site.group()
    site.aws("autoscaling").suspend_processes(AutoScalingGroupName=site.name, ScalingProcesses=["Launch"])


@broken("on-demand-percent is 'half'", "correct")
def bad_setting(site):
    site.group(tags={"spotkeeper.io/on-demand-percent": "half"})


@broken("fallback-group spare does not exist", "--group")
def missing_fallback_group(site):
    site.group(tags={"spotkeeper.io/fallback-group": "spare"})


@broken("a second interruption handler runs", "uninstall")
def second_handler_with_no_guard(site):
    site.group()
    container = {"name": "nth", "image": "public.ecr.aws/aws-ec2/aws-node-termination-handler:v1.25.0"}
    site.cluster.apply(daemon_set("nth", template("nth", spec={"containers": [container]})))
    until(lambda: site.cluster.serving("app=nth"))
    assert (result := site.run("doctor")).code == 0 and "(default/nth), and the guard puts" in result.out
    site.cluster.api.delete(REGISTRATION)


@broken("the guard points at another address", "spotkeeper connect demo")
def guard_of_an_old_stack(site):
    site.group()
    site.cluster.apply(guard_manifest(f"{site.outputs['GuardUrl']}/guard/demo/old"))


@broken("may not get nodes", "spotkeeper connect demo")
def no_rights_for_the_guard(site):
    site.group()
    site.cluster.api.delete(f"{ROLES}/spotkeeper-guard")


@broken("does not cover nodes that another tool drains", "spotkeeper connect demo --all-nodes")
def node_group_that_is_not_opted_in(site):
    site.group()
    site.group(1, "-eks", nodegroup="workers", managed=False)


@broken("webhook is not registered", "spotkeeper connect demo")
def no_webhook(site):
    site.group()
    site.cluster.api.delete(WEBHOOK)


@broken("webhook points at another address", "spotkeeper connect demo")
def webhook_of_an_old_stack(site):
    site.group()
    site.cluster.apply(webhook_manifest(f"{site.outputs['WebhookUrl']}/admit/demo/old"))


@pytest.mark.parametrize(("breaks", "cause", "fix"), BROKEN)
def test_a_broken_set_up_fails_with_its_cause_and_fix(site, breaks, cause, fix):
    rest = breaks(site) or iter(())
    next(rest, None)
    result = site.run("doctor", "--output", "json")
    next(rest, None)

    failures = [each for each in result.json["findings"] if each["level"] == "failure"]
    assert result.code == 1
    assert [fix in each["fix"] for each in failures if cause in each["message"]] == [True]
    assert all(each["fix"] for each in result.json["findings"] if each["level"] != "ok")


def warnings_of(result):
    return {each["check"]: each["message"] for each in result.json["findings"] if each["level"] == "warning"}


def test_a_healthy_stack_passes_and_nothing_is_changed(site):
    site.group(zones=3, LifecycleHookSpecificationList=[HOOK])
    site.serve()
    site.cloud.clear_calls()

    result = site.run("doctor")

    assert result.code == 0
    assert "spotkeeper buys the replacement" in result.out
    assert "0 failures, 1 warning" in result.out and "nobody gets the alarms" in result.out
    assert site.writes() == []
    assert [call.denial for call in site.cloud.calls if not call.allowed] == []


def test_a_terminal_shows_findings_and_what_is_awaited_before_the_dry_runs_end(site):
    site.group()
    seen, shown = threading.Event(), ""

    def hold(call):
        if call.name == "ec2:RunInstances":
            seen.wait(60)

    with site.cloud.intercept(hold):
        for shown in on_terminal("doctor"):
            if "nobody gets the alarms" in shown and "checking a launch for 1 pool" in shown:
                seen.set()

    assert seen.is_set() and "Ready for an interruption" in shown


def test_pools_that_launch_alike_share_their_dry_runs(site):
    site.group(1)
    site.group(1, "-unlike")
    policy = site.cloud.group(site.name)["MixedInstancesPolicy"]
    policy["LaunchTemplate"]["LaunchTemplateSpecification"].pop("LaunchTemplateName", None)
    site.group(1, "-alike", MixedInstancesPolicy=policy)
    site.cloud.clear_calls()

    findings = site.run("doctor", "--output", "json").json["findings"]

    assert [each["level"] for each in findings if each["check"] == "launch"] == ["ok"] * 3
    assert sum(call.name == "ec2:RunInstances" for call in site.cloud.calls) == 2


def test_a_workload_that_would_have_an_outage_is_a_warning_with_the_price_of_its_fix(site):
    site.group(1)
    site.serve(1)
    assert "Ready for an interruption" in site.run("doctor").out
    site.cluster.apply(deployment("worker", 1, template("worker", grace=60)))
    site.cluster.settle()
    [node] = site.cluster.api.items("/api/v1/nodes")
    late = {"type": "Ready", "status": "True", "lastTransitionTime": timestamp(ago=-150)}
    site.cluster.api.patch(
        f"/api/v1/nodes/{node['metadata']['name']}/status", {"status": {"conditions": [late]}}
    )

    result = site.run("doctor")

    assert result.code == 0 and "Ready for an interruption" not in result.out
    assert "Set up, but an interruption would cause an outage" in result.out
    assert re.search(r"would take down 2 workloads: default/worker for \d+ s, default/web for", result.out)
    assert re.search(r"headroom=1 .* 1 spare node, about \$\d+ a month.* on-rebalance=replace", result.out)


def test_a_workload_that_may_have_an_outage_keeps_the_stack_from_being_called_ready(site):
    site.group(1)
    site.serve(1)
    [node] = site.cluster.api.items("/api/v1/nodes")
    linux = {"metadata": {"labels": {"kubernetes.io/os": "linux"}}}
    site.cluster.api.patch(f"/api/v1/nodes/{node['metadata']['name']}", linux)
    site.cluster.add_node("windows", labels={"kubernetes.io/os": "windows"})

    assert "Set up, but what an interruption would cost is unknown" in site.run("doctor").out


def test_a_weak_group_passes_with_warnings_unless_strict(site):
    members = site.group(types={"m5.large": 2}, size=4, tags={"spotkeeper.io/on-demand-fallback": "no"})
    site.aws("ec2").delete_tags(Resources=[members[0].id], Tags=[{"Key": "spotkeeper.io/managed"}])

    result = site.run("doctor", "-o", "json")

    assert result.code == 0
    assert warnings_of(result).keys() == {"alarms", "types", "hook", "fallback", "instance-tags"}
    assert members[0].id in warnings_of(result)["instance-tags"]
    assert "since it counts weights" in result.out
    assert site.run("doctor", "--strict").code == 1


def test_hooks_that_are_not_ours_or_not_there_or_too_short_are_named(site):
    theirs = [HOOK | {"LifecycleHookName": "upload-logs", "HeartbeatTimeout": 900}]
    site.group(1, LifecycleHookSpecificationList=theirs, tags={"spotkeeper.io/hooks": "uplaod-logs"})
    site.group(1, "-both", LifecycleHookSpecificationList=[HOOK, *theirs])

    found = {
        (each["pool"], each["check"]): each for each in site.run("doctor", "-o", "json").json["findings"]
    }

    for pool, check, level, message, fix in [
        (site.name, "hook", "warning", "no terminate hook of ours", "spotkeeper connect demo"),
        (site.name, "other-hook", "warning", "upload-logs", "spotkeeper.io/hooks=uplaod-logs upload-logs"),
        (site.name, "hooks", "warning", "uplaod-logs", "the group has upload-logs"),
        (f"{site.name}-both", "other-hook", "note", "900 s", "spotkeeper.io/hooks=upload-logs"),
        (f"{site.name}-both", "hook-seconds", "warning", "upload-logs limits a drain to 900 s", "CONTINUE"),
    ]:
        each = found[pool, check]
        assert each["level"] == level and message in each["message"] and fix in each["fix"]


def test_only_workloads_that_are_on_spot_and_unfit_for_it_are_named(site):
    members = site.group(on_demand_percent=50)
    on = {each.market: {"nodeName": site.node_of(each)} for each in members}
    site.cluster.apply(
        stateful_set("db", 1, template("db", spec=on["spot"])),
        stateful_set("safe-db", 1, template("safe-db", spec=on["on-demand"])),
        deployment("slow", 2, template("slow", grace=121, spec=on["spot"])),
        deployment("web", 1, template("web", grace=120, spec=on["spot"])),
        daemon_set("logs", template("logs", grace=300)),
        pod("scratch", **on["spot"]),
    )
    spot = {"nodeSelector": {"kubernetes.io/hostname": on["spot"]["nodeName"]}}
    meshed = template("meshed", annotations={"linkerd.io/inject": "enabled"}, spec=spot)
    site.cluster.apply(
        deployment("meshed", 1, meshed),
        deployment("recreated", 2, template("recreated", spec=on["spot"]), strategy={"type": "Recreate"}),
        *(service(each) for each in ("meshed", "recreated", "db", "plain")),
        deployment("plain", 1, template("plain", spec=spot)),
        deployment("noted", 0, template("noted", annotations={"spotkeeper.io/spot-percent": "70"})),
    )
    site.cluster.apply(deployment("dns", 1, template("dns", spec=on["spot"])), namespace="kube-system")
    site.cluster.settle()

    found = warnings_of(site.run("doctor", "-o", "json"))

    named = {
        check: found[check].rpartition(": ")[2] for check in ("stateful", "grace", "tooling", "bare-pods")
    }
    assert named == {
        "stateful": "default/db",
        "grace": "default/slow",
        "tooling": "kube-system/dns",
        "bare-pods": "default/scratch",
    }
    assert "Deployment default/noted (spotkeeper.io/spot-percent is an annotation" in found["shares"]
    assert re.findall(
        r"default/(\w+): .*? as (a service mesh|it cannot be handed over)", found["requests"]
    ) == [
        ("meshed", "a service mesh"),
        ("recreated", "it cannot be handed over"),
    ]


def test_what_the_user_may_not_read_is_a_warning_and_the_rest_is_still_checked(site):
    def deny(call):
        if call.service == "iam":
            raise AwsError("AccessDenied", "not authorized", 403)

    site.group(template={"IamInstanceProfile": {"Name": "gpu"}})
    with site.cloud.intercept(deny):
        result = site.run("doctor")

    assert "could not check the spot service role" in result.out
    assert "may not launch for this group" in result.out and result.code == 1


def test_a_tag_cannot_drive_the_terminal(site):
    site.group(suffix="[red]\x9b2J", tags={"spotkeeper.io/placement": "[/bold]"})

    result = site.run("doctor")

    assert "[red] 2J" in result.out and "'[/bold]'" in result.out and "\x9b" not in result.out


def test_the_audit_calls_every_function_and_reports_failures_and_savings_and_writes_only_its_history(site):
    site.group(template={"IamInstanceProfile": {"Name": "gpu"}})
    site.group(suffix="-sound")
    site.cluster.apply(deployment("typo", 0, template("typo", labels={"spotkeeper.io/spot_percent": "70"})))
    lambdas, logs = site.sandbox.lambdas, site.sandbox.logs
    lambdas.invocations.clear()
    site.cloud.clear_calls()

    assert lambdas.invoke("reconcile", {"action": "audit"}).error is None

    assert {each.function for each in lambdas.invocations} == lambdas.functions.keys() - {"preflight"}
    assert [line.fields["pool"] for line in logs.lines("check_failed", check="launch")] == [site.name]
    assert logs.samples(Metric.CHECKS_FAILED)[-1].value == 1
    assert "default/typo" in logs.lines("share_ignored")[-1].fields["reason"]
    assert (
        logs.samples(Metric.SAVINGS_PER_HOUR)[-1].value
        == site.run("status", "-o", "json").json["savings_per_hour"]
    )
    written = [
        call.params.get("Item", {}).get("pk") for call in site.cloud.calls if call.name in site.writes()
    ]
    assert {each and each["S"] for each in written} == {"sample", "day"}
