"""EC2 instances."""

from collections.abc import Iterable, Set

from spotkeeper.aws.session import Aws
from spotkeeper.capacity.model.groups import Instance
from spotkeeper.names import PURCHASE_TAG
from spotkeeper.values import Json, Market, batches

FILTER_VALUES = 200
RECLAIM_STATUSES = [
    "marked-for-termination",
    "marked-for-stop",
    "marked-for-stop-by-experiment",
    # These two are set at the notice, while the instance has two minutes still to run.
    "instance-terminated-no-capacity",
    "instance-terminated-by-experiment",
]


def read_instances(aws: Aws, instance_ids: Iterable[str], tries: int = 0) -> dict[str, Instance]:
    """Those that EC2 knows. A filter is used because one unknown id in `InstanceIds` fails the whole call."""
    ids = batches(sorted(instance_ids), FILTER_VALUES)
    return {each.id: each for batch in ids for each in _matching(aws, "instance-id", batch, tries)}


def bought_with(aws: Aws, token: str) -> list[Instance]:
    return _matching(aws, f"tag:{PURCHASE_TAG}", [token], tries=0)


def _matching(aws: Aws, name: str, values: list[str], tries: int) -> list[Instance]:
    filters = [{"Name": name, "Values": values}]
    reservations = aws.pages("ec2", "describe_instances", "Reservations", tries=tries, Filters=filters)
    return [parse_instance(raw) for reservation in reservations for raw in reservation["Instances"]]


def parse_instance(raw: Json) -> Instance:
    return Instance(
        id=raw["InstanceId"],
        instance_type=raw["InstanceType"],
        zone=raw["Placement"]["AvailabilityZone"],
        market=Market.SPOT if raw.get("InstanceLifecycle") == "spot" else Market.ON_DEMAND,
        state=raw["State"]["Name"],
        address=raw.get("PrivateIpAddress", ""),
        state_reason=raw.get("StateReason", {}).get("Message", ""),
        launched_at=raw["LaunchTime"].timestamp(),
        tags={each["Key"]: each["Value"] for each in raw.get("Tags", [])},
    )


def marked_for_reclaim(aws: Aws, tries: int = 0) -> dict[str, float]:
    """When each instance had its spot notice. Events are best effort; the request's status is not."""
    statuses = _spot_statuses(aws, "status-code", RECLAIM_STATUSES, tries)
    return {id: status["UpdateTime"].timestamp() for id, status in statuses.items()}


def notices_of(aws: Aws, instance_ids: Set[str]) -> dict[str, float | None]:
    """When each had its spot notice, or None for none. Those that EC2 does not show are left out."""
    found: dict[str, float | None] = {
        id: status["UpdateTime"].timestamp() if status["Code"] in RECLAIM_STATUSES else None
        for batch in batches(sorted(instance_ids), FILTER_VALUES)
        for id, status in _spot_statuses(aws, "instance-id", batch, tries=1).items()
    }
    rest = read_instances(aws, instance_ids - found.keys(), tries=1).values()
    return found | {each.id: None for each in rest if each.market is Market.ON_DEMAND}


def _spot_statuses(aws: Aws, name: str, values: list[str], tries: int = 0) -> dict[str, Json]:
    asked: Json = {"tries": tries, "Filters": [{"Name": name, "Values": values}]}
    requests = aws.pages("ec2", "describe_spot_instance_requests", "SpotInstanceRequests", **asked)
    return {each["InstanceId"]: each["Status"] for each in requests if "InstanceId" in each}


def tag(aws: Aws, instance_ids: list[str], tags: dict[str, str]) -> None:
    listed = [{"Key": key, "Value": value} for key, value in tags.items()]
    aws.call("ec2", "create_tags", Resources=instance_ids, Tags=listed)


def terminate(aws: Aws, instance_id: str) -> None:
    aws.call("ec2", "terminate_instances", InstanceIds=[instance_id])
