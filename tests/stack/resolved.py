"""The template as CloudFormation would resolve it in any region, with every generated name at its longest."""

from collections import defaultdict

import botocore.session

from scripts.build_layer import ROOT
from spotkeeper_sandbox.stack.template import Template

PATH = ROOT / "template.yaml"
ACCOUNT, STACK = "1" * 12, "s" * 53
SESSION = botocore.session.get_session()
GOVCLOUD, CHINA = ("us-gov-west-1", "us-gov-east-1"), ("cn-north-1", "cn-northwest-1")
REGIONS = ("ap-southeast-2", *GOVCLOUD, *CHINA)


def arn(region, service, resource):
    where = "" if service == "iam" else region
    return f"arn:{SESSION.get_partition_for_region(region)}:{service}:{where}:{ACCOUNT}:{resource}"


def url_suffix(region):
    partition = SESSION.get_partition_for_region(region)
    listed = SESSION.get_data("partitions")["partitions"]
    return next(each["outputs"]["dnsSuffix"] for each in listed if each["id"] == partition)


def template_in(region, stack=STACK, **parameters):
    """With every option on."""
    given = {
        "NodeRoleArns": arn(region, "iam", "role/node"),
        "KmsKeyArns": arn(region, "kms", "key/volumes"),
        "ImageParameterArns": arn(region, "ssm", "parameter/image"),
        "SlackSecretArn": arn(region, "secretsmanager", f"secret:{'n' * 512}-AbCdEf"),
        "PreDrainFunctionArn": arn(region, "lambda", f"function:{'n' * 64}:{'a' * 128}"),
        "SubnetIds": "subnet-1",
        "SecurityGroupIds": "sg-1",
        "AlarmEmail": "team@example.com",
        "EnableWebhook": "true",
    }
    pseudo = {
        "AWS::Partition": SESSION.get_partition_for_region(region),
        "AWS::URLSuffix": url_suffix(region),
        "AWS::Region": region,
        "AWS::AccountId": ACCOUNT,
        "AWS::StackName": stack,
    }

    def attributes(name):
        short = 10 if name.endswith("Api") else 64 if name.endswith("Function") else 150
        return defaultdict(lambda: "a" * 150, Ref="a" * short)

    return Template(PATH, given | parameters, pseudo, attributes)
