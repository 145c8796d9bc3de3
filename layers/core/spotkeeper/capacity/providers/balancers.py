"""Whether a load balancer still sends an instance traffic."""

from collections.abc import Set
from math import inf

from spotkeeper.aws.session import Aws, AwsError
from spotkeeper.clock import NewExecutor

LIST_SECONDS = 60


class TargetGroups:
    """Of the account's many target groups, mostly just those with a node of ours are read."""

    def __init__(self, aws: Aws, executor: NewExecutor) -> None:
        self._aws, self._executor = aws, executor
        self._targets: dict[str, dict[str, str]] = {}
        self._listed_at = -inf

    def read(self, ours: Set[str], now: float) -> dict[str, dict[str, str]]:
        """For each target group, the state of each of its targets."""
        arns = [arn for arn, found in self._targets.items() if not ours.isdisjoint(found)]
        if listing := now > self._listed_at + LIST_SECONDS:
            listed = self._aws.pages("elbv2", "describe_target_groups", "TargetGroups")
            arns = [group["TargetGroupArn"] for group in listed if group.get("TargetType") == "instance"]
        with self._executor(4) as threads:
            self._targets = dict(zip(arns, threads.map(self._states, arns), strict=True))
        self._listed_at = now if listing else self._listed_at
        return self._targets

    def _states(self, arn: str) -> dict[str, str]:
        try:
            reply = self._aws.call("elbv2", "describe_target_health", TargetGroupArn=arn)
        except AwsError as error:
            if error.code == "TargetGroupNotFound":
                return {}
            raise
        return {
            each["Target"]["Id"]: each["TargetHealth"]["State"] for each in reply["TargetHealthDescriptions"]
        }
