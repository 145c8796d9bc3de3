"""Whether a load balancer still sends an instance traffic."""

from concurrent.futures import ThreadPoolExecutor

from spotkeeper.aws.session import AwsError, call, pages


def instance_target_groups() -> list[str]:
    found = pages("elbv2", "describe_target_groups", "TargetGroups")
    return [group["TargetGroupArn"] for group in found if group.get("TargetType") == "instance"]


def read_targets(target_groups: list[str]) -> dict[str, dict[str, str]]:
    """For each target group, the state of each of its targets."""

    def states(arn: str) -> dict[str, str]:
        try:
            targets = call("elbv2", "describe_target_health", TargetGroupArn=arn)["TargetHealthDescriptions"]
        except AwsError as error:
            if error.code == "TargetGroupNotFound":
                return {}
            raise
        return {target["Target"]["Id"]: target["TargetHealth"]["State"] for target in targets}

    with ThreadPoolExecutor(4) as threads:
        return dict(zip(target_groups, threads.map(states, target_groups), strict=True))
