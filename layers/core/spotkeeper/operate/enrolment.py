"""AWS's side of connecting: access entries, a group's opt-in tag and its terminate hook. All repeatable."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from shlex import join
from typing import Literal

from spotkeeper.aws.session import Aws, AwsError
from spotkeeper.capacity.model.groups import Group, cluster_of
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy.placement import spread
from spotkeeper.capacity.providers import fleet, groups, instances
from spotkeeper.checks.pools import lacks_hook
from spotkeeper.errors import SpotkeeperError
from spotkeeper.names import CLUSTER_TAG, HOOK, MANAGED_TAG, POOL_TAG, PREFIX, PURCHASE_TAG, SUSPENDED_TAG
from spotkeeper.operate.stack import GROUPS
from spotkeeper.settings import Settings, is_managed, own_tags
from spotkeeper.values import Json, Value, batches, some

DRY_RUN_TAG = f"{PREFIX}dry-run"
HOOK_SECONDS = 300  # renewed while a drain goes on; without spotkeeper, a termination waits this long
TERMINATING = "autoscaling:EC2_INSTANCE_TERMINATING"
TAGGED_AT_ONCE = 200

Confirm = Callable[[str], bool]


class Edit(Value):
    did: Literal["created", "updated", "unchanged", "tagged", "skipped", "removed", "untagged", "kept"]
    what: str


def require_access_entries(aws: Aws, cluster: str) -> None:
    found = aws.call("eks", "describe_cluster", name=cluster)["cluster"]
    if found.get("accessConfig", {}).get("authenticationMode") == "CONFIG_MAP":
        mode = "authenticationMode=API_AND_CONFIG_MAP"
        command = join(["aws", "eks", "update-cluster-config", "--name", cluster, "--access-config", mode])
        raise SpotkeeperError(f"the cluster {cluster} takes no access entries: run `{command}` first")


def entry_groups(aws: Aws, cluster: str, role: str) -> list[str] | None:
    """None where the role has no access entry."""
    try:
        reply = aws.call("eks", "describe_access_entry", clusterName=cluster, principalArn=role)
    except AwsError as error:
        if error.code in ("ResourceNotFoundException", "InvalidRequestException"):  # or it takes none
            return None
        raise
    return list(reply["accessEntry"].get("kubernetesGroups", ()))


def roles_in_our_groups(aws: Aws, cluster: str) -> list[str]:
    roles = aws.pages("eks", "list_access_entries", "accessEntries", clusterName=cluster)
    ours = set(GROUPS.values())
    return [role for role in roles if ours.intersection(entry_groups(aws, cluster, role) or ())]


def grant(aws: Aws, cluster: str, role: str, group: str) -> Edit:
    held, what = entry_groups(aws, cluster, role), _entry_title(role)
    if held and group in held:
        return Edit(did="unchanged", what=what)
    action = "create_access_entry" if held is None else "update_access_entry"
    aws.call("eks", action, clusterName=cluster, principalArn=role, kubernetesGroups=[*(held or ()), group])
    return Edit(did="created" if held is None else "updated", what=what)


def revoke(aws: Aws, cluster: str, role: str) -> Iterator[Edit]:
    if entry_groups(aws, cluster, role) is not None:
        aws.call("eks", "delete_access_entry", clusterName=cluster, principalArn=role)
        yield Edit(did="removed", what=_entry_title(role))


def _entry_title(role: str) -> str:
    return f"access entry {role.rpartition('/')[2]}"


def _title(group: Group) -> str:
    return f"group {group.nodegroup or group.name}"


def opt_in_tags(group: Group, cluster: str) -> dict[str, str]:
    return {MANAGED_TAG: "true"} | ({} if cluster_of(group.tags) else {CLUSTER_TAG: cluster})


def opt_in(aws: Aws, group: Group, cluster: str, settings: Settings, hook: bool | None) -> Iterator[Edit]:
    tags, title = opt_in_tags(group, cluster), _title(group)
    passed_on = instances_take_tags(aws, group)
    spoils_launches = not passed_on and tags.keys() & group.propagated_tags
    if (
        changed := spoils_launches
        or not tags.items() <= (group.propagated_tags if passed_on else group.tags).items()
    ):
        _put_tags(aws, group, tags, passed_on)
        if misspelt := [
            _tag(group, key) for key in _spellings(group.tags, MANAGED_TAG) if key != MANAGED_TAG
        ]:
            aws.call("autoscaling", "delete_tags", Tags=misspelt)
    yield Edit(did="tagged" if changed else "unchanged", what=f"{title}: {MANAGED_TAG}=true")
    # Read again: a member that was launched just now missed the group's tag.
    if passed_on and (tagged := tag_instances(aws, (groups.read_group(aws, group.name) or group).members)):
        yield Edit(did="tagged", what=f"{title}: {some(tagged)}")
    if not lacks_hook(group, groups.read_hooks(aws, group.name), settings):
        return
    if wants_hook(hook, settings):
        aws.call(
            "autoscaling",
            "put_lifecycle_hook",
            AutoScalingGroupName=group.name,
            LifecycleHookName=HOOK,
            LifecycleTransition=TERMINATING,
            HeartbeatTimeout=HOOK_SECONDS,
            DefaultResult="CONTINUE",
        )
        yield Edit(did="created", what=f"{title}: terminate hook {HOOK}")
    elif hook is None:
        yield Edit(did="skipped", what=f"{title}: the terminate hook, which comes with --no-observe")
    else:
        what = f"{title}: no terminate hook of ours, so it can end nodes undrained"
        yield Edit(did="skipped", what=what)


def observe(aws: Aws, group: Group, observed: bool) -> Iterator[Edit]:
    """A dry run completes no hook, so ours goes."""
    what, changed = f"{_title(group)}: {DRY_RUN_TAG}", as_observed(group, observed).tags != group.tags
    if observed:
        tag_group(aws, group, {DRY_RUN_TAG: "true"})
    stale = [key for key in _spellings(group.tags, DRY_RUN_TAG) if not (observed and key == DRY_RUN_TAG)]
    if stale:
        aws.call("autoscaling", "delete_tags", Tags=[_tag(group, key) for key in stale])
    if observed:
        yield Edit(did="tagged" if changed else "unchanged", what=f"{what}=true")
        yield from _remove_hook(aws, group)
    elif changed:
        yield Edit(did="untagged", what=what)


def as_observed(group: Group, observed: bool) -> Group:
    """A read may not show the change yet."""
    stale = _spellings(group.tags, DRY_RUN_TAG)
    kept = {key: value for key, value in group.tags.items() if key not in stale}
    return replace(group, tags=kept | ({DRY_RUN_TAG: "true"} if observed else {}))


def _remove_hook(aws: Aws, group: Group) -> Iterator[Edit]:
    if groups.remove_hook(aws, group.name, HOOK):
        yield Edit(did="removed", what=f"{_title(group)}: terminate hook {HOOK}")


def instances_take_tags(aws: Aws, group: Group) -> bool:
    templates = {option.template for option in group.options}
    return not any(fleet.shows_tags(fleet.template_data(aws, each)) for each in templates)


def tag_group(aws: Aws, group: Group, tags: dict[str, str]) -> None:
    if missing := {key: value for key, value in tags.items() if group.tags.get(key) != value}:
        _put_tags(aws, group, missing, False)


def untag_group(aws: Aws, group: Group, *keys: str) -> None:
    if tags := [_tag(group, key) for key in _spellings(group.tags, *keys)]:
        aws.call("autoscaling", "delete_tags", Tags=tags)


def _put_tags(aws: Aws, group: Group, tags: dict[str, str], propagated: bool) -> None:
    listed = [_tag(group, key) | {"Value": tags[key], "PropagateAtLaunch": propagated} for key in tags]
    aws.call("autoscaling", "create_or_update_tags", Tags=listed)


def offer_to_follow_spot(aws: Aws, pool: Pool, choice: bool | None, confirm: Confirm) -> Iterator[Edit]:
    """The tag comes first, so that an undo knows whose suspension it is."""
    group = pool.group
    gains = pool.we_can_buy and pool.uses_spot and pool.rebalances and len(pool.usable_zones) > 1
    if not gains or pool.settings.dry_run or choice is False:
        return
    question = (
        f"While AZRebalance is on, a zone of {group.name} that has no spot is filled on-demand. In simulated "
        "replays of three traces of one instance type each, suspending it cut the bill by 24 to 35%, with "
        "12% fewer to 74% more interruptions; more types will save less. The zones may grow uneven, up to "
        "every node in one. If Terraform owns the group, add it to suspended_processes too. Suspend it?"
    )
    if not (choice or confirm(question)):
        what = f"{_title(group)}: AZRebalance stays on; --follow-spot suspends it, which can save a third"
        yield Edit(did="skipped", what=what)
        return
    tag_group(aws, group, {SUSPENDED_TAG: "AZRebalance"})
    aws.call(
        "autoscaling", "suspend_processes", AutoScalingGroupName=group.name, ScalingProcesses=["AZRebalance"]
    )
    yield Edit(did="updated", what=f"{_title(group)}: AZRebalance suspended")


def _resume(aws: Aws, group: Group) -> Iterator[Edit]:
    """Not while the zones are uneven: the group would end nodes that nothing drains any more."""
    if SUSPENDED_TAG not in group.tags:
        return
    if spread(Counter(each.zone for each in group.members.values() if each.counts), group.zones) > 1:
        why = "its zones are uneven, and resuming it ends nodes undrained"
        yield Edit(did="kept", what=f"{_title(group)}: AZRebalance suspended, since {why}")
        return
    aws.call(
        "autoscaling", "resume_processes", AutoScalingGroupName=group.name, ScalingProcesses=["AZRebalance"]
    )
    untag_group(aws, group, SUSPENDED_TAG)
    yield Edit(did="updated", what=f"{_title(group)}: AZRebalance resumed")


def wants_hook(choice: bool | None, settings: Settings) -> bool:
    """A dry run completes no hook, so one would only delay each termination."""
    return not settings.dry_run if choice is None else choice


def hook_command(aws: Aws, group: Group) -> str:
    """What `opt_in` does about the hook, for the AWS CLI."""
    return (
        f"aws autoscaling put-lifecycle-hook {join(['--auto-scaling-group-name', group.name])} "
        f"--lifecycle-hook-name {HOOK} --lifecycle-transition {TERMINATING} "
        f"--heartbeat-timeout {HOOK_SECONDS} --default-result CONTINUE --region {aws.region}"
    )


def opt_out(aws: Aws, group: Group) -> Iterator[Edit]:
    """Its settings stay: they are the user's, and do nothing without the opt-in."""
    yield from _resume(aws, group)
    yield from _remove_hook(aws, group)
    # The instances first: once the group's tag is gone, a second try would not find them.
    if untagged := _untag_instances(aws, group.members):
        yield Edit(did="untagged", what=f"{_title(group)}: {some(untagged)}")
    if tags := [_tag(group, key) for key in _bookkeeping(group.tags)]:
        aws.call("autoscaling", "delete_tags", Tags=tags)
        yield Edit(did="untagged", what=f"{_title(group)}: {MANAGED_TAG}")


def tag_instances(aws: Aws, instance_ids: Iterable[str]) -> list[str]:
    """Gives those that lacked the tag, which a group passes on to new members only."""
    found = instances.read_instances(aws, instance_ids).values()
    untagged = [each.id for each in found if not each.ending and not is_managed(each.tags)]
    for batch in batches(untagged, TAGGED_AT_ONCE):
        instances.tag(aws, batch, {MANAGED_TAG: "true"})
    return untagged


def _untag_instances(aws: Aws, instance_ids: Iterable[str]) -> list[str]:
    found = instances.read_instances(aws, instance_ids).values()
    keys = [{"Key": key} for key in sorted({key for each in found for key in _bookkeeping(each.tags)})]
    tagged = [each.id for each in found if _bookkeeping(each.tags)]
    for batch in batches(tagged, TAGGED_AT_ONCE):  # never with no keys, which would delete every tag
        aws.call("ec2", "delete_tags", Resources=batch, Tags=keys)
    return tagged


def _bookkeeping(tags: dict[str, str]) -> list[str]:
    return _spellings(tags, MANAGED_TAG, CLUSTER_TAG, POOL_TAG, PURCHASE_TAG)


def _spellings(tags: dict[str, str], *keys: str) -> list[str]:
    return [typed for typed in tags if any(key in keys for key, _ in own_tags({typed: ""}))]


def _tag(group: Group, key: str) -> Json:
    return {"ResourceId": group.name, "ResourceType": "auto-scaling-group", "Key": key}
