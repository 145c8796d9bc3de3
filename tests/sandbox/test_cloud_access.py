import time
from base64 import urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError, ConnectionClosedError

from spotkeeper_sandbox.cloud import ACCOUNT, AwsError, Cloud, Dropped
from tests.sandbox.cloud_kit import buy, fleet_request, hearing, ids_in, refused

MANAGED = {"StringEquals": {"aws:ResourceTag/spotkeeper.io/managed": "true"}}


def allow(action, resource="*", condition=None):
    return {"Effect": "Allow", "Action": action, "Resource": resource, "Condition": condition or {}}


def role(cloud, service, *statements):
    cloud.add_role("worker", [{"Statement": list(statements)}])
    return cloud.client(service, "worker")


def table(cloud):
    cloud.client("dynamodb").create_table(
        TableName="state",
        KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "pk", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )


def test_a_role_reaches_only_what_carries_the_tag_and_the_log_shows_it(cloud):
    ours, theirs = cloud.add_group("g", 1)[0].id, cloud.add_group("other", 1, managed=False)[0].id
    ec2 = role(cloud, "ec2", allow(["ec2:Terminate*", "autoscaling:*"], condition=MANAGED))
    with refused("UnauthorizedOperation", "ec2:TerminateInstances"):
        ec2.terminate_instances(InstanceIds=[ours, theirs])
    with refused("AccessDenied"):
        cloud.client("autoscaling", "worker").set_desired_capacity(
            AutoScalingGroupName="other", DesiredCapacity=2
        )
    ec2.terminate_instances(InstanceIds=[ours])
    assert [(each.id, each.ended_by) for each in cloud.instances() if not each.alive] == [(ours, "worker")]
    assert [(call.principal, call.write, call.allowed) for call in cloud.calls] == [
        ("worker", True, allowed) for allowed in (False, False, True)
    ]


def test_a_deny_beats_an_allow_and_tag_keys_are_checked_one_by_one(cloud):
    ids = [cloud.add_group("g", 1)[0].id]
    only = {"ForAllValues:StringEquals": {"aws:TagKeys": ["a", "b"]}}
    never = allow("ec2:*", condition={"StringLike": {"aws:RequestTag/b": "x*"}}) | {"Effect": "Deny"}
    ec2 = role(cloud, "ec2", allow("ec2:CreateTags", condition=only), never)
    ec2.create_tags(Resources=ids, Tags=[{"Key": "a", "Value": "xy"}])
    for key in "bc":
        with refused("UnauthorizedOperation"):
            ec2.create_tags(Resources=ids, Tags=[{"Key": "a", "Value": ""}, {"Key": key, "Value": "xy"}])


@pytest.mark.parametrize("lacking", [None, "ec2:RunInstances", "ec2:CreateTags", "iam:PassRole"])
def test_a_fleet_needs_the_rights_to_run_tag_and_pass_the_role(cloud, lacking):
    cloud.add_group("g", 0, min_size=0)
    rights = [
        allow("ec2:CreateFleet"),
        allow("ec2:RunInstances"),
        allow(
            "ec2:CreateTags",
            condition={"StringEquals": {"ec2:CreateAction": ["CreateFleet", "RunInstances"]}},
        ),
        allow(
            "iam:PassRole",
            f"arn:aws:iam::{ACCOUNT}:role/node",
            {"StringEquals": {"iam:PassedToService": "ec2.amazonaws.com"}},
        ),
    ]
    ec2 = role(cloud, "ec2", *(each for each in rights if each["Action"] != lacking))
    request = fleet_request(
        TagSpecifications=[{"ResourceType": "instance", "Tags": [{"Key": "a", "Value": "1"}]}]
    )
    reply = ec2.create_fleet(**request)
    assert len(ids_in(reply)) == (0 if lacking else 1)
    assert [lacking in each["ErrorMessage"] for each in reply["Errors"]] == [True] * bool(lacking)
    with refused("UnauthorizedOperation" if lacking else "DryRunOperation"):
        ec2.create_fleet(**request, DryRun=True)


def test_a_role_writes_only_the_table_keys_that_it_was_given(cloud):
    table(cloud)
    keys = {"ForAllValues:StringLike": {"dynamodb:LeadingKeys": ["share#*"]}}
    dynamodb = role(cloud, "dynamodb", allow("dynamodb:PutItem", "arn:aws:dynamodb:*:table/state", keys))
    dynamodb.put_item(TableName="state", Item={"pk": {"S": "share#1"}})
    with refused("AccessDeniedException"):
        dynamodb.put_item(TableName="state", Item={"pk": {"S": "pool#1"}})


def test_one_of_many_rival_conditional_writes_wins(cloud):
    table(cloud)

    def claim(_):
        try:
            condition = "attribute_not_exists(pk)"
            return cloud.client("dynamodb").put_item(
                TableName="state", Item={"pk": {"S": "x"}}, ConditionExpression=condition
            )
        except ClientError:
            return None

    with ThreadPoolExecutor(20) as pool:
        assert sum(map(bool, pool.map(claim, range(40)))) == 1
    assert sum(call.error == "ConditionalCheckFailedException" for call in cloud.calls) == 39


def test_a_bucket_throttles_past_its_burst_and_refills(cloud):
    ec2 = role(cloud, "ec2", allow("*"))
    cloud.limit_rates()
    request = {"ImageId": "ami-1", "MinCount": 1, "MaxCount": 1}
    for _ in range(5):
        ec2.run_instances(**request)
    with refused("RequestLimitExceeded"):
        ec2.run_instances(**request)
    cloud.advance(1)
    ec2.run_instances(**request)
    assert len(cloud.instances()) == 6


def test_a_hook_can_refuse_a_call_or_lose_its_reply(cloud):
    def raising(error):
        def hook(call):
            raise error

        return hook

    cloud.add_group("g", 0, min_size=0)
    with cloud.intercept(before=raising(AwsError("InternalError", status=500))), refused("InternalError"):
        buy(cloud)
    assert cloud.instances() == []
    with cloud.intercept(after=raising(Dropped())), pytest.raises(ConnectionClosedError):
        buy(cloud)
    assert len(cloud.instances()) == 1


def test_a_served_operation_and_a_published_event_reach_their_listeners(cloud):
    cloud.serve("lambda", "Invoke", lambda call: {"StatusCode": 202, "Payload": call.params["Payload"]})
    reply = cloud.client("lambda").invoke(FunctionName="f", Payload=b"[1]")
    assert (reply["StatusCode"], reply["Payload"].read()) == (202, b"[1]")
    with hearing(cloud, "Step") as heard:
        entries = [
            {"Source": source, "DetailType": "Step", "Detail": '{"a": 1}'} for source in ("me", "aws.ec2")
        ]
        assert cloud.client("events").put_events(Entries=entries)["FailedEntryCount"] == 1
    assert [(event["source"], event["detail"]) for event in heard] == [("me", {"a": 1})]


def test_moto_serves_other_services_until_a_reset(cloud):
    s3, secrets = cloud.client("s3"), cloud.client("secretsmanager")
    s3.create_bucket(Bucket="code")
    s3.put_object(Bucket="code", Key="a/b", Body=b"zip")
    secrets.create_secret(Name="s", SecretString="v")
    cloud.client("cloudwatch").put_metric_data(Namespace="n", MetricData=[{"MetricName": "m", "Value": 1}])
    assert s3.get_object(Bucket="code", Key="a/b")["Body"].read() == b"zip"
    assert secrets.get_secret_value(SecretId="s")["SecretString"] == "v"
    assert len(cloud.client("cloudwatch").list_metrics(Namespace="n")["Metrics"]) == 1
    cloud.reset()
    with refused("ResourceNotFoundException"):
        secrets.get_secret_value(SecretId="s")


def token(env, cluster, secret=None):
    url = "https://sts.us-east-1.amazonaws.com/?Action=GetCallerIdentity&Version=2011-06-15"
    request = AWSRequest("GET", url, {"x-k8s-aws-id": cluster})
    credentials = Credentials(env["AWS_ACCESS_KEY_ID"], secret or env["AWS_SECRET_ACCESS_KEY"])
    SigV4QueryAuth(credentials, "sts", "us-east-1", expires=60).add_auth(request)
    return "k8s-aws-v1." + urlsafe_b64encode(request.url.encode()).decode().rstrip("=")


def test_a_token_needs_an_access_entry_its_own_cluster_a_true_signature_and_youth(cloud, monkeypatch):
    arn = cloud.add_role("worker", [])
    cloud.add_cluster("demo", "https://127.0.0.1:1", "PEM")
    env, eks = cloud.env("worker"), cloud.client("eks")
    good = token(env, "demo")
    assert cloud.authenticate("demo", good) is None
    eks.create_access_entry(clusterName="demo", principalArn=arn, kubernetesGroups=["spotkeeper"])
    with refused("ResourceInUseException"):
        eks.create_access_entry(clusterName="demo", principalArn=arn)
    assert (
        eks.describe_access_entry(clusterName="demo", principalArn=arn)["accessEntry"]["type"] == "STANDARD"
    )
    assert cloud.authenticate("demo", good).groups == ("spotkeeper",)
    for bad in (token(env, "other"), token(env, "demo", "wrong"), "k8s-aws-v1.x", ""):
        assert cloud.authenticate("demo", bad) is None
    later = time.time() + 15 * 60
    monkeypatch.setattr(time, "time", lambda: later)
    assert cloud.authenticate("demo", good) is None


def test_eks_describes_its_clusters_and_managed_node_groups(cloud):
    cloud.add_cluster("demo", "https://127.0.0.1:1", "PEM")
    cloud.add_group("g", nodegroup="workers", on_demand_percent=0)
    eks = cloud.client("eks")
    assert eks.describe_cluster(name="demo")["cluster"]["certificateAuthority"]["data"] == "UEVN"
    assert (
        eks.describe_nodegroup(clusterName="demo", nodegroupName="workers")["nodegroup"]["capacityType"]
        == "SPOT"
    )
    with refused("ResourceNotFoundException", "No cluster found"):
        eks.describe_cluster(name="other")


def test_on_the_wall_clock_the_cloud_keeps_time_by_itself():
    with Cloud() as live, hearing(live, "State-change") as heard:
        live.interrupt([live.add_group("g", 1, on_demand_percent=0)[0].id], notice=0)
        deadline = time.monotonic() + 30
        while heard[-1]["detail"]["state"] != "terminated" and time.monotonic() < deadline:
            time.sleep(0.05)
        assert heard[-1]["detail"]["state"] == "terminated"


def test_spot_cannot_be_bought_without_its_service_role(cloud):
    cloud.add_group("g", 0, min_size=0)
    iam = cloud.client("iam")
    iam.delete_service_linked_role(RoleName="AWSServiceRoleForEC2Spot")
    with refused("NoSuchEntity"):
        iam.get_role(RoleName="AWSServiceRoleForEC2Spot")
    assert buy(cloud) == []
    iam.create_service_linked_role(AWSServiceName="spot.amazonaws.com")
    assert len(buy(cloud)) == 1
