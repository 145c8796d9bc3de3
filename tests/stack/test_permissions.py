"""Least privilege both ways, and secrets that stay secret."""

import json
from contextlib import closing
from functools import cache

import botocore.session
import pytest
from botocore import xform_name
from botocore.exceptions import ClientError

from scripts.build_layer import ROOT
from spotkeeper.names import MANAGED_TAG, NODE_POOL_LABEL, POOL_TAG
from spotkeeper_sandbox.cloud.calls import Need
from spotkeeper_sandbox.cloud.iam import Principal
from spotkeeper_sandbox.cloud.permissions import ACTIONS, PREFIXES
from spotkeeper_sandbox.stack.resources import Stack
from tests.stack.reach import aws_words
from tests.stack.story import KUBE_TOKEN, SLACK_PATH

FUNCTIONS = ("drain", "compensate", "reconcile", "admit", "guard")
ON_OUR_BEHALF = {
    "Lambda writes the logs": ("logs:",),
    "Lambda sends a failed event to its destination": ("sqs:SendMessage",),
    "Lambda joins a VPC": ("ec2:DescribeSubnets", "NetworkInterface", "PrivateIpAddresses"),
    "CloudFormation lists the stacks to describe": ("cloudformation:ListStacks",),
    "a fleet launches with its caller's rights": ("ec2:RunInstances", "iam:PassRole", "ssm:", "kms:"),
}
# Compensate shares the swap with reconcile, but names no member as emptied, so it only ever detaches.
# The guard shares the others' context, but is given no topic.
NEVER_REACHED = {"compensate": {"autoscaling:TerminateInstanceInAutoScalingGroup"}, "guard": {"sns:Publish"}}
NAMESAKES = {"autoscaling:DescribeLoadBalancers"}  # we call Elastic Load Balancing's


def allowed_actions(stack, function):
    role = stack.template.properties(f"{function.title()}Role")
    managed = [
        stack.template.properties(name)
        for name in stack.template.of_type("AWS::IAM::ManagedPolicy")
        if stack.attributes(name)["Ref"] in role.get("ManagedPolicyArns", ())
    ]
    statements = (
        each for policy in role["Policies"] + managed for each in policy["PolicyDocument"]["Statement"]
    )
    listed = (statement["Action"] for statement in statements)
    return {action for each in listed for action in ([each] if isinstance(each, str) else each)}


@cache
def called_actions(function):
    words, session = aws_words(function), botocore.session.get_session()
    return {
        ACTIONS.get(f"{api}:{operation}", f"{PREFIXES.get(api, api)}:{operation}")
        for api in words & set(session.get_available_services())
        for operation in session.get_service_model(api).operation_names
        if xform_name(operation) in words
    } - NAMESAKES


@pytest.mark.parametrize("function", [*FUNCTIONS, "preflight"])
def test_every_call_in_a_functions_code_is_allowed(stack, function):
    assert called_actions(function) - allowed_actions(stack, function) <= NEVER_REACHED.get(function, set())


@pytest.mark.parametrize("function", [*FUNCTIONS, "preflight"])
def test_every_allowed_action_is_in_the_functions_code_or_used_by_aws_on_its_behalf(stack, function):
    parts = [part for listed in ON_OUR_BEHALF.values() for part in listed]
    unused = allowed_actions(stack, function) - called_actions(function)
    assert {action for action in unused if not any(part in action for part in parts)} == set()


def test_every_call_of_a_broad_run_was_allowed_and_was_foreseen_in_the_code(story):
    roles = {definition.role: name for name, definition in story.sandbox.stack.functions.items()}
    made = {
        (roles[call.principal], ACTIONS.get(call.name, call.name).partition(":")[2])
        for call in story.calls
        if call.principal in roles
    }
    foreseen = {(name, action.partition(":")[2]) for name in FUNCTIONS for action in called_actions(name)}
    assert [call.denial for call in story.denied] == []
    assert {name for name, _ in made} == set(FUNCTIONS)
    assert made - foreseen == set()


@pytest.fixture(scope="module")
def strangers(cloud):
    """An instance of a group that did not opt in."""
    cloud.add_group("ours", 1)
    cloud.add_group("privileged", 0, min_size=0, template={"IamInstanceProfile": {"Name": "admin"}})
    return cloud.add_group("theirs", 2, managed=False)[0].id


def refusal(cloud, role, service, operation, **request):
    """The error's code. A fleet gives its refusals in its reply."""
    try:
        reply = getattr(cloud.client(service, role), operation)(**request)
    except ClientError as error:
        return error.response["Error"]["Code"]
    return next((error["ErrorCode"] for error in reply.get("Errors", [])), None)


def fleet(cloud, group, tags):
    launch = cloud.group(group)["MixedInstancesPolicy"]["LaunchTemplate"]["LaunchTemplateSpecification"]
    specification = {"LaunchTemplateId": launch["LaunchTemplateId"], "Version": "$Latest"}
    return {
        "Type": "instant",
        "TargetCapacitySpecification": {"TotalTargetCapacity": 1, "DefaultTargetCapacityType": "on-demand"},
        "LaunchTemplateConfigs": [
            {"LaunchTemplateSpecification": specification, "Overrides": [{"InstanceType": "m5.large"}]}
        ],
        "TagSpecifications": [{"ResourceType": "instance", "Tags": [{"Key": tags, "Value": "true"}]}],
    }


@pytest.mark.parametrize("function", FUNCTIONS)
def test_no_function_can_change_a_group_or_an_instance_that_is_not_managed(cloud, stack, strangers, function):
    group, shrink = {"AutoScalingGroupName": "theirs"}, {"ShouldDecrementDesiredCapacity": True}
    members = {**group, "InstanceIds": [strangers]}
    attempts = [
        ("ec2", "terminate_instances", {"InstanceIds": [strangers]}),
        ("ec2", "create_tags", {"Resources": [strangers], "Tags": [{"Key": MANAGED_TAG, "Value": "true"}]}),
        ("ec2", "create_tags", {"Resources": [strangers], "Tags": [{"Key": POOL_TAG, "Value": "ours"}]}),
        ("autoscaling", "terminate_instance_in_auto_scaling_group", {"InstanceId": strangers, **shrink}),
        ("autoscaling", "attach_instances", {**group, "InstanceIds": [strangers]}),
        ("autoscaling", "detach_instances", {**group, "InstanceIds": [strangers], **shrink}),
        ("autoscaling", "set_desired_capacity", {**group, "DesiredCapacity": 1}),
        ("autoscaling", "update_auto_scaling_group", {**group, "MaxSize": 2}),
        ("autoscaling", "suspend_processes", group),
        ("autoscaling", "set_instance_protection", {**members, "ProtectedFromScaleIn": True}),
    ]
    role = stack.functions[function].role
    refusals = {
        refusal(cloud, role, service, operation, **request) for service, operation, request in attempts
    }
    assert refusals == {"UnauthorizedOperation", "AccessDenied"}


@pytest.mark.parametrize("function", ["compensate", "reconcile"])
def test_a_launch_needs_the_managed_tag_and_a_role_that_the_stack_was_told_of(
    cloud, stack, strangers, function
):
    def launch(group, tag):
        return refusal(
            cloud, stack.functions[function].role, "ec2", "create_fleet", **fleet(cloud, group, tag)
        )

    assert launch("ours", MANAGED_TAG) is None
    assert launch("ours", "other") == "UnauthorizedOperation"
    assert launch("privileged", MANAGED_TAG) == "UnauthorizedOperation"


def test_one_pattern_covers_any_number_of_node_groups_roles_and_no_other_role(cloud, strangers):
    roles = "arn:aws:iam::123456789012:role/eksctl-prod-nodegroup-*"
    profile = {"IamInstanceProfile": {"Name": "eksctl-prod-nodegroup-web200-NodeInstanceRole-A1B2C3"}}
    cloud.add_group("web200", 0, min_size=0, template=profile)
    with closing(Stack(cloud, ROOT / "template.yaml", {"NodeRoleArns": roles}, "", "patterned")) as stack:
        role = stack.functions["compensate"].role
        refusals = [
            refusal(cloud, role, "ec2", "create_fleet", **fleet(cloud, group, MANAGED_TAG))
            for group in ("web200", "privileged")
        ]
    assert refusals == [None, "UnauthorizedOperation"]


def test_of_a_managed_instance_only_our_two_tags_can_be_written(cloud, stack, strangers):
    def tag(key):
        request = {"Resources": [cloud.instances("ours")[0].id], "Tags": [{"Key": key, "Value": "ours"}]}
        return refusal(cloud, stack.functions["compensate"].role, "ec2", "create_tags", **request)

    assert (tag(POOL_TAG), tag("Name")) == (None, "UnauthorizedOperation")


def test_a_managed_group_can_have_its_maximum_changed_but_not_its_minimum_or_configuration(
    cloud, stack, strangers
):
    def update(**change):
        role, request = stack.functions["compensate"].role, {"AutoScalingGroupName": "ours", **change}
        return refusal(cloud, role, "autoscaling", "update_auto_scaling_group", **request)

    assert update(MaxSize=13) is None
    assert update(MinSize=0) == update(LaunchConfigurationName="other") == "AccessDenied"


def test_the_webhook_can_write_only_its_own_records(cloud, stack):
    def put(key):
        request = {"TableName": stack.outputs["TableName"], "Item": {"pk": {"S": key}, "sk": {"S": "-"}}}
        return refusal(cloud, stack.functions["admit"].role, "dynamodb", "put_item", **request)

    assert (put("share#web"), put("pool#ours")) == (None, "AccessDeniedException")


def test_the_drills_role_may_only_interrupt_and_only_for_an_experiment(stack):
    role = stack.template.properties("DrillRole")
    (policy,), (trust,) = role["Policies"], role["AssumeRolePolicyDocument"]["Statement"]
    allowed = [each["Action"] for each in policy["PolicyDocument"]["Statement"] if each["Effect"] == "Allow"]
    assert allowed == ["ec2:SendSpotInstanceInterruptions", "ec2:DescribeInstances"]
    assert trust["Principal"] == {"Service": "fis.amazonaws.com"} and "ManagedPolicyArns" not in role


@pytest.mark.parametrize(
    ("tag", "allowed"),
    [(MANAGED_TAG, True), ("eks:cluster-name", True), (NODE_POOL_LABEL, True), ("Name", False)],
)
def test_the_drills_role_may_interrupt_only_a_node(stack, tag, allowed):
    (policy,) = stack.template.properties("DrillRole")["Policies"]
    role = Principal("drill", tuple(policy["PolicyDocument"]["Statement"]))
    instance = "arn:aws:ec2:us-east-1:123456789012:instance/i-1"
    need = Need("ec2:SendSpotInstanceInterruptions", instance, {f"aws:ResourceTag/{tag}": "true"})
    assert role.may(need) is allowed


def test_no_secret_reaches_a_log_an_error_a_message_the_table_or_the_cluster(story):
    eks_tokens = {token for token in story.tokens if token.startswith("k8s-aws-v1.")}
    secrets = {KUBE_TOKEN, *eks_tokens, *(url.rpartition("/")[2] for url in (SLACK_PATH, *story.urls))}
    written = [
        [line.fields for line in story.logs.lines()],
        [invocation.error for invocation in story.errors],
        [call.params for call in story.calls if call.write and call.principal != "admin"],
        story.slack,
        story.cluster_objects,
    ]
    text = json.dumps(written, default=str)

    # Each secret was in play, and where it could be, in a failure.
    assert eks_tokens and KUBE_TOKEN in story.tokens and story.logs.lines("not_notified")
    assert story.logs.lines("cluster_unreachable", cluster="garbled")
    assert [secret for secret in secrets if secret in text] == []
