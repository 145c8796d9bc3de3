"""Reconcile's slower round: the vital checks of every function, and what is saved.

Calling each function is also what keeps one in a VPC from going inactive after 14 idle days.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.enrolments import lapses
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.providers import nodegroups
from spotkeeper.capacity.reader import Depth
from spotkeeper.capacity.savings import read_savings
from spotkeeper.checks import functions, workloads
from spotkeeper.checks.access import connect_again
from spotkeeper.checks.clusters import check_clusters
from spotkeeper.checks.findings import Checklist, Finding, Findings, Level, failure
from spotkeeper.checks.pools import lapsed, orphans, vital_findings
from spotkeeper.errors import SpotkeeperError
from spotkeeper.metrics import Metric
from spotkeeper.nodes.clusters import Clusters
from spotkeeper.telemetry import log, measure


def audit(context: Context, clusters: Clusters) -> None:
    pools: list[Pool] = []
    whole: list[str] = []
    found: list[Finding] = []
    try:
        everything = context.clock.retry(context.reader.listings, 30)
        pools = [context.reader.pool(each, Depth.NEVER) for each in everything if each.managed]
        whole = context.whole_clusters()
        now = context.clock.now()
        found += map(lapsed, lapses(context.aws, context.store, everything, now, hooks=True, keep=True))
    except AwsError as error:
        found.append(replace(functions.cannot("services", "read the pools", error), function="reconcile"))
    found += [finding for pool in pools for finding in vital_findings(pool)]
    found += [*orphans(pools), *_update_twins(context, pools)]
    names = tuple(sorted({*whole, *(pool.cluster for pool in pools)} - {""}))
    found += _ask_functions(context, clusters, pools, names)
    failed = [finding for finding in found if finding.level is Level.FAILURE]
    for finding in failed:
        where = finding.dump(include={"check", "pool", "cluster", "function"}, exclude_defaults=True)
        log.error("check_failed", **where, reason=f"{finding.message}; to fix: {finding.fix}")
    measure({Metric.CHECKS_FAILED: len(failed)})
    _measure_savings(context, pools)
    for cluster in names:
        _report_shares(clusters, cluster)


def _update_twins(context: Context, pools: list[Pool]) -> Iterator[Finding]:
    for pool in (each for each in pools if each.twinned and each.acting):
        peers = (each.group for each in pools if each.cluster == pool.cluster)
        twin = next((each for each in peers if each.is_named(pool.settings.twin)), None)
        try:
            if what := nodegroups.follow(context.aws, pool.group, twin):
                log.info("twin_updated", pool=pool.name, reason=f"it was behind in its {what}")
        except AwsError as error:
            if not error.transient:
                fix = connect_again(pool.cluster, "--group", pool.group.nodegroup)
                yield replace(failure("twin", f"its twin cannot be updated: {error}", fix), pool=pool.name)


def _report_shares(clusters: Clusters, cluster: str) -> None:
    """No alarm: a share's mistake endangers no drain."""
    with suppress(SpotkeeperError):  # a cluster that cannot be read has failed a check already
        for finding in workloads.check_shares(clusters.enter(cluster)):
            log.warning("share_ignored", cluster=cluster, reason=f"{finding.message}; to fix: {finding.fix}")


def _ask_functions(
    context: Context, clusters: Clusters, pools: list[Pool], names: tuple[str, ...]
) -> list[Finding]:
    aws, environment = context.aws, context.environment
    access = Checklist(clusters=names)
    closely = replace(access, guarded=bool(environment.guard_function))
    launches = Checklist(pools=tuple(pool.name for pool in pools))
    with context.executor(4) as threads:
        asked = [
            threads.submit(functions.ask, aws, environment.drain_function, access),
            threads.submit(functions.ask, aws, environment.compensate_function, launches),
            threads.submit(functions.ask_webhook, aws, environment.admit_function, access.clusters),
            threads.submit(functions.ask_webhook, aws, environment.guard_function, access.clusters),
        ]
        own = Findings.load(check_clusters(context, clusters, closely.dump())).findings
    return [*(replace(each, function="reconcile") for each in own), *(f for a in asked for f in a.result())]


def _measure_savings(context: Context, pools: list[Pool]) -> None:
    try:
        savings = read_savings(context.aws, context.executor, pools)
    except AwsError as error:
        log.warning("savings_unknown", reason=str(error))
        return
    if known := [saved for saved in savings.values() if saved is not None]:
        measure({Metric.SAVINGS_PER_HOUR: sum(known)})
