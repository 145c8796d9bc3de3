"""The quotas of IAM and Lambda that a template can exceed, for which CloudFormation rolls a stack back."""

import json
from collections.abc import Iterator

from spotkeeper.values import Json, Value
from spotkeeper_sandbox.stack.template import FUNCTION, Template, text


class Use(Value):
    resource: str
    what: str
    used: int
    quota: int

    def __str__(self) -> str:
        return f"{self.resource} has {self.used:,} {self.what}, and AWS allows {self.quota:,}"


def exceeded(template: Template) -> list[Use]:
    return [each for each in uses(template) if each.used > each.quota]


def uses(template: Template) -> Iterator[Use]:
    measures = {"AWS::IAM::ManagedPolicy": _policy, "AWS::IAM::Role": _role, FUNCTION: _function}
    for name in template.of_type(*measures):
        for what, used, quota in measures[template.types[name]](template.properties(name)):
            yield Use(resource=name, what=what, used=used, quota=quota)


def _policy(policy: Json) -> Iterator[tuple[str, int, int]]:
    yield "characters", _size(policy["PolicyDocument"]), 6_144


def _role(role: Json) -> Iterator[tuple[str, int, int]]:
    inline = sum(_size(each["PolicyDocument"]) for each in role.get("Policies", ()))
    yield "characters of inline policy", inline, 10_240
    yield "characters of trust policy", _size(role.get("AssumeRolePolicyDocument", {})), 2_048
    yield "managed policies", len(role.get("ManagedPolicyArns", ())), 10


def _function(function: Json) -> Iterator[tuple[str, int, int]]:
    variables, vpc = function.get("Environment", {}).get("Variables", {}), function.get("VpcConfig", {})
    yield "bytes of environment", _size({key: text(value) for key, value in variables.items()}), 4_096
    yield "characters in its name", len(function.get("FunctionName", "")), 64
    yield "subnets", len(vpc.get("SubnetIds", ())), 16
    yield "security groups", len(vpc.get("SecurityGroupIds", ())), 5


def _size(document: Json) -> int:
    return len(json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode())
