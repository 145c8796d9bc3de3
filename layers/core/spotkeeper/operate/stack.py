"""The deployed stack, found with the user's own credentials."""

import os
import sys
from dataclasses import dataclass
from logging import StreamHandler

from spotkeeper.aws.secrets import read_secret
from spotkeeper.aws.session import AwsError, call, forget, session, translated
from spotkeeper.capacity.store import Store
from spotkeeper.errors import SpotkeeperError
from spotkeeper.names import KUBERNETES_GROUP
from spotkeeper.nodes import access
from spotkeeper.shares.api.webhook import webhook_path
from spotkeeper.telemetry import log
from spotkeeper.values import Json

ADMIT_GROUP = "spotkeeper-admit"
READ_SECONDS = 20


class NoStack(SpotkeeperError):
    pass


@dataclass(frozen=True)
class Stack:
    name: str
    region: str
    partition: str
    account: str
    status: str
    outputs: dict[str, str]
    parameters: dict[str, str]

    @property
    def table(self) -> Store:
        return Store(self.outputs["TableName"])

    @property
    def functions(self) -> dict[str, str]:
        """The deployed name of each, by its short one."""
        keys = {name: f"{name.title()}Function" for name in ("drain", "compensate", "reconcile", "admit")}
        return {name: self.outputs[key] for name, key in keys.items() if key in self.outputs}

    @property
    def cluster_groups(self) -> dict[str, str]:
        """The Kubernetes group of each role that enters clusters."""
        groups = {"Drain": KUBERNETES_GROUP, "Reconcile": KUBERNETES_GROUP, "Admit": ADMIT_GROUP}
        return {arn: group for name, group in groups.items() if (arn := self.outputs.get(f"{name}RoleArn"))}

    def listed(self, parameter: str) -> list[str]:
        return [*filter(None, map(str.strip, self.parameters.get(parameter, "").split(",")))]

    def webhook_url(self, cluster: str) -> str:
        """A secret; "" while the webhook is off."""
        if "WebhookUrl" not in self.outputs:
            return ""
        return self.outputs["WebhookUrl"] + webhook_path(
            read_secret(self.outputs["WebhookSecretArn"]), cluster
        )


def ask_aws(service: str, operation: str, /, **request: object) -> Json:
    """A person's connection is slower than a function's, and has no deadline."""
    return call(service, operation, tries=4, read_seconds=READ_SECONDS, **request)


def find_stack(name: str, region: str | None, profile: str | None) -> Stack:
    """Every later call to AWS uses this region and profile."""
    region = _log_in(region, profile)
    try:
        (raw,) = ask_aws("cloudformation", "describe_stacks", StackName=name.strip())["Stacks"]
    except AwsError as error:
        if error.code != "ValidationError":
            raise
        raise NoStack(
            f"there is no stack {name} in {region}: deploy it with `sam deploy --guided`, "
            "or say where it is with --stack, --region or --profile"
        ) from error
    outputs = {each["OutputKey"]: each["OutputValue"] for each in raw.get("Outputs", ())}
    if "ReconcileFunction" not in outputs:
        raise SpotkeeperError(
            f"the stack {name} ({raw['StackStatus']}) has none of spotkeeper's outputs: "
            "wait for its deployment to succeed, or name another with --stack"
        )
    _, partition, _, _, account, *_ = raw["StackId"].split(":")
    parameters = {each["ParameterKey"]: each["ParameterValue"] for each in raw.get("Parameters", ())}
    return Stack(raw["StackName"], region, partition, account, raw["StackStatus"], outputs, parameters)


def _log_in(region: str | None, profile: str | None) -> str:
    if isinstance(handler := log.registered_handler, StreamHandler):
        handler.stream = sys.stderr  # the functions log to stdout, which here may be JSON or manifests
    forget()
    access.forget()
    # botocore ignores AWS_REGION, which the AWS and SAM commands put first.
    for key, value in (("profile", profile), ("region", region or os.environ.get("AWS_REGION"))):
        if value:
            session().set_config_variable(key, value.strip())
    with translated("sts", "get_caller_identity"):
        if not (found := session().get_config_variable("region")):
            raise SpotkeeperError("no AWS region is configured: give --region")
        if session().get_credentials() is None:
            raise SpotkeeperError("found no AWS credentials: give --profile")
    return str(found)
