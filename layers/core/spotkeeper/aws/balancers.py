"""Whether a load balancer still sends an instance traffic."""

from concurrent.futures import ThreadPoolExecutor

from spotkeeper.aws.session import AwsError, call, pages


def instance_target_groups() -> list[str]:
    found = pages("elbv2", "describe_target_groups", "TargetGroups")
    return [group["TargetGroupArn"] for group in found if group.get("TargetType") == "instance"]


def target_states(target_groups: list[str], instance_id: str) -> dict[str, str]:
    """The instance's state in each of the target groups that has it."""

    def state(arn: str) -> str:
        try:
            targets = call("elbv2", "describe_target_health", TargetGroupArn=arn)["TargetHealthDescriptions"]
        except AwsError as error:
            if error.code == "TargetGroupNotFound":
                return "unused"
            raise
        return next(
            (t["TargetHealth"]["State"] for t in targets if t["Target"]["Id"] == instance_id), "unused"
        )

    with ThreadPoolExecutor(4) as threads:
        states = dict(zip(target_groups, threads.map(state, target_groups), strict=True))
    return {arn: state for arn, state in states.items() if state != "unused"}
