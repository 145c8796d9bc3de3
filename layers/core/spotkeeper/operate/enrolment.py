"""AWS's side of connecting: access entries, a group's opt-in tag and its terminate hook. All repeatable."""

from shlex import join

from spotkeeper.aws.session import AwsError, batches, pages
from spotkeeper.capacity.model.groups import Group
from spotkeeper.capacity.model.pool import cluster_of
from spotkeeper.capacity.providers import instances
from spotkeeper.errors import SpotkeeperError
from spotkeeper.names import CLUSTER_TAG, KUBERNETES_GROUP, MANAGED_TAG, POOL_TAG, PURCHASE_TAG
from spotkeeper.operate.stack import ADMIT_GROUP, ask_aws
from spotkeeper.settings import is_managed, own_tags
from spotkeeper.values import Json

HOOK = "spotkeeper-drain"
HOOK_SECONDS = 300  # renewed while a drain goes on; without spotkeeper, a termination waits this long
TAGGED_AT_ONCE = 200


def require_access_entries(cluster: str) -> None:
    found = ask_aws("eks", "describe_cluster", name=cluster)["cluster"]
    if found.get("accessConfig", {}).get("authenticationMode") == "CONFIG_MAP":
        mode = "authenticationMode=API_AND_CONFIG_MAP"
        command = join(["aws", "eks", "update-cluster-config", "--name", cluster, "--access-config", mode])
        raise SpotkeeperError(f"the cluster {cluster} takes no access entries: run `{command}` first")


def entry_groups(cluster: str, role: str) -> list[str] | None:
    """None where the role has no access entry."""
    try:
        entry = ask_aws("eks", "describe_access_entry", clusterName=cluster, principalArn=role)["accessEntry"]
    except AwsError as error:
        if error.code in ("ResourceNotFoundException", "InvalidRequestException"):  # or it takes none
            return None
        raise
    return list(entry.get("kubernetesGroups", ()))


def roles_in_our_groups(cluster: str) -> list[str]:
    listed = map(str, pages("eks", "list_access_entries", "accessEntries", clusterName=cluster))
    return [
        role for role in listed if {KUBERNETES_GROUP, ADMIT_GROUP} & set(entry_groups(cluster, role) or ())
    ]


def grant(cluster: str, role: str, group: str) -> str:
    """Says what it did."""
    held = entry_groups(cluster, role)
    if held and group in held:
        return "unchanged"
    operation, did = (
        ("create_access_entry", "created") if held is None else ("update_access_entry", "updated")
    )
    ask_aws("eks", operation, clusterName=cluster, principalArn=role, kubernetesGroups=[*(held or ()), group])
    return did


def revoke(cluster: str, role: str) -> bool:
    if entry_groups(cluster, role) is None:
        return False
    ask_aws("eks", "delete_access_entry", clusterName=cluster, principalArn=role)
    return True


def opt_in_tags(group: Group, cluster: str) -> dict[str, str]:
    return {MANAGED_TAG: "true"} | ({} if cluster_of(group.tags) else {CLUSTER_TAG: cluster})


def opt_in(group: Group, cluster: str) -> bool:
    """Whether the group's tags had to change."""
    tags = opt_in_tags(group, cluster)
    if tags.items() <= group.propagated_tags.items():
        return False
    listed = [_tag(group, key) | {"Value": value, "PropagateAtLaunch": True} for key, value in tags.items()]
    ask_aws("autoscaling", "create_or_update_tags", Tags=listed)
    _untag(group, [key for key in _spellings(group.tags, MANAGED_TAG) if key != MANAGED_TAG])
    return True


def tag_instances(instance_ids: list[str]) -> list[str]:
    """Gives those that lacked the tag, which a group passes on to new members only."""
    found = instances.read_instances(instance_ids).values()
    untagged = [each.id for each in found if not each.ending and not is_managed(each.tags)]
    for batch in batches(untagged, TAGGED_AT_ONCE):
        instances.tag(batch, {MANAGED_TAG: "true"})
    return untagged


def untag_instances(instance_ids: list[str]) -> list[str]:
    found = [each for each in instances.read_instances(instance_ids).values() if own_tags(each.tags)]
    keys = [{"Key": key} for key in sorted({key for each in found for key in _bookkeeping(each.tags)})]
    tagged = [each.id for each in found if _bookkeeping(each.tags)]
    for batch in batches(tagged, TAGGED_AT_ONCE):  # never with no keys, which would delete every tag
        ask_aws("ec2", "delete_tags", Resources=batch, Tags=keys)
    return tagged


def opt_out(group: Group) -> bool:
    """Its settings stay: they are the user's, and do nothing without the opt-in."""
    keys = _bookkeeping(group.tags)
    _untag(group, keys)
    return bool(keys)


def add_hook(group: str) -> None:
    ask_aws(
        "autoscaling",
        "put_lifecycle_hook",
        AutoScalingGroupName=group,
        LifecycleHookName=HOOK,
        LifecycleTransition="autoscaling:EC2_INSTANCE_TERMINATING",
        HeartbeatTimeout=HOOK_SECONDS,
        DefaultResult="CONTINUE",
    )


def remove_hook(group: str) -> None:
    ask_aws("autoscaling", "delete_lifecycle_hook", AutoScalingGroupName=group, LifecycleHookName=HOOK)


def _bookkeeping(tags: dict[str, str]) -> list[str]:
    return _spellings(tags, MANAGED_TAG, CLUSTER_TAG, POOL_TAG, PURCHASE_TAG)


def _spellings(tags: dict[str, str], *keys: str) -> list[str]:
    return [typed for typed in tags if any(key in keys for key, _ in own_tags({typed: ""}))]


def _tag(group: Group, key: str) -> Json:
    return {"ResourceId": group.name, "ResourceType": "auto-scaling-group", "Key": key}


def _untag(group: Group, keys: list[str]) -> None:
    if keys:
        ask_aws("autoscaling", "delete_tags", Tags=[_tag(group, key) for key in keys])
