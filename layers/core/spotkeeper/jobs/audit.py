"""Reconcile's slower round: the vital checks of every function, and what is saved.

Calling each function is also what keeps one in a VPC from going inactive after 14 idle days.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from spotkeeper.aws import messages
from spotkeeper.aws.session import AwsError
from spotkeeper.capacity import notices
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.reader import read_pools, with_instances
from spotkeeper.capacity.savings import read_savings
from spotkeeper.checks import functions
from spotkeeper.checks.clusters import check_clusters
from spotkeeper.checks.findings import Checklist, Finding, Findings, Level
from spotkeeper.checks.pools import vital_findings
from spotkeeper.telemetry import Metric, log, measure

# admit turns this away as it would a stranger's request, having done nothing.
KNOCK = {"pathParameters": {"cluster": "-", "secret": "-"}}


def audit(context: Context) -> None:
    pools: list[Pool] = []
    found: list[Finding] = []
    try:
        everything = notices.patiently(context, lambda: read_pools(context.table, context.clock.now()), 30)
        pools = [with_instances(pool) for pool in everything if pool.managed]
    except AwsError as error:
        found.append(replace(functions.cannot("services", "read the pools", error), function="reconcile"))
    found += [finding for pool in pools for finding in vital_findings(pool)] + _ask_functions(context, pools)
    failed = [finding for finding in found if finding.level is Level.FAILURE]
    for finding in failed:
        where = finding.dump(include={"check", "pool", "cluster", "function"}, exclude_defaults=True)
        log.error("check_failed", **where, reason=f"{finding.message}; to fix: {finding.fix}")
    measure({Metric.CHECKS_FAILED: len(failed)})
    _measure_savings(pools)


def _ask_functions(context: Context, pools: list[Pool]) -> list[Finding]:
    clusters = Checklist(clusters=tuple(sorted({pool.cluster for pool in pools} - {""})))
    launches = Checklist(pools=tuple(pool.name for pool in pools))
    with ThreadPoolExecutor() as threads:
        asked = [
            threads.submit(functions.ask, context.environment.drain_function, clusters),
            threads.submit(functions.ask, os.environ["COMPENSATE_FUNCTION"], launches),
            threads.submit(knock, os.environ["ADMIT_FUNCTION"]),
        ]
        own = Findings.load(check_clusters(context, clusters)).findings
    return [*(replace(each, function="reconcile") for each in own), *(f for a in asked for f in a.result())]


def knock(function: str) -> list[Finding]:
    try:
        if function:
            messages.run_function(function, KNOCK, functions.ANSWER_SECONDS)
    except AwsError as error:
        return [replace(functions.unanswered(function, error), function="admit")]
    return []


def _measure_savings(pools: list[Pool]) -> None:
    try:
        known = [saved for saved in read_savings(pools).values() if saved is not None]
    except AwsError as error:
        log.warning("savings_unknown", reason=str(error))
        return
    if known:
        measure({Metric.SAVINGS_PER_HOUR: sum(known)})
