"""The sandbox's Lambda, EventBridge and CloudFormation, on a small template of their own."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from botocore.exceptions import ClientError

from spotkeeper_sandbox.cloud import AwsError
from spotkeeper_sandbox.cloud.values import Ending
from spotkeeper_sandbox.cluster.objects import daemon_set, deployment, is_ready
from spotkeeper_sandbox.sandbox import GROUP_LABEL, Sandbox
from spotkeeper_sandbox.stack.patterns import matches
from spotkeeper_sandbox.stack.resources import Stack
from spotkeeper_sandbox.stack.template import Template, TemplateError
from spotkeeper_sandbox.waiting import until
from spotkeeper_sandbox.web import Request

TEMPLATE = """
Parameters:
  NodeRoleArns: {Type: CommaDelimitedList}
  EnableWebhook: {Type: String}
  Mood: {Type: String, Default: calm, AllowedValues: [calm, wild]}
Mappings:
  Moods: {calm: {Word: hush}, wild: {Word: roar}}
Conditions:
  IsWild: !Equals [!Ref Mood, wild]
Globals:
  Function:
    Timeout: 2
    MemorySize: 256
    Environment: {Variables: {WORD: !FindInMap [Moods, !Ref Mood, Word]}}
Resources:
  Failures: {Type: AWS::SQS::Queue}
  Extra: {Type: AWS::SNS::Topic, Condition: IsWild}
  Role:
    Type: AWS::IAM::Role
    Properties: {ManagedPolicyArns: [!Ref Policy]}
  Policy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument: {Statement: [{Effect: Allow, Action: sqs:SendMessage, Resource: !GetAtt Failures.Arn}]}
  Api: {Type: AWS::Serverless::HttpApi}
  Probe:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: probe
      Handler: app.handler
      Environment:
        Variables:
          PLACE: !Sub "${AWS::StackName} in ${AWS::Region}"
          EXTRA: !If [IsWild, !Ref Extra, !Ref AWS::NoValue]
      Role: !GetAtt Role.Arn
      EventInvokeConfig:
        MaximumRetryAttempts: 1
        DestinationConfig: {OnFailure: {Type: SQS, Destination: !GetAtt Failures.Arn}}
      Events:
        Warning:
          Type: EventBridgeRule
          Properties: {Pattern: {detail-type: [{prefix: EC2 Spot}]}}
        Call:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: POST, Path: "/echo/{word}"}
Outputs:
  Failures: {Value: !Ref Failures}
  Probe: {Value: !GetAtt Probe.Arn}
"""

HANDLER = """
import json, os, time

def handler(event, context):
    if "rawPath" in event:
        return event
    print(json.dumps({"message": "called", **event}))
    time.sleep(event.get("sleep", 0))
    if "fail" in event:
        raise ValueError(event["fail"])
    held = b"x" * (event.get("megabytes", 0) << 20), [open(os.devnull) for _ in range(event.get("files", 0))]
    if "reply" in event:
        return "x" * event["reply"]
    if "call" in event:
        import boto3
        getattr(boto3.client("ec2"), event["call"])()
    return {"pid": os.getpid(), "env": dict(os.environ)}
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    (folder / "probe").mkdir()
    (folder / "probe" / "app.py").write_text(HANDLER)
    (folder / "template.yaml").write_text(TEMPLATE)
    return folder / "template.yaml"


@pytest.fixture(scope="module")
def sandbox(module_cluster, path):
    with Sandbox(module_cluster, template=path, boot=0, warm=False) as running:
        running.lambdas.retry_seconds = 0.1
        yield running


def test_a_function_gets_the_templates_environment_and_none_of_ours(sandbox):
    environment = sandbox.lambdas.invoke("probe", {}).result["env"]
    assert (environment["WORD"], environment["PLACE"]) == ("hush", "spotkeeper in us-east-1")
    assert not {"EXTRA", "KUBECONFIG", "HOME"} & environment.keys()


def test_a_warm_process_is_reused_and_never_shared(sandbox):
    def pid(event):
        return sandbox.lambdas.invoke("probe", event).result["pid"]

    assert pid({}) == pid({})
    with ThreadPoolExecutor(5) as workers:
        assert len(set(workers.map(pid, [{"sleep": 1}] * 5))) == 5


def test_a_function_is_killed_at_its_timeout(sandbox):
    before = sandbox.lambdas.invoke("probe", {}).result["pid"]
    assert "timed out" in sandbox.lambdas.invoke("probe", {"sleep": 60}).error["errorMessage"]
    assert sandbox.lambdas.invoke("probe", {}).result["pid"] != before


@pytest.mark.parametrize(
    ("event", "error"),
    [
        ({"megabytes": 1, "reply": 100, "files": 900}, None),
        ({"megabytes": 256}, "Runtime.OutOfMemory"),
        ({"reply": 6 << 20}, "Function.ResponseSizeTooLarge"),
        ({"files": 1024}, "OSError"),
    ],
)
def test_a_function_has_lambdas_memory_response_size_and_open_files(sandbox, monkeypatch, event, error):
    probe = sandbox.lambdas.functions["probe"]
    monkeypatch.setattr(probe, "definition", replace(probe.definition, timeout=60))
    assert (sandbox.lambdas.invoke("probe", event).error or {}).get("errorType") == error


def test_an_event_of_more_than_a_megabyte_is_refused(sandbox):
    with pytest.raises(ClientError, match="RequestEntityTooLarge"):
        sandbox.cloud.client("lambda").invoke(
            FunctionName="probe", InvocationType="Event", Payload=json.dumps("x" * 2**20)
        )


def test_the_http_api_decodes_the_path_encodes_what_is_not_text_and_refuses_what_lambda_would(sandbox):
    def post(body, headers):
        status, text = sandbox.triggers.answer(sandbox.stack.name, Request("/echo/a%20b", headers, body))
        return status, json.loads(text)

    as_json = {"content-type": "application/json"}
    (_, text), (_, other), (_, empty) = post(b"{}", as_json), post(b"{}", {}), post(b"", as_json)
    assert (text["pathParameters"], text["body"], text["isBase64Encoded"]) == ({"word": "a b"}, "{}", False)
    assert (other["body"], other["isBase64Encoded"], "body" in empty) == ("e30=", True, False)
    assert post(b"x" * (6 << 20), as_json)[0] == 413


def test_a_stack_that_exceeds_a_quota_is_not_made(sandbox, path, tmp_path):
    (large := tmp_path / "large.yaml").write_text(path.read_text().replace("hush", "h" * 4096))
    with pytest.raises(TemplateError, match="bytes of environment, and AWS allows 4,096"):
        Stack(sandbox.cloud, large, {"NodeRoleArns": "", "EnableWebhook": ""}, "", "large")


def test_a_killed_invocation_is_retried(sandbox):
    sandbox.lambdas.send("probe", {"sleep": 1, "mark": "killed"})
    until(lambda: sandbox.logs.lines(mark="killed"))
    assert sandbox.lambdas.functions["probe"].kill() == 1
    sandbox.lambdas.wait_idle()
    first, second = list(sandbox.lambdas.invocations)[-2:]
    assert (first.error["errorType"], second.error) == ("Runtime.ExitError", None)


def test_an_event_that_keeps_failing_reaches_the_failure_destination(sandbox):
    sandbox.lambdas.send("probe", {"fail": "always"})
    sandbox.lambdas.wait_idle()
    (message,) = sandbox.cloud.client("sqs").receive_message(QueueUrl=sandbox.stack.outputs["Failures"])[
        "Messages"
    ]
    record = json.loads(message["Body"])
    assert record["requestPayload"] == {"fail": "always"}
    assert record["requestContext"]["approximateInvokeCount"] == 2


def test_at_the_concurrency_limit_callers_are_refused_and_events_wait(sandbox, monkeypatch):
    monkeypatch.setattr(sandbox.lambdas, "concurrency", 0)
    with pytest.raises(AwsError, match="Rate Exceeded"):
        sandbox.lambdas.invoke("probe", {})
    sandbox.lambdas.send("probe", {"mark": "throttled"})
    until(lambda: sandbox.lambdas.throttles >= 2)
    assert not sandbox.logs.lines(mark="throttled")
    sandbox.lambdas.concurrency = 1
    until(lambda: sandbox.logs.lines(mark="throttled"))
    sandbox.lambdas.wait_idle()


def test_a_function_may_do_only_what_its_policy_allows(sandbox, path):
    allowed = [{"Statement": [{"Effect": "Allow", "Action": "ec2:DescribeInstances", "Resource": "*"}]}]
    arn = sandbox.add_function("mine", path.parent / "probe", policies=allowed)
    assert sandbox.lambdas.invoke(arn, {"call": "describe_instances"}).error is None
    refusal = sandbox.lambdas.invoke(arn, {"call": "describe_subnets"}).error
    assert "UnauthorizedOperation" in refusal["errorMessage"]


def test_boto3_finds_a_function_through_the_stack_and_invokes_it(sandbox):
    (stack,) = sandbox.cloud.client("cloudformation").describe_stacks(StackName="spotkeeper")["Stacks"]
    outputs = {each["OutputKey"]: each["OutputValue"] for each in stack["Outputs"]}
    reply = sandbox.cloud.client("lambda").invoke(FunctionName=outputs["Probe"], Payload=b'{"fail": "no"}')
    assert reply["FunctionError"] == "Unhandled"
    assert json.load(reply["Payload"]).items() >= {"errorType": "ValueError", "errorMessage": "no"}.items()


def test_a_reclaim_warns_the_function_and_kills_the_pods_left_on_the_node(sandbox):
    (instance,) = sandbox.add_group("doomed", 1, on_demand_percent=0)
    node = sandbox.cluster.node(instance.private_dns)
    assert node["spec"]["providerID"] == instance.provider_id
    sandbox.cluster.apply(deployment("web"), daemon_set("agent"))
    sandbox.cluster.settle()

    (warning,) = sandbox.cloud.interrupt([instance.id], notice=1)
    (casualty,) = until(lambda: sandbox.nodes.killed)
    assert (casualty.pod[:11], casualty.ending) == ("default/web", Ending.RECLAIM)
    assert not is_ready(sandbox.cluster.node(instance.private_dns))
    assert [line.fields["id"] for line in sandbox.logs.lines(source="aws.ec2")] == [warning["id"]]


def test_a_disabled_rule_delivers_nothing(sandbox):
    events = sandbox.cloud.client("events")
    (rule,) = events.list_rule_names_by_target(TargetArn=sandbox.stack.outputs["Probe"])["RuleNames"]
    events.disable_rule(Name=rule)
    assert events.describe_rule(Name=rule)["State"] == "DISABLED"
    sandbox.triggers.deliver({"detail-type": "EC2 Spot", "mark": "muted"})
    events.enable_rule(Name=rule)
    sandbox.triggers.deliver({"detail-type": "EC2 Spot", "mark": "heard"})
    sandbox.lambdas.wait_idle()
    assert [len(sandbox.logs.lines(mark=mark)) for mark in ("muted", "heard")] == [0, 1]


def test_an_instance_joins_only_once_it_has_booted(sandbox, monkeypatch):
    def joined():
        return list(sandbox.cluster.api.items("/api/v1/nodes", labelSelector=f"{GROUP_LABEL}=growing"))

    sandbox.add_group("growing", 1)
    monkeypatch.setattr(sandbox.nodes, "boot", math.inf)
    sandbox.cloud.client("autoscaling").set_desired_capacity(
        AutoScalingGroupName="growing", DesiredCapacity=2
    )
    until(lambda: [each.state for each in sandbox.cloud.instances("growing")] == ["running"] * 2)
    sandbox.tick()
    assert len(joined()) == 1
    sandbox.nodes.boot = 0
    until(lambda: len(joined()) == 2)


@pytest.mark.parametrize(
    ("given", "cause"), [({"Mood": "odd"}, "one of calm, wild"), ({"Hue": "red"}, "Hue")]
)
def test_a_bad_parameter_is_named(path, given, cause):
    with pytest.raises(TemplateError, match=cause):
        Template(path, {"NodeRoleArns": "", "EnableWebhook": ""} | given, {}, dict)


@pytest.mark.parametrize(
    ("detail", "expected"),
    [
        ({"state": ["running", "stopped"]}, True),
        ({"state": ["pending"]}, False),
        ({"state": [{"anything-but": ["stopped"]}]}, False),
        ({"absent": [{"anything-but": "x"}]}, False),
        ({"absent": [{"exists": False}]}, True),
        ({"entities": {"id": [{"prefix": "i-"}]}}, True),
        ({"$or": [{"state": ["pending"]}, {"state": [{"suffix": "ped"}]}]}, True),
    ],
)
def test_event_patterns_follow_eventbridges_rules(detail, expected):
    event = {"detail": {"state": "stopped", "entities": [{"id": "vol-1"}, {"id": "i-1"}]}}
    assert matches({"detail": detail}, event) is expected
