"""Whether a pool is set up to survive an interruption, and what to change where it is not."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import ceil
from shlex import quote

from spotkeeper.capacity.model.enrolments import Lapse
from spotkeeper.capacity.model.groups import Group, Hook, Strategy
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.questions import FallbackGroup
from spotkeeper.capacity.policy import fitness
from spotkeeper.capacity.policy.hooks import lifetime, limiting_hook
from spotkeeper.checks.access import connect_again
from spotkeeper.checks.findings import Check, Finding, Level, failure, fine, warning
from spotkeeper.names import CLUSTER_TAG, MANAGED_TAG, PREFIX, TWIN_OF_TAG, TWIN_TAG
from spotkeeper.settings import Settings, is_managed
from spotkeeper.values import count, some

FEWEST_TYPES = 3  # with fewer, AWS's placement score is always low
HEARTBEATS = 100  # Auto Scaling holds an instance for this many of a hook's timeouts
_HOW = {
    Strategy.SWAP: "spotkeeper buys the replacement and swaps it in",
    Strategy.REBALANCE: "the group buys the replacement, since Capacity Rebalance is on",
    Strategy.DETACH: "spotkeeper detaches the node and the group buys the replacement",
    Strategy.HANDS_OFF: "the group's owner buys the replacement",
}


def vital_findings(pool: Pool) -> list[Finding]:
    """Those that the group's own description shows."""
    return [replace(finding, pool=pool.name) for finding in _vital(pool)]


def orphans(pools: Sequence[Pool]) -> Iterator[Finding]:
    """EKS gives a replaced node group a new group, without our tags. Its twin is the only trace."""
    for twin in (pool for pool in pools if pool.managed and TWIN_OF_TAG in pool.group.tags):
        peers = (pool for pool in pools if pool.managed and pool.cluster == twin.cluster)
        if not any(twin.group.is_named(pool.settings.twin) for pool in peers):
            source, name = twin.group.tags[TWIN_OF_TAG], twin.group.nodegroup or twin.name
            message = f"it is the twin of {source}, which has been replaced, deleted or opted out"
            keep = connect_again(twin.cluster, "--group", source)
            drop = connect_again(twin.cluster, "--undo", "--group", name)
            fix = (
                f"{keep}; if the new one has another name, tag its group "
                f"{TWIN_TAG}={name} and name that; or {drop}"
            )
            yield replace(failure("twin", message, fix), pool=twin.name)


def findings(pool: Pool, fallback: FallbackGroup | None) -> list[Finding]:
    """The pool was read with its launch config and every member's instance."""
    found: list[Finding] = []
    if pool.managed:
        found += (*_vital(pool), *_compensation(pool), *_fallback(pool, fallback), *_variety(pool))
        found += (*_hook(pool), *_hook_seconds(pool), *_tags(pool), *_state(pool))
    for problem in pool.problems:  # also where it is not managed, perhaps because of the mistake
        found.append(failure("settings", problem.removeprefix(f"pool {pool.name}: "), "correct or remove it"))
    return [replace(finding, pool=pool.name) for finding in found]


def lapsed(lapse: Lapse) -> Finding:
    connect = connect_again(lapse.cluster or "CLUSTER", "--group", lapse.pool)
    fix = f"{connect}, and add what it does to the group's Terraform; if this was meant, run it with --undo"
    return replace(failure("protection", lapse.message, fix), pool=lapse.pool, cluster=lapse.cluster)


def _connect(pool: Pool, *options: str) -> str:
    name = pool.group.nodegroup or pool.name
    return connect_again(pool.cluster or "CLUSTER", "--group", name, *options)


def _go_live(pool: Pool) -> str:
    """An observed pool gets no hook and no twin from a plain `connect`."""
    return _connect(pool, *["--no-observe"] * pool.settings.dry_run)


def _vital(pool: Pool) -> Iterator[Finding]:
    if not pool.cluster:
        message = f"no tag names its cluster ({CLUSTER_TAG} or kubernetes.io/cluster/NAME)"
        yield failure("cluster-tag", f"{message}, so nothing is drained", _connect(pool))
    if pool.suspended_by_owner("Launch"):
        resume = "aws autoscaling resume-processes --scaling-processes Launch --auto-scaling-group-name"
        message = "its Launch process is suspended, so no node can be replaced"
        yield failure("compensation", message, f"run `{resume} {quote(pool.name)}`")


def _compensation(pool: Pool) -> Iterator[Finding]:
    strategy, why = pool.abilities.strategy, pool.abilities.obstacle
    if pool.settings.dry_run:
        fix = f"to go live, {_go_live(pool)}"
        yield warning(Check.DRY_RUN, "it is only observed, so nothing is drained or replaced", fix)
    if not pool.settings.compensate:
        yield warning("compensation", "compensate is off, so no replacement is bought", _unset("compensate"))
    elif strategy in _HOW:
        yield fine("compensation", f"at a notice, {_HOW[strategy]}{f', since {why}' if why else ''}")


def _unset(setting: str) -> str:
    return f"remove the tag {PREFIX}{setting}, or that setting from the group's SpotPool"


def _fallback(pool: Pool, found: FallbackGroup | None) -> Iterator[Finding]:
    name = pool.settings.stand_in
    if found and (why := fitness.unfit(pool, found)):
        fix = "name a fit on-demand group there, and opt it in with `spotkeeper connect CLUSTER --group NAME`"
        yield failure(
            "fallback", why, f"mend it, or delete it and {_connect(pool)}" if pool.settings.twin else fix
        )
    elif not pool.uses_spot or not pool.settings.compensate:
        return
    elif not pool.settings.on_demand_fallback:
        message = "on-demand-fallback is off, so the pool shrinks when spot runs out"
        yield warning("fallback", message, _unset("on-demand-fallback"))
    elif not pool.abilities.obstacle:
        yield fine("fallback", "when spot runs out, spotkeeper buys on-demand")
    elif not (found and found.group):
        fix = f"{_go_live(pool)} and let it make a twin, or tag it {PREFIX}fallback-group=NAME"
        yield failure("fallback", "it has no fallback, so it shrinks when spot runs out", fix)
    elif found.group.desired >= found.group.max_size:
        yield warning("fallback", f"{fitness.title(pool)} is at its maximum", f"raise the maximum of {name}")
    else:
        yield fine("fallback", f"when spot runs out, spotkeeper grows {name}")


def _variety(pool: Pool) -> Iterator[Finding]:
    options = pool.options
    if not pool.uses_spot or any(option.requirements for option in options):
        return
    types = {option.instance_type for option in options} or {m.instance_type for m in pool.members.values()}
    zones = pool.usable_zones
    if len(types) < FEWEST_TYPES:
        message = f"it has too few instance types ({some(sorted(types)) or 'one'})"
        fix = f"add those that `spotkeeper advise --group {quote(pool.name)}` names"
        yield warning("types", f"{message}, which can run out together", fix)
    else:
        yield fine("types", f"{len(types)} instance types in {count(len(zones), 'zone')}")
    if pool.rebalances and len(zones) > 1 and not pool.obstacle:
        message = "AZRebalance keeps its zones even, so a zone that has no spot is filled on-demand"
        tip = "if cost matters more than even zones, suspend the group's AZRebalance process"
        yield Finding(level=Level.NOTE, check="zones", message=message, fix=tip)


def lacks_hook(group: Group, hooks: Iterable[Hook], settings: Settings) -> bool:
    """EKS holds and drains a managed node group's nodes itself."""
    return not group.eks_managed and not any(hook.awaits_drain(settings) for hook in hooks)


def _hook(pool: Pool) -> Iterator[Finding]:
    hooks = pool.abilities.hooks
    lacking = lacks_hook(pool.group, hooks, pool.settings)
    if lacking and pool.settings.dry_run:  # ours comes when it goes live, and the others are still needed
        return
    if lacking:
        message = "it has no terminate hook, so scaling in, refreshing or rebalancing ends nodes undrained"
        if hooks:
            message = "it has no terminate hook of ours, so a node can be ended in the middle of its drain"
        yield warning("hook", message, _connect(pool))
    else:
        yield fine("hook", "nodes that the group terminates are drained first")
    for hook in hooks:
        if hook not in pool.our_hooks and not (hook.operator or hook.has_listener):
            message = (
                f"spotkeeper does not complete the terminate hook {hook.name}; "
                f"unless another program does, each termination waits up to {hook.timeout} s for it"
            )
            names = " ".join((*pool.settings.hooks, hook.name))
            fix = f"if it is there for the drain, tag the group {quote(f'{PREFIX}hooks={names}')}"
            fix += "" if lacking else ", or delete it once its program is gone"
            level = Level.WARNING if lacking else Level.NOTE
            yield Finding(level=level, check="other-hook", message=message, fix=fix)
    offered = [hook for hook in hooks if not hook.operator]
    for name in pool.settings.hooks:
        if not any(hook.matches(name) for hook in offered):
            message = f"hooks names {name}, which matches no terminate hook that spotkeeper may complete"
            known = f"; the group has {some(hook.name for hook in offered)}" * bool(offered)
            yield warning("hooks", message, f"correct or remove it{known}")


def _hook_seconds(pool: Pool) -> Iterator[Finding]:
    hook, wanted = limiting_hook(pool), pool.settings.hook_seconds
    if hook is None or not pool.our_hooks or (seconds := lifetime(pool, hook)) >= wanted:
        return
    message = f"the hook {hook.name} limits a drain to {seconds} s, though hook-seconds is {wanted}"
    if hook.abandons and hook not in pool.our_hooks:
        fix = "set that hook's default result to CONTINUE, since ABANDON ends the other hooks too"
    else:
        fix = f"raise the heartbeat timeout of {pool.our_hooks[0].name} to {ceil(wanted / HEARTBEATS)} s"
    yield warning("hook-seconds", message, f"{fix}; or lower hook-seconds")


def _tags(pool: Pool) -> Iterator[Finding]:
    if pool.group.eks_managed or pool.launch_config.tags_in_metadata:
        return
    harm, fix = "so a detached node that outlives its deadline is slower to be terminated", _connect(pool)
    members = filter(None, map(pool.instances.get, pool.group.members))
    if untagged := sorted(each.id for each in members if not each.ending and not is_managed(each.tags)):
        yield warning("instance-tags", f"{MANAGED_TAG} is missing on {some(untagged)}, {harm}", fix)
    elif not is_managed(pool.group.propagated_tags):
        yield warning("instance-tags", f"new members will not get the tag {MANAGED_TAG}, {harm}", fix)


def _state(pool: Pool) -> Iterator[Finding]:
    if failed := pool.state.failure:
        level = warning if failed.covered else failure
        fix = "remove the cause; spotkeeper keeps trying meanwhile"
        yield level("capacity", f"a compensation failed: {failed.reason}", fix)
    if denied := pool.state.denied:
        fix = "remove the cause; this clears at the next launch that works"
        yield warning("launch", f"the last launch was refused: {denied.reason}", fix)
