"""The targets of one load balancer, in the words of target groups."""

from spotkeeper.aws.session import Aws, AwsError
from spotkeeper.values import Json

_GONE = ("TargetGroupNotFound", "LoadBalancerNotFound")


def read_targets(aws: Aws, balancer: str, tries: int = 0) -> dict[str, str] | None:
    """Each target's state, by a target group's ARN or a Classic load balancer's name. None if it is gone."""
    try:
        if balancer.startswith("arn:"):
            reply = aws.call("elbv2", "describe_target_health", tries=tries, TargetGroupArn=balancer)
            found = sorted(reply["TargetHealthDescriptions"], key=_use)
            return {each["Target"]["Id"]: each["TargetHealth"]["State"] for each in found}
        reply = aws.call("elb", "describe_instance_health", tries=tries, LoadBalancerName=balancer)
    except AwsError as error:
        if error.code in _GONE:
            return None
        raise
    return {each["InstanceId"]: _classic_state(each) for each in reply["InstanceStates"]}


def _use(target: Json) -> int:
    """An instance or address may be a target on several ports. It counts as the one that is most in use."""
    state = target["TargetHealth"]["State"]
    return {"unused": 0, "draining": 1, "unhealthy.draining": 1, "healthy": 3}.get(state, 2)


def _classic_state(instance: Json) -> str:
    """One that is deregistering is still InService, and only the description tells."""
    description = instance.get("Description", "")
    if "deregistration" in description:
        return "draining"
    if instance["State"] == "InService":
        return "healthy"
    return "unused" if "not currently registered" in description else "unhealthy"
