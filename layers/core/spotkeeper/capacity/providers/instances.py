"""EC2 instances."""

from collections.abc import Iterable

from spotkeeper.aws.session import batches, call, pages
from spotkeeper.capacity.model.groups import Instance
from spotkeeper.names import PURCHASE_TAG
from spotkeeper.values import Json, Market

FILTER_VALUES = 200
RECLAIM_STATUSES = [
    "marked-for-termination",
    "marked-for-stop",
    "marked-for-stop-by-experiment",
    # These two are set at the notice, while the instance has two minutes still to run.
    "instance-terminated-no-capacity",
    "instance-terminated-by-experiment",
]


def read_instances(instance_ids: Iterable[str], tries: int = 3) -> dict[str, Instance]:
    """Those that EC2 knows. A filter is used because one unknown id in `InstanceIds` fails the whole call."""
    found = (_matching("instance-id", batch, tries) for batch in batches(sorted(instance_ids), FILTER_VALUES))
    return {instance.id: instance for batch in found for instance in batch}


def bought_with(token: str) -> list[Instance]:
    return _matching(f"tag:{PURCHASE_TAG}", [token], tries=3)


def _matching(name: str, values: list[str], tries: int) -> list[Instance]:
    filters = [{"Name": name, "Values": values}]
    reservations = pages("ec2", "describe_instances", "Reservations", tries=tries, Filters=filters)
    return [parse_instance(raw) for reservation in reservations for raw in reservation["Instances"]]


def parse_instance(raw: Json) -> Instance:
    return Instance(
        id=raw["InstanceId"],
        instance_type=raw["InstanceType"],
        zone=raw["Placement"]["AvailabilityZone"],
        market=Market.SPOT if raw.get("InstanceLifecycle") == "spot" else Market.ON_DEMAND,
        state=raw["State"]["Name"],
        state_reason=raw.get("StateReason", {}).get("Message", ""),
        launched_at=raw["LaunchTime"].timestamp(),
        tags={tag["Key"]: tag["Value"] for tag in raw.get("Tags", [])},
    )


def marked_for_reclaim() -> dict[str, float]:
    """When each instance had its spot notice. Events are best effort; the request's status is not."""
    filters = [{"Name": "status-code", "Values": RECLAIM_STATUSES}]
    requests = pages("ec2", "describe_spot_instance_requests", "SpotInstanceRequests", Filters=filters)
    return {
        found["InstanceId"]: found["Status"]["UpdateTime"].timestamp()
        for found in requests
        if "InstanceId" in found
    }


def tag(instance_ids: list[str], tags: dict[str, str]) -> None:
    call("ec2", "create_tags", Resources=instance_ids, Tags=[{"Key": k, "Value": v} for k, v in tags.items()])


def terminate(instance_id: str) -> None:
    call("ec2", "terminate_instances", InstanceIds=[instance_id])
