"""Creates a template's tables, topics, queues, secrets and roles in the cloud, and describes the stack."""

import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from botocore.exceptions import ClientError

from spotkeeper.values import Json
from spotkeeper_sandbox.cloud import AwsError, Cloud
from spotkeeper_sandbox.cloud.calls import Call
from spotkeeper_sandbox.cloud.values import ACCOUNT
from spotkeeper_sandbox.stack import quotas
from spotkeeper_sandbox.stack.function import Definition
from spotkeeper_sandbox.stack.template import FUNCTION, Template, TemplateError, text

NAME = "spotkeeper"
API = "AWS::Serverless::HttpApi"
_TABLE_KEYS = ("AttributeDefinitions", "KeySchema", "BillingMode", "GlobalSecondaryIndexes")


class Stack:
    """Each resource is made when it is first referred to, which is the order that CloudFormation finds."""

    def __init__(
        self, cloud: Cloud, path: Path, parameters: Mapping[str, str], api_url: str, name: str = NAME
    ) -> None:
        self.name = name
        self._cloud = cloud
        self._root = path.parent
        self._api_url = api_url
        self._suffix = secrets.token_hex(4)
        self._made: dict[str, Json] = {}
        self._removals: list[Callable[[], object]] = []
        self.id = self._arn("cloudformation", f"stack/{name}/{self._suffix}")
        pseudo = {
            "AWS::AccountId": ACCOUNT,
            "AWS::Partition": "aws",
            "AWS::Region": cloud.region,
            "AWS::StackId": self.id,
            "AWS::StackName": name,
            "AWS::URLSuffix": "amazonaws.com",
        }
        self.template = Template(path, parameters, pseudo, self.attributes)
        for each in self.template.types:
            self.template.properties(each)  # a reference that leads nowhere fails the deployment
            self.attributes(each)
        if exceeded := quotas.exceeded(self.template):
            self.close()
            raise TemplateError("; ".join(map(str, exceeded)))
        for each in self.template.of_type("AWS::IAM::Role"):
            role = self.template.properties(each)
            cloud.add_role(
                self.attributes(each)["Ref"], self._policies(role), role.get("AssumeRolePolicyDocument")
            )
        self.functions = {each.name: each for each in map(self._define, self.template.of_type(FUNCTION))}
        api = re.compile(r"https://\w+\.execute-api\.[\w-]+\.amazonaws\.com")
        self.outputs = {name: api.sub(api_url, value) for name, value in self.template.outputs().items()}

    def close(self) -> None:
        for remove in self._removals:
            with suppress(ClientError):
                remove()

    def attributes(self, name: str) -> Json:
        if name not in self._made:
            self._made[name] = self._make(name)
        return self._made[name]

    def event_sources(self) -> Iterator[tuple[str, str, str, Json]]:
        """The name, the function's ARN, the type and the properties of each."""
        for function in self.template.of_type(FUNCTION):
            arn = self.attributes(function)["Arn"]
            for name, source in self.template.properties(function, "Events").get("Events", {}).items():
                yield function + name, arn, source["Type"], source.get("Properties", {})

    def _make(self, name: str) -> Json:
        makers = {
            "AWS::DynamoDB::Table": self._table,
            "AWS::IAM::Role": self._role,
            "AWS::SNS::Topic": self._topic,
            "AWS::SQS::Queue": self._queue,
            "AWS::SecretsManager::Secret": self._secret,
            API: self._api,
            FUNCTION: self._function,
        }
        return makers.get(self.template.types[name], self._inert)(name)

    def _physical(self, name: str, key: str) -> str:
        return str(self.template.properties(name, key).get(key, f"{self.name}-{name}-{self._suffix}"))

    def _arn(self, service: str, resource: str) -> str:
        return f"arn:aws:{service}:{self._cloud.region}:{ACCOUNT}:{resource}"

    def _inert(self, name: str) -> Json:
        """Log groups, alarms, the dashboard and the like have names here, and do nothing."""
        *_, service, kind = self.template.types[name].split("::")
        physical = self._physical(name, f"{kind}Name")
        arn = self._arn(service.lower(), f"{kind.lower()}:{physical}")
        return {"Ref": arn if kind == "ManagedPolicy" else physical, "Id": physical, "Arn": arn}

    def _table(self, name: str) -> Json:
        client, table = self._cloud.client("dynamodb"), self._physical(name, "TableName")
        client.create_table(TableName=table, **self.template.properties(name, *_TABLE_KEYS))
        self._removals.append(lambda: client.delete_table(TableName=table))
        return {"Ref": table, "Arn": self._arn("dynamodb", f"table/{table}")}

    def _topic(self, name: str) -> Json:
        client, topic = self._cloud.client("sns"), self._physical(name, "TopicName")
        arn = client.create_topic(Name=topic)["TopicArn"]
        self._removals.append(lambda: client.delete_topic(TopicArn=arn))
        return {"Ref": arn, "TopicArn": arn, "TopicName": topic}

    def _queue(self, name: str) -> Json:
        client, queue = self._cloud.client("sqs"), self._physical(name, "QueueName")
        url = client.create_queue(QueueName=queue)["QueueUrl"]
        self._removals.append(lambda: client.delete_queue(QueueUrl=url))
        return {"Ref": url, "QueueUrl": url, "QueueName": queue, "Arn": self._arn("sqs", queue)}

    def _secret(self, name: str) -> Json:
        client = self._cloud.client("secretsmanager")
        value = self.template.properties(name).get("SecretString") or secrets.token_hex(24)
        arn = client.create_secret(Name=self._physical(name, "Name"), SecretString=value)["ARN"]
        self._removals.append(lambda: client.delete_secret(SecretId=arn, ForceDeleteWithoutRecovery=True))
        return {"Ref": arn, "Id": arn}

    def _api(self, name: str) -> Json:
        id = secrets.token_hex(5)
        return {"Ref": id, "ApiId": id, "Stage": "$default", "ApiEndpoint": self._api_url}

    def _role(self, name: str) -> Json:
        role = self._physical(name, "RoleName")
        return {"Ref": role, "Arn": self._cloud.add_role(role, [])}

    def _function(self, name: str) -> Json:
        function = self._physical(name, "FunctionName")
        return {"Ref": function, "Arn": self._arn("lambda", f"function:{function}")}

    def _define(self, name: str) -> Definition:
        properties, attributes = self.template.properties(name), self.attributes(name)
        invoking = properties.get("EventInvokeConfig", {})
        destination = invoking.get("DestinationConfig", {}).get("OnFailure", {}).get("Destination")
        role = properties["Role"].rpartition("/")[2]
        variables = properties.get("Environment", {}).get("Variables", {})
        environment = {key: text(value) for key, value in variables.items()}
        memory = int(properties.get("MemorySize", 128))
        environment |= lambda_environment(self._cloud, attributes["Ref"], role, memory)
        code = self._root / properties["CodeUri"]
        return Definition(
            name=code.name,
            arn=attributes["Arn"],
            role=role,
            code=code,
            handler=properties["Handler"],
            environment=environment,
            timeout=float(properties.get("Timeout", 3)),
            retries=int(invoking.get("MaximumRetryAttempts", 2)),
            max_event_age=float(invoking.get("MaximumEventAgeInSeconds", 21600)),
            on_failure=destination,
            megabytes=memory,
        )

    def _policies(self, role: Json) -> list[Json]:
        template = self.template
        managed = [
            template.properties(name)
            for name in template.of_type("AWS::IAM::ManagedPolicy")
            if self.attributes(name)["Ref"] in role.get("ManagedPolicyArns", [])
        ]
        return [policy["PolicyDocument"] for policy in role.get("Policies", []) + managed]

    def describe(self) -> Json:
        return {
            "StackName": self.name,
            "StackId": self.id,
            "StackStatus": "CREATE_COMPLETE",
            "CreationTime": datetime.now(UTC),
            "Parameters": [
                {"ParameterKey": key, "ParameterValue": "****" if key in self.template.hidden else value}
                for key, value in self.template.parameters.items()
            ],
            "Outputs": [{"OutputKey": key, "OutputValue": value} for key, value in self.outputs.items()],
        }


def describe_stacks(stacks: Sequence[Stack], call: Call) -> Json:
    wanted = call.params.get("StackName")
    found = [each.describe() for each in stacks if wanted in (None, each.name, each.id)]
    if wanted and not found:
        raise AwsError("ValidationError", f"Stack with id {wanted} does not exist")
    return {"Stacks": found}


def lambda_environment(cloud: Cloud, function: str, role: str, memory: int = 128) -> dict[str, str]:
    """What Lambda itself sets. Of the user's own environment and AWS profile, nothing gets in."""
    return cloud.env(role) | {
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_LAMBDA_FUNCTION_NAME": function,
        "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(memory),
        "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
        "AWS_LAMBDA_LOG_GROUP_NAME": f"/aws/lambda/{function}",
        "LANG": "C.UTF-8",
        "PATH": os.defpath,
        "PYTHONUNBUFFERED": "1",
        "TZ": "UTC",
    }
