"""Whether a pool is set up to survive an interruption, and what to change where it is not."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from shlex import quote

from spotkeeper.capacity.model.groups import Group
from spotkeeper.capacity.model.pool import Pool, Strategy, buyer_of
from spotkeeper.capacity.policy import fallback_group
from spotkeeper.capacity.policy.placement import usable_options, usable_zones
from spotkeeper.checks.findings import Finding, Level, failure, fine, some, warning
from spotkeeper.names import CLUSTER_TAG, MANAGED_TAG, PREFIX
from spotkeeper.settings import is_managed
from spotkeeper.values import Market

FEWEST_TYPES = 3  # with fewer, AWS's placement score is always low
_HOW = {
    Strategy.WE: "spotkeeper buys the replacement and swaps it in",
    Strategy.GROUP_UNASKED: "the group buys the replacement, since Capacity Rebalance is on",
    Strategy.GROUP_ON_DETACH: "spotkeeper detaches the node and the group buys the replacement",
    Strategy.ITS_OWNER: "the group's owner buys the replacement",
}


def vital_findings(pool: Pool) -> list[Finding]:
    """Those that the group's own description shows."""
    return [replace(finding, pool=pool.name) for finding in _vital(pool)]


def findings(pool: Pool, groups: Mapping[str, Group]) -> list[Finding]:
    """The pool has its launchpad, and all of its members' instances. `groups` are the others, by name."""
    found = (*_compensation(pool), *_fallback(pool, groups), *_variety(pool), *_hook(pool), *_tags(pool))
    return vital_findings(pool) + [replace(finding, pool=pool.name) for finding in (*found, *_state(pool))]


def uses_spot(pool: Pool) -> bool:
    return pool.ratio.percent < 100 or Market.SPOT in map(pool.market_of, pool.members)


def _connect(pool: Pool, more: str = "") -> str:
    return f"run `spotkeeper connect {quote(pool.cluster or 'CLUSTER')} --group {quote(pool.name)}{more}`"


def _vital(pool: Pool) -> Iterator[Finding]:
    if not pool.cluster:
        message = (
            f"no tag names its cluster ({CLUSTER_TAG} or kubernetes.io/cluster/NAME), so nothing is drained"
        )
        yield failure("cluster-tag", message, _connect(pool))
    if pool.suspended_by_owner("Launch"):
        resume = "aws autoscaling resume-processes --scaling-processes Launch --auto-scaling-group-name"
        message = "its Launch process is suspended, so no node can be replaced"
        yield failure("compensation", message, f"run `{resume} {quote(pool.name)}`")


def setting_findings(pool: Pool) -> list[Finding]:
    """Also for a group that is not managed, perhaps because of the mistake."""
    return [
        replace(
            failure("settings", problem.removeprefix(f"pool {pool.name}: "), "correct or remove it"),
            pool=pool.name,
        )
        for problem in pool.problems
    ]


def _compensation(pool: Pool) -> Iterator[Finding]:
    buyer, why = buyer_of(pool.group, pool.launchpad)
    if pool.settings.dry_run:
        yield warning("dry-run", "dry-run is on, so nothing is drained or replaced", _unset("dry-run"))
    if not pool.settings.compensate:
        yield warning("compensation", "compensate is off, so no replacement is bought", _unset("compensate"))
    elif buyer in _HOW:
        yield fine("compensation", f"at a notice, {_HOW[buyer]}{f', since {why}' if why else ''}")


def _unset(setting: str) -> str:
    return f"remove the tag {PREFIX}{setting}, or that setting from the group's SpotPool"


def _fallback(pool: Pool, groups: Mapping[str, Group]) -> Iterator[Finding]:
    name, fallback = pool.settings.fallback_group, groups.get(pool.settings.fallback_group)
    usable = fallback is not None and is_managed(fallback.tags)
    if name and not usable:
        fix = "name an on-demand group there, and opt it in with `spotkeeper connect CLUSTER --group NAME`"
        yield failure("fallback", f"its fallback-group {name} does not exist or is not managed", fix)
    elif not uses_spot(pool) or not pool.settings.compensate:
        return
    elif not pool.settings.on_demand_fallback:
        message = "on-demand-fallback is off, so the pool shrinks when spot runs out"
        yield warning("fallback", message, _unset("on-demand-fallback"))
    elif not buyer_of(pool.group, pool.launchpad)[1]:
        yield fine("fallback", "when spot runs out, spotkeeper buys on-demand")
    elif not name:
        fix = f"tag it {PREFIX}fallback-group=NAME, naming a managed on-demand group"
        yield warning("fallback", "it has no fallback, so it shrinks when spot runs out", fix)
    elif why := fallback_group.cannot_lend(pool, fallback):
        yield warning("fallback", why, f"raise the maximum size of {name}")
    else:
        yield fine("fallback", f"when spot runs out, spotkeeper grows {name}")


def _variety(pool: Pool) -> Iterator[Finding]:
    options = usable_options(pool.settings, pool.ground.options)
    if not uses_spot(pool) or any(option.requirements for option in options):
        return
    types = {option.instance_type for option in options} or {m.instance_type for m in pool.members.values()}
    zones = usable_zones(pool.settings, pool.group.zones)
    if len(types) < FEWEST_TYPES:
        message = (
            f"it has too few instance types ({some(sorted(types)) or 'one'}), which can run out together"
        )
        yield warning(
            "types", message, f"add those that `spotkeeper advise --group {quote(pool.name)}` names"
        )
    else:
        yield fine("types", f"{len(types)} instance types in {len(zones)} zone{'s' * (len(zones) != 1)}")
    if pool.ground.rebalances and len(zones) > 1 and not pool.buyer[1]:
        message = "AZRebalance keeps its zones even, so a zone that has no spot is filled on-demand"
        tip = "if cost matters more than even zones, suspend the group's AZRebalance process"
        yield Finding(level=Level.NOTE, check="zones", message=message, fix=tip)


def lacks_hook(pool: Pool) -> bool:
    """EKS drains a managed node group's nodes itself."""
    return not pool.group.eks_managed and all(hook.at_launch for hook in pool.launchpad.hooks)


def _hook(pool: Pool) -> Iterator[Finding]:
    if lacks_hook(pool):
        message = "it has no terminate hook, so scaling in, refreshing or rebalancing ends nodes undrained"
        yield warning("hook", message, _connect(pool, " --hook"))
    else:
        yield fine("hook", "nodes that the group terminates are drained first")


def untagged_members(pool: Pool) -> list[str]:
    found = (pool.instances.get(id) for id in pool.group.members)
    return sorted(each.id for each in found if each and not each.ending and not is_managed(each.tags))


def _tags(pool: Pool) -> Iterator[Finding]:
    harm = "so a detached node that outlives its deadline is slower to be terminated"
    if pool.group.eks_managed:
        return
    if untagged := untagged_members(pool):
        yield warning(
            "instance-tags", f"{MANAGED_TAG} is missing on {some(untagged)}, {harm}", _connect(pool)
        )
    elif not is_managed(pool.group.propagated_tags):
        yield warning(
            "instance-tags", f"new members will not get the tag {MANAGED_TAG}, {harm}", _connect(pool)
        )


def _state(pool: Pool) -> Iterator[Finding]:
    failed, denied = pool.ledger.failure, pool.ledger.denied
    if failed:
        level = warning if failed.covered else failure
        fix = "remove the cause; spotkeeper keeps trying meanwhile"
        yield level("capacity", f"a compensation failed: {failed.reason}", fix)
    if denied:
        fix = "remove the cause; this clears at the next launch that works"
        yield warning("launch", f"the last launch was refused: {denied.reason}", fix)
