"""`doctor`: every check at once. The functions answer for themselves; the rest is read as the user."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from spotkeeper.capacity.model.pool import Pool
from spotkeeper.checks import functions as checks
from spotkeeper.checks import pools as soundness
from spotkeeper.checks.clusters import digest
from spotkeeper.checks.findings import Checklist, Finding, Level, failure, warning
from spotkeeper.checks.functions import Check
from spotkeeper.errors import SpotkeeperError
from spotkeeper.jobs.audit import knock
from spotkeeper.names import MANAGED_TAG
from spotkeeper.operate import account, manifests, survey
from spotkeeper.operate.stack import Stack
from spotkeeper.values import Market

JOIN_SECONDS = 300  # a younger instance may simply not have registered yet
WORKERS = 12


def diagnose(stack: Stack, cluster: str = "") -> list[Finding]:
    """Of one cluster and its pools, or of all."""
    everything = survey.read_all(stack)
    chosen = [pool for pool in everything if cluster in ("", pool.cluster)]
    managed = [pool for pool in chosen if pool.managed]
    pools, unread = survey.with_launchpads(managed)
    groups = {pool.name: pool.group for pool in everything}
    found = [finding for pool in pools for finding in soundness.findings(pool, groups)]
    found += [replace(_unchecked("the group", error), pool=name) for name, error in unread.items()]
    found += [
        f
        for pool in (*pools, *(p for p in chosen if not p.managed))
        for f in soundness.setting_findings(pool)
    ]
    if not managed:
        message = f"no group{f' of {cluster}' if cluster else ''} is tagged {MANAGED_TAG}=true"
        found.append(
            failure("opt-in", message, f"run `spotkeeper connect {cluster or 'CLUSTER'} --group NAME`")
        )
    clusters = sorted({cluster, *(pool.cluster for pool in managed)} - {""})
    with ThreadPoolExecutor(WORKERS) as threads:
        asked = threads.map(lambda check: list(check()), _questions(stack, clusters, managed, found))
        read = threads.map(lambda each: _guarded(*each), _readings(stack, clusters, pools))
        found += [finding for findings in (*asked, *read) for finding in findings]
    clusters_of = {pool.name: pool.cluster for pool in chosen}
    return _condensed(replace(each, cluster=clusters_of.get(each.pool, each.cluster)) for each in found)


def _questions(stack: Stack, clusters: list[str], pools: list[Pool], found: list[Finding]) -> list[Check]:
    access = Checklist(clusters=tuple(clusters), permissions=manifests.permissions())
    webhooks = {}
    try:
        webhooks = {name: (url := stack.webhook_url(name)) and digest(url) for name in clusters}
    except SpotkeeperError as error:
        found.append(_unchecked("the webhook", error))
    of = {name: [pool for pool in pools if pool.cluster == name] for name in clusters}
    closely = replace(
        access,
        webhooks=webhooks,
        members={name: {pool.name: _settled(pool) for pool in own} for name, own in of.items()},
        spot_instances={name: tuple(id for pool in own for id in _on_spot(pool)) for name, own in of.items()},
    )
    functions = stack.functions
    return [
        partial(checks.ask, functions["drain"], access),
        partial(checks.ask, functions["reconcile"], closely),
        partial(checks.ask, functions["compensate"], Checklist(pools=tuple(pool.name for pool in pools))),
        partial(knock, functions.get("admit", "")),
    ]


def _settled(pool: Pool) -> tuple[str, ...]:
    running = [each for id, each in pool.instances.items() if id in pool.staying and each.state == "running"]
    old = [each for each in running if each.launched_at < pool.now - JOIN_SECONDS]
    return tuple(each.id for each in old or running)


def _on_spot(pool: Pool) -> list[str]:
    return [id for id in pool.members if pool.market_of(id) is Market.SPOT]


def _readings(
    stack: Stack, clusters: list[str], pools: list[Pool]
) -> list[tuple[str, Check, dict[str, str]]]:
    """What each is about, the check, and whom its findings concern."""
    spot_nodes = sum(len(_on_spot(pool)) for pool in pools)
    general: dict[str, Check] = {
        "the stack": partial(account.check_stack, stack),
        "Lambda's concurrency": partial(account.check_concurrency, spot_nodes),
        "the spot service role": account.check_spot_role,
        "the dead-letter queue": partial(account.check_failed_events, stack),
        "the alarms' subscribers": partial(account.check_alarms, stack),
        **{
            f"the rules that start {name}": partial(account.check_triggers, stack, name)
            for name in ("drain", "compensate", "reconcile")
        },
    }
    return [
        *((what, check, {}) for what, check in general.items()),
        *(("admit's access", partial(account.check_admit_entry, stack, c), {"cluster": c}) for c in clusters),
        *(
            (
                "the nodes' role and keys",
                partial(account.check_launch_settings, stack, pool),
                {"pool": pool.name},
            )
            for pool in pools
            if not pool.buyer[1] or pool.ledger.denied
        ),
    ]


def _guarded(what: str, check: Check, where: dict[str, str]) -> list[Finding]:
    found: list[Finding] = []
    try:
        found.extend(check())
    except SpotkeeperError as error:
        found.append(_unchecked(what, error))
    return [replace(finding, **where) for finding in found]


def _unchecked(what: str, error: SpotkeeperError) -> Finding:
    return warning(
        "unchecked", f"could not check {what}: {error}", "run this again, with credentials that may read it"
    )


def _condensed(found: Iterable[Finding]) -> list[Finding]:
    """What several functions say alike is said once, and a refusal gives way to its known cause."""
    alike: dict[Finding, list[str]] = {}
    for finding in found:
        alike.setdefault(replace(finding, function=""), []).append(finding.function)
    explained = {finding.pool for finding in alike if finding.check == "node-role"}
    order = list(Level)
    return sorted(
        (
            replace(finding, function=", ".join(dict.fromkeys(filter(None, functions))))
            for finding, functions in alike.items()
            if not (finding.pool in explained and finding.message.startswith("may not launch"))
        ),
        key=lambda finding: (
            finding.cluster or (finding.pool and "~"),
            finding.pool,
            -order.index(finding.level),
        ),
    )
