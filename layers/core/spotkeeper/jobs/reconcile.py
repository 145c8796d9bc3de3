"""The reconcile function: each minute, every pool to its declared state, and whatever was left half done."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity import closing, notices
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.state import PoolCache
from spotkeeper.capacity.policy import endings, status
from spotkeeper.capacity.providers import instances
from spotkeeper.capacity.reader import read_pools, with_instances, with_launch_facts
from spotkeeper.capacity.reconciler import Step, report_error, tend
from spotkeeper.jobs.compensate import capacity_steps
from spotkeeper.nodes import access, sync
from spotkeeper.nodes.moving import move_steps
from spotkeeper.nodes.sync import Survey
from spotkeeper.shares.reconciler import keep_shares
from spotkeeper.telemetry import Metric, log, measure

RUN_SECONDS = 55  # a run follows its moves until the next one is due
READERS = 8


def reconcile(context: Context, seconds: float = RUN_SECONDS) -> None:
    until = context.clock.now() + seconds
    pools = notices.patiently(context, lambda: read_pools(context.table, context.clock.now()), 30)
    reclaims = _reclaims() if any(pool.managed for pool in pools) else {}
    by_cluster: dict[str, list[Pool]] = defaultdict(list)
    for pool in _each(pools, lambda pool: pool if pool.cluster else with_instances(pool)):
        by_cluster[pool.cluster].append(pool)
    _together(
        [partial(_keep_cluster, context, name, own, reclaims, until) for name, own in by_cluster.items()]
    )
    measure({Metric.RECONCILE_RUNS: 1})


def resume(context: Context, pool: str) -> None:
    """Carry on where another execution had to leave off."""
    _keep_pool(context, pool, context.clock.now())


def all_steps() -> list[Step]:
    return [*capacity_steps(), closing.terminate_outlived, closing.close_departures, *move_steps()]


def _reclaims() -> dict[str, float] | None:
    try:
        return instances.marked_for_reclaim()
    except AwsError as error:
        log.warning("notices_unknown", reason=str(error))
        return None


def _keep_cluster(
    context: Context, cluster: str, pools: list[Pool], reclaims: dict[str, float] | None, until: float
) -> None:
    seen = None
    if any(pool.managed or pool.departures for pool in pools):
        with _guarding_cluster(cluster):
            seen = sync.survey(access.enter(cluster))
    pools = _each(pools, partial(_refresh, context, seen, reclaims or {}))
    work = [partial(_keep_pool, context, pool.name, until) for pool in pools if status.needs_tending(pool)]
    if seen:
        work.append(partial(_keep_nodes, context, cluster, pools, seen, reclaims is not None))
        closing_down = any(pool.now < pool.ledger.closing_until for pool in pools)
        if any(pool.acting for pool in pools) and not closing_down:
            work.append(partial(_keep_shares, seen, cluster, until))
    _together(work)


def _refresh(context: Context, seen: Survey | None, reclaims: dict[str, float], pool: Pool) -> Pool:
    """Learn what is new of a pool, and record what the other functions will need of it."""
    if not pool.managed:
        for problem in pool.problems:
            log.error("bad_setting", pool=pool.name, reason=problem)
        if not status.has_records(pool) and (pool.roster != PoolCache() or pool.ledger.wrote_at):
            context.table.forget(pool.name, pool.now)
        return pool

    stored = pool.roster
    # Those that have left since the last run are asked after too: their Nodes may linger.
    known = (*pool.members, *stored.markets)
    pool = with_instances(pool, [id for id in known if seen and id in seen.nodes and not seen.is_ready(id)])
    roster = stored
    if seen:
        names = {id: node["metadata"]["name"] for id in pool.members if (node := seen.nodes.get(id))}
        pinned = tuple(sorted(id for id, name in names.items() if name in seen.zonal))
        roster = replace(roster, declared=seen.declared(pool.name), pinned=pinned)
    pool = replace(pool, roster=roster)
    markets = {id: market for id in pool.group.members if (market := pool.market_of(id))}
    pool = replace(
        pool, roster=replace(roster, cluster=pool.cluster, markets=markets, settings=pool.settings)
    )
    if pool.roster.dump() != stored.dump():
        context.table.save_roster(pool.name, pool.roster)

    missed = endings.unheard_reclaims(pool, reclaims)
    for notice in missed + (sync.silent_deaths(pool, seen) if seen else []):
        if departure := notices.record(context, notice, pool.name, pool.cluster)[1]:
            pool = replace(pool, departures={**pool.departures, notice.instance_id: departure})
    pool = with_launch_facts(pool)
    _report(pool)
    return pool


def _report(pool: Pool) -> None:
    now = status.status_of(pool)
    for problem in pool.problems:
        log.error("bad_setting", pool=pool.name, reason=problem)
    if pool.settings.dry_run:
        for intention in status.intentions(pool):
            log.info("dry_run", pool=pool.name, reason=f"would {intention}")
    if not now.ready or now.notes:
        log.info(
            "pool_standing", pool=pool.name, state=now.reason, reason="; ".join((now.message, *now.notes))
        )
    failure = pool.ledger.failure
    ours_to_hold = pool.acting and not pool.group.weighted
    measure(
        {Metric.ON_DEMAND_TARGET: now.on_demand_target, Metric.ON_DEMAND_ACTUAL: now.on_demand},
        pool=pool.name,
    )
    drift = abs(now.on_demand - now.on_demand_target) + (
        pool.ledger.lending.nodes if pool.ledger.lending else 0
    )
    measure(
        {
            Metric.RATIO_DRIFT: drift if ours_to_hold else 0,
            Metric.CAPACITY_SHORT: max(0, pool.deficit) if failure and not failure.covered else 0,
            Metric.POOL_ERRORS: len(pool.problems),
        }
    )


def _keep_pool(context: Context, name: str, until: float) -> None:
    def stay(pool: Pool) -> bool:
        return status.is_urgent(pool) or (context.clock.now() < until and status.is_in_progress(pool))

    with _guarding_pool(name):
        tend(context, name, all_steps(), stay)


def _keep_nodes(context: Context, cluster: str, pools: list[Pool], seen: Survey, sure: bool) -> None:
    with _guarding_cluster(cluster):
        if sync.needs_drain_function(pools, seen):
            context.wake_drain(cluster)
    with _guarding_cluster(cluster):
        sync.report_spotpools(pools, seen)
        sync.keep_nodes(pools, seen, sure)


def _keep_shares(seen: Survey, cluster: str, until: float) -> None:
    with _guarding_cluster(cluster):
        keep_shares(seen.api, cluster, until)


def _each(pools: list[Pool], read: Callable[[Pool], Pool]) -> list[Pool]:
    """One pool's failure leaves that pool as it was last read."""

    def guarded(pool: Pool) -> Pool:
        with _guarding_pool(pool.name):
            return read(pool)
        return pool

    with ThreadPoolExecutor(READERS) as threads:
        return list(threads.map(guarded, pools))


def _together(work: list[partial[None]]) -> None:
    """A thread each, since any of them may stay for the whole run."""
    with ThreadPoolExecutor(len(work) or 1) as threads:
        for done in [threads.submit(each) for each in work]:
            done.result()


@contextmanager
def _guarding_pool(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        report_error(name, error)


@contextmanager
def _guarding_cluster(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        access.report_unreachable(name, error)
