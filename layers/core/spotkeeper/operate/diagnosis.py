"""`doctor`: every check at once. The functions answer for themselves; the rest is read as the user."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from spotkeeper.capacity.enrolments import lapses
from spotkeeper.capacity.model.groups import Group
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy import fitness
from spotkeeper.capacity.reader import Depth
from spotkeeper.checks import functions, twins
from spotkeeper.checks import pools as pool_checks
from spotkeeper.checks.access import connect_again
from spotkeeper.checks.findings import (
    Check,
    Checklist,
    Cover,
    Finding,
    Level,
    digest,
    failure,
    guarded,
    warning,
)
from spotkeeper.errors import SpotkeeperError
from spotkeeper.names import MANAGED_TAG
from spotkeeper.operate import account, releases
from spotkeeper.operate.stack import Stack, clusters_of, pooled
from spotkeeper.values import Market, count

JOIN_SECONDS = 300  # a younger instance may simply not have registered yet
WORKERS = 12


class Diagnosis:
    """Of one cluster and its pools, or of all. While it runs, another thread may ask how far it is."""

    def __init__(self, stack: Stack, cluster: str | None) -> None:
        self._stack, self._cluster = stack, cluster
        self._threads = ThreadPoolExecutor(WORKERS)
        self._checks: list[tuple[str, Future[list[Finding]]]] = []
        self._homes: dict[str, str] = {}  # each pool's cluster

    def run(self) -> list[Finding]:
        if self._cluster:
            self._stack.require_to_serve(self._cluster)
        with self._threads:
            for what, check in _stack_checks(self._stack):  # first, since they wait for no pool to be read
                self._start_guarded(what, check)
            self._start_on_pools()
        for _, ended in self._checks:
            ended.result()  # raises what a check raised
        return self.findings()

    def findings(self) -> list[Finding]:
        """Of the checks that have ended."""
        ended = (check.result() for _, check in self._checks if check.done() and not check.exception())
        return _condensed(
            replace(f, cluster=self._homes.get(f.pool, f.cluster)) for each in ended for f in each
        )

    def unfinished(self) -> list[str]:
        return [what for what, check in self._checks if not check.done()] or ["the pools"]

    def _start(self, what: str, check: Callable[[], Iterable[Finding]]) -> None:
        self._checks.append((what, self._threads.submit(lambda: list(check()))))

    def _start_guarded(self, what: str, check: Iterator[Finding], cluster: str = "", pool: str = "") -> None:
        self._start(what, partial(guarded, check, partial(_unchecked, what), cluster, pool))

    def _start_on_pools(self) -> None:
        stack, cluster = self._stack, self._cluster
        everything, unread = stack.read_pools(Depth.ALWAYS)
        chosen = [pool for pool in everything if cluster in (None, pool.cluster)]
        self._homes = {pool.name: pool.cluster for pool in chosen}
        managed = [pool for pool in chosen if pool.managed]
        readable = [pool for pool in managed if pool.name not in unread]
        whole = [name for name in stack.store.whole_clusters() if cluster in (None, name)]
        clusters = [cluster] if cluster else clusters_of(managed, whole)
        self._start("the pools' settings", partial(_of_pools, stack, chosen, unread))
        self._start("the pools' tags and hooks", partial(_lapses, stack, everything, cluster))
        if not managed and not whole:
            self._start("what is opted in", lambda: [_nothing_opted_in(cluster)])
        self._ask_functions(clusters, managed, whole)
        self._start_guarded("Lambda's concurrency", account.check_concurrency(stack, len(_on_spot(readable))))
        for name in clusters:
            own = [pool for pool in readable if pool.cluster == name]
            self._start("what an interruption would cost", partial(_assess, stack, name, own))
        for pool in readable:
            if not pool.obstacle or pool.state.denied:
                check = account.check_launch_config(stack, pool)
                self._start_guarded("the nodes' role and keys", check, pool=pool.name)

    def _ask_functions(self, clusters: list[str], pools: list[Pool], whole: list[str]) -> None:
        stack = self._stack
        access = Checklist(clusters=tuple(clusters), permissions=releases.permissions(stack.outputs))
        launches = Checklist(pools=tuple(pool.name for pool in pools))
        self._start("drain's access", partial(stack.ask, "drain", access))
        self._start("the clusters", partial(_ask_reconcile, stack, access, pools, whole))
        paced = f"a launch for {count(len(pools), 'pool')} (EC2 allows two dry runs a second)"
        self._start(paced, partial(stack.ask, "compensate", launches))
        ask = partial(functions.ask_webhook, stack.aws)
        self._start("the guard", partial(ask, stack.functions.get("guard"), clusters))
        if not releases.is_first(stack.outputs):  # whose admit answers no check
            self._start("admit", partial(ask, stack.functions.get("admit"), clusters))


def _stack_checks(stack: Stack) -> Iterator[tuple[str, Iterator[Finding]]]:
    yield "the stack", account.check_stack(stack)
    yield "the stack's release", releases.check(stack.outputs)
    for name in ("drain", "compensate", "reconcile"):
        yield f"the rules that start {name}", account.check_triggers(stack, name)
    yield "the alarms' subscribers", account.check_alarms(stack)
    yield "the spot service role", account.check_spot_role(stack)
    yield "the dead-letter queue", account.check_failed_events(stack)
    yield "the webhooks' throttles", account.check_throttles(stack)
    yield "the other stacks", account.check_served(stack)


def _nothing_opted_in(cluster: str | None) -> Finding:
    message = f"no group{f' of {cluster}' if cluster else ''} is tagged {MANAGED_TAG}=true"
    fix = f"{connect_again(cluster or 'CLUSTER', '--group', 'NAME')}, or with --all-nodes"
    return failure("opt-in", message, fix)


def _assess(stack: Stack, cluster: str, pools: list[Pool]) -> Iterator[Finding]:
    from spotkeeper.operate import verdicts  # its imports would hold up the first findings

    return guarded(verdicts.check(stack, cluster, pools), verdicts.unchecked, cluster)


def _of_pools(stack: Stack, pools: list[Pool], unread: Mapping[str, SpotkeeperError]) -> Iterator[Finding]:
    for pool in pools:
        if pool.managed and pool.name in unread:
            yield replace(_unchecked("the group", unread[pool.name]), pool=pool.name)
        else:
            yield from _of_pool(stack, pool)
    yield from pool_checks.orphans(pools)


def _lapses(stack: Stack, pools: list[Pool], cluster: str | None) -> list[Finding]:
    try:
        found = list(lapses(stack.aws, stack.store, pools, time.time(), hooks=True, keep=False))
    except SpotkeeperError as error:
        return [_unchecked("whether a pool has lost its tag or hook", error)]
    return [pool_checks.lapsed(each) for each in found if cluster in (None, each.cluster)]


def _of_pool(stack: Stack, pool: Pool) -> list[Finding]:
    name = pool.settings.stand_in if pool.managed else ""
    fallback = stack.reader.fallback(pool, name) if name else None
    found = pool_checks.findings(pool, fallback)
    if fallback and fallback.group and not fitness.unfit(pool, fallback):
        closely = _check_stand_in(stack, pool, fallback.group, fitness.lacking_labels(fallback))
        found += guarded(closely, partial(_unchecked, fitness.title(pool)), pool=pool.name)
    return found


def _check_stand_in(stack: Stack, pool: Pool, other: Group, lacking: set[str]) -> Iterator[Finding]:
    yield from twins.check_hook(stack.aws, pool, other)
    if pool.twinned:
        yield from twins.check_likeness(stack.aws, pool, other)
    api = stack.login.enter(pool.cluster)
    yield from twins.check_pods(api, pool, other, lacking)
    if pool.twinned:
        yield from twins.check_autoscaler(api, pool, other)


def _ask_reconcile(stack: Stack, access: Checklist, pools: list[Pool], whole: list[str]) -> Iterator[Finding]:
    """It alone looks closely at each cluster."""
    webhooks, covers = {}, {}
    try:
        for name in access.clusters:
            webhooks[name] = digest(url) if (url := stack.webhook_url(name)) else ""
            covers[name] = Cover(
                guard=digest(url) if (url := stack.guard_url(name)) else "",
                all_nodes=name in whole,
                pooled=pooled(pool for pool in pools if pool.cluster in (name, "")),
                observed=any(pool.settings.dry_run and pool.cluster == name for pool in pools),
            )
    except SpotkeeperError as error:
        yield _unchecked("the webhooks", error)
    of = {name: [pool for pool in pools if pool.cluster == name] for name in access.clusters}
    closely = replace(
        access,
        webhooks=webhooks,
        covers=covers,
        members={name: {pool.name: _settled(pool) for pool in own} for name, own in of.items()},
        spot_instances={name: _on_spot(own) for name, own in of.items()},
    )
    yield from stack.ask("reconcile", closely)


def _settled(pool: Pool) -> tuple[str, ...]:
    running = [each for id, each in pool.instances.items() if id in pool.staying and each.state == "running"]
    old = [each for each in running if each.launched_at < pool.now - JOIN_SECONDS]
    return tuple(each.id for each in old or running)


def _on_spot(pools: list[Pool]) -> tuple[str, ...]:
    return tuple(id for pool in pools for id in pool.members if pool.market_of(id) is Market.SPOT)


def _unchecked(what: str, error: SpotkeeperError) -> Finding:
    fix = "run this again, with credentials that may read it"
    return warning("unchecked", f"could not check {what}: {error}", fix)


def _condensed(found: Iterable[Finding]) -> list[Finding]:
    """What several functions say alike is said once, and a refusal gives way to its known cause."""
    alike: dict[Finding, list[str]] = {}
    for finding in found:
        alike.setdefault(replace(finding, function=""), []).append(finding.function)
    explained = {finding.pool for finding in alike if finding.check == Check.NODE_ROLE}
    unknown = {finding.cluster for finding in alike if finding.check == Check.CLUSTER}
    kept = [
        replace(finding, function=", ".join(dict.fromkeys(filter(None, names))), denied=False)
        for finding, names in alike.items()
        if not (finding.denied and finding.pool in explained)
        and not (finding.check == Check.OWN_LOGIN and finding.cluster in unknown)
    ]
    return sorted(kept, key=lambda f: (f.cluster or (f.pool and "~"), f.pool, -list(Level).index(f.level)))
