"""Checks of the account and the stack's resources, made with the user's credentials.

The functions may not read these things, and need not: nothing on an interruption's path does.
"""

from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from spotkeeper.aws import gateways
from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.served import PARAMETER
from spotkeeper.capacity.providers import fleet, groups, stacks
from spotkeeper.checks.findings import Check, Finding, Level, failure, fine, warning
from spotkeeper.jobs import throttles
from spotkeeper.names import CLUSTER_TAG, PREFIX
from spotkeeper.operate.stack import Stack
from spotkeeper.values import Json

SPOT_ROLE = "AWSServiceRoleForEC2Spot"
FEWEST_EXECUTIONS = 20  # new accounts start with 10, which one cluster's drain and reconcile can fill


def check_stack(stack: Stack) -> Iterator[Finding]:
    fix = "see its events in CloudFormation"
    if stack.status.endswith("_FAILED") or stack.status.startswith("DELETE"):
        yield failure("stack", f"the stack is {stack.status}", f"{fix}, and deploy it again")
    elif stack.status.startswith("UPDATE_ROLLBACK"):
        yield warning("stack", "the stack's last update was rolled back", fix)


def check_served(stack: Stack) -> Iterator[Finding]:
    """A group that is opted in looks protected."""
    if stack.served.names is None:
        return
    served = [each.served for each in stacks.read_stacks(stack.aws)]
    for group in groups.tagged_groups(stack.aws, PREFIX):
        if group.managed and not any(each.own(group) for each in served):
            fix = (
                f"add {group.cluster} to a stack's {PARAMETER}"
                if group.cluster
                else f"tag it {CLUSTER_TAG}=NAME"
            )
            yield failure("unserved", f"the group {group.name} is opted in, but no stack serves it", fix)


def check_concurrency(stack: Stack, spot_nodes: int) -> Iterator[Finding]:
    free = gateways.unreserved_executions(stack.aws)
    needed = FEWEST_EXECUTIONS + 2 * spot_nodes  # each notice runs two functions
    fix = f"raise Lambda's concurrent executions to {max(needed, 1000)} in Service Quotas"
    message = f"Lambda's concurrency limit leaves the functions {free} executions at once"
    if free < FEWEST_EXECUTIONS:
        yield failure("concurrency", f"{message}, so a few notices together would wait for each other", fix)
    elif free < needed:
        yield warning("concurrency", f"{message}; a notice for every spot node would take {needed}", fix)
    else:
        yield fine("concurrency", message)


def check_throttles(stack: Stack) -> Iterator[Finding]:
    found = {name: gateways.read_throttle(stack.aws, api) for name, api in stack.apis.items()}
    free = gateways.unreserved_executions(stack.aws)
    most, full = (throttles.most_executions(each) for each in (found, {n: throttles.FULL[n] for n in found}))
    if most > throttles.allowance(free):
        fix = (
            "the next audit lowers their throttles; if not, look for throttles_not_fitted in reconcile's log"
        )
        yield warning("throttles", "a flood of calls to the webhooks could leave drain no execution", fix)
    elif most < full:
        limits = ", ".join(
            f"{name} takes {t.burst} at once and {t.rate:g} a second" for name, t in found.items()
        )
        message = f"the webhooks yield to drain and compensate: {limits}, and other calls pass unseen"
        enough = full + throttles.KEPT_EXECUTIONS
        fix = f"raise Lambda's concurrent executions to {enough:.0f}; the next audit then raises these"
        level = Level.WARNING if most < full / 2 else Level.NOTE
        yield Finding(level=level, check="throttles", message=message, fix=fix)


def check_triggers(stack: Stack, name: str) -> Iterator[Finding]:
    aws = stack.aws
    arn = f"arn:{stack.partition}:lambda:{aws.region}:{stack.account}:function:{stack.functions[name]}"
    rules = list(aws.pages("events", "list_rule_names_by_target", "RuleNames", TargetArn=arn))
    disabled = [
        each for each in rules if aws.call("events", "describe_rule", Name=each)["State"] == "DISABLED"
    ]
    for rule in disabled:
        fix = f"run `aws events enable-rule --name {rule}`"
        yield failure("triggers", f"the rule {rule}, which starts {name}, is disabled", fix)
    if not rules:
        yield failure(
            "triggers", f"no EventBridge rule starts {name}", "delete the stack and deploy it again"
        )
    elif not disabled:
        yield replace(fine("triggers", "started by enabled EventBridge rules"), function=name)


def check_spot_role(stack: Stack) -> Iterator[Finding]:
    try:
        stack.aws.call("iam", "get_role", RoleName=SPOT_ROLE)
    except AwsError as error:
        if error.code != "NoSuchEntity":
            raise
        fix = "run `aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`"
        yield failure(
            "spot-role", f"the account lacks the service role {SPOT_ROLE}, so spot launches fail", fix
        )
    else:
        yield fine("spot-role", "the account has the spot service role")


def check_failed_events(stack: Stack) -> Iterator[Finding]:
    url, counter = stack.outputs["FailedEventsUrl"], "ApproximateNumberOfMessages"
    reply = stack.aws.call("sqs", "get_queue_attributes", QueueUrl=url, AttributeNames=[counter])
    if count := int(reply["Attributes"][counter]):
        fix = f"read them with `aws sqs receive-message --queue-url {url}`, then purge the queue"
        yield warning(
            "failed-events", f"the functions gave up on events: {count} in the dead-letter queue", fix
        )


def check_alarms(stack: Stack) -> Iterator[Finding]:
    topic = stack.outputs["AlarmTopicArn"]
    subscribers = list(stack.aws.pages("sns", "list_subscriptions_by_topic", "Subscriptions", TopicArn=topic))
    if any(each["SubscriptionArn"].startswith("arn:") for each in subscribers):
        yield fine("alarms", "the alarms have a subscriber")
    elif subscribers:
        yield warning("alarms", "nobody gets the alarms yet", "confirm the subscription in AWS's email")
    else:
        yield warning(
            "alarms", "nobody gets the alarms", f"set the stack's AlarmEmail, or subscribe to {topic}"
        )


def check_launch_config(stack: Stack, pool: Pool) -> Iterator[Finding]:
    """What the launch templates name against what the stack was told of."""
    named = dict.fromkeys(option.template for option in pool.group.options)
    templates = [fleet.template_data(stack.aws, each) for each in named]
    for role in sorted({role for data in templates for role in _roles(stack, data)}):
        if not any(fnmatchcase(role, pattern) for pattern in stack.listed("NodeRoleArns")):
            fix = f"add {role} to the stack's NodeRoleArns, and deploy it again"
            yield failure(
                Check.NODE_ROLE, f"the functions may not pass the nodes' role {role} (iam:PassRole)", fix
            )
    for name in sorted({key for data in templates for key in _keys(stack, data)}):
        yield from _check_key(stack, name)


def _roles(stack: Stack, template: Json) -> list[str]:
    profile = template.get("IamInstanceProfile", {})
    if not (name := profile.get("Name") or profile.get("Arn", "").rpartition("/")[2]):
        return []
    found = stack.aws.call("iam", "get_instance_profile", InstanceProfileName=name)["InstanceProfile"]
    return [role["Arn"] for role in found["Roles"]]


def _keys(stack: Stack, template: Json) -> set[str]:
    """A volume with no key of its own takes the account's default, as does an unlisted root volume."""
    volumes = [each["Ebs"] for each in template.get("BlockDeviceMappings", ()) if "Ebs" in each]
    keys = {volume["KmsKeyId"] for volume in volumes if volume.get("KmsKeyId")}
    keyless = [volume for volume in volumes or [{}] if not volume.get("KmsKeyId")]
    if keyless and (
        any(volume.get("Encrypted") for volume in keyless)
        or stack.aws.call("ec2", "get_ebs_encryption_by_default")["EbsEncryptionByDefault"]
    ):
        keys.add(stack.aws.call("ec2", "get_ebs_default_kms_key_id")["KmsKeyId"])
    return {key for key in keys if not key.endswith("alias/aws/ebs")}


def _check_key(stack: Stack, name: str) -> Iterator[Finding]:
    harm = "so an instance that spotkeeper launches would end right after launch"
    try:
        key = stack.aws.call("kms", "describe_key", KeyId=name)["KeyMetadata"]
    except AwsError as error:
        if error.code != "NotFoundException":
            raise
        yield failure(
            "kms", f"the volumes' KMS key {name} does not exist", "name another in the launch template"
        )
        return
    if key["KeyManager"] == "AWS":
        return
    if not key["Enabled"]:
        yield failure("kms", f"the volumes' KMS key {key['Arn']} is {key['KeyState']}, {harm}", "enable it")
    elif not any(fnmatchcase(key["Arn"], pattern) for pattern in stack.listed("KmsKeyArns")):
        fix = f"add {key['Arn']} to the stack's KmsKeyArns, and deploy it again"
        yield failure("kms", f"the functions may not use the volumes' KMS key, {harm}", fix)
    else:
        yield fine("kms", f"the stack was told of the volumes' KMS key {key['KeyId']}")
