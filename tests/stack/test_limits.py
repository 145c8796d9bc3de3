"""Whatever parameters CloudFormation accepts fit IAM's and Lambda's quotas, and the rest fail at once."""

import tomllib

import pytest

from scripts.build_layer import ROOT
from spotkeeper_sandbox.stack import quotas
from spotkeeper_sandbox.stack.template import PARAMETER_BYTES, TemplateError
from tests.core.files import template
from tests.stack.resolved import PATH, REGIONS, STACK, arn, template_in

REGION = "us-gov-west-1"  # whose ARNs are the longest


def node_roles(count):
    """As terraform-aws-eks names them."""
    return ",".join(arn("us-east-1", "iam", f"role/web-eks-node-group-{each:026}") for each in range(count))


def filled(item):
    return ",".join([item] * ((PARAMETER_BYTES + 1) // (len(item) + 1)))


@pytest.mark.parametrize("count", [1, 10, 50])
def test_a_role_for_each_of_fifty_node_groups_fits(count):
    assert quotas.exceeded(template_in("us-east-1", NodeRoleArns=node_roles(count))) == []


@pytest.mark.parametrize("region", REGIONS)
def test_every_parameter_at_its_longest_fits(region):
    """The shortest ARNs take the most room in a policy, which puts quotes around each."""
    declared = template()["Parameters"]
    longest = {
        "NodeRoleArns": filled(arn(region, "iam", "role/a")),
        "KmsKeyArns": filled(arn(region, "kms", "key/a")),
        "ImageParameterArns": filled(arn(region, "ssm", "parameter/a")),
        "Clusters": "",
        "SlackSecretArn": arn(region, "secretsmanager", "secret:"),
        "PreDrainFunctionArn": arn(region, "lambda", "function:"),
    }
    padded = {name: value.ljust(declared[name].get("MaxLength", 0), "a") for name, value in longest.items()}
    assert quotas.exceeded(template_in(region, **padded)) == []


def test_as_many_clusters_as_eks_allows_a_region_can_be_named():
    names = ",".join(f"production-{number:08}" for number in range(100))
    assert quotas.exceeded(template_in(REGION, Clusters=names)) == []


@pytest.mark.parametrize(
    ("given", "refusal"),
    [
        ({"NodeRoleArns": node_roles(200)}, "NodeRoleArns is longer than 4,096 bytes"),
        ({"NodeRoleArns": "node"}, "must be roles' ARNs"),
        ({"NodeRoleArns": arn(REGION, "iam", "instance-profile/node")}, "must be roles' ARNs"),
        ({"KmsKeyArns": arn(REGION, "kms", "alias/volumes")}, "must be keys' ARNs"),
        ({"Clusters": ",".join(["production-00000000"] * 200)}, "at most 2,048 characters"),
        ({"PreDrainSeconds": "601"}, "from 1 to 600"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_made(given, refusal):
    with pytest.raises(TemplateError, match=refusal):
        template_in(REGION, **given)


def test_one_more_character_in_the_stacks_name_is_too_many_for_a_function():
    (use,) = quotas.exceeded(template_in(REGION, f"{STACK}s"))
    assert str(use) == "CompensateFunction has 65 characters in its name, and AWS allows 64"


def test_the_template_goes_through_s3_since_a_request_takes_only_51200_bytes():
    config = tomllib.loads((ROOT / "samconfig.toml").read_text())
    assert config["default"]["deploy"]["parameters"]["resolve_s3"]
    assert PATH.stat().st_size < 500_000  # of 1 MB, which leaves room for what SAM adds
