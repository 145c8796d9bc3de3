"""The reconcile function: each minute, every pool to its declared state, and whatever was left half done."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from math import ceil

from spotkeeper.aws.balancers import read_targets
from spotkeeper.aws.session import AwsError
from spotkeeper.capacity import notices
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.enrolments import is_expected_back, lapses
from spotkeeper.capacity.model.groups import OTHER_NODES, other_nodes
from spotkeeper.capacity.model.plan import Plan
from spotkeeper.capacity.model.pool import Listing, Pool
from spotkeeper.capacity.model.state import PoolCache
from spotkeeper.capacity.policy import steps
from spotkeeper.capacity.policy.notices import unheard_reclaims
from spotkeeper.capacity.policy.status import status_of
from spotkeeper.capacity.providers import instances
from spotkeeper.capacity.reader import Depth
from spotkeeper.capacity.reconciler import POOLS_AT_ONCE, dry_run, reconcile_pool, report_error
from spotkeeper.jobs import headroom
from spotkeeper.metrics import Metric
from spotkeeper.nodes import arrivals, sync
from spotkeeper.nodes.answers import NodeAnswers
from spotkeeper.nodes.clusters import Clusters, report_unreachable
from spotkeeper.nodes.coverage import home_if_whole
from spotkeeper.shares.reconciler import keep_shares
from spotkeeper.telemetry import log, measure

RUN_SECONDS = 55  # a run follows its moves until the next one is due
READERS = 8


def reconcile(context: Context, clusters: Clusters, seconds: float = RUN_SECONDS) -> None:
    Run(context, clusters, seconds).keep_all()


def resume(context: Context, clusters: Clusters, pool: str) -> None:
    """Carry on where another execution had to leave off."""
    Run(context, clusters, 0).keep_pool(pool)


class Run:
    def __init__(self, context: Context, clusters: Clusters, seconds: float) -> None:
        self._context, self._clusters, self._nodes = context, clusters, NodeAnswers(clusters)
        self._began = context.clock.now()
        self._until = self._began + seconds
        self._reclaims: dict[str, float] | None = {}  # None if they could not be read
        self._whole: list[str] = []  # the clusters whose nodes are all covered
        self._share = 1.0  # of each cluster's pools, those that are worked on at once

    def keep_all(self) -> None:
        context = self._context
        listings = context.clock.retry(context.reader.listings, 30)
        with _guarding(report_error, OTHER_NODES):
            self._whole = context.whole_clusters()
        try:
            if self._whole or any(listing.managed for listing in listings):
                self._reclaims = instances.marked_for_reclaim(context.aws)
        except AwsError as error:
            self._reclaims = None
            log.warning("notices_unknown", reason=str(error))
        by_cluster: dict[str, list[Listing]] = defaultdict(list, {name: [] for name in self._whole})
        with context.executor(READERS) as threads:
            for listing, cluster in zip(listings, threads.map(self._cluster_of, listings), strict=True):
                by_cluster[cluster].append(listing)
        self._share = min(1.0, POOLS_AT_ONCE / (len(listings) or 1))
        clusters = [partial(self._keep_cluster, name, own) for name, own in by_cluster.items()]
        self._together([partial(self._keep_enrolments, listings), *clusters])
        measure({Metric.RECONCILE_RUNS: 1})

    def keep_pool(self, name: str, queue: Sized = ()) -> None:
        """While other pools wait in the `queue`, only urgent work keeps its thread."""

        def stay(pool: Pool, plans: Sequence[Plan]) -> bool:
            in_time = self._context.clock.now() < self._until and not queue
            return steps.is_urgent(pool, plans) or (in_time and any(plan.due for plan in plans))

        with _guarding(report_error, name):
            reconcile_pool(self._context, name, steps.ALL, stay, nodes=self._nodes)

    def _keep_enrolments(self, listings: list[Listing]) -> None:
        aws, store, now = self._context.aws, self._context.store, self._context.clock.now()
        with _guarding(report_error, ""):
            for lapse in lapses(aws, store, listings, now, hooks=False, keep=True):
                log.error("protection_lost", pool=lapse.pool, cluster=lapse.cluster, reason=lapse.message)
                measure({Metric.POOL_ERRORS: 1})

    def _cluster_of(self, listing: Listing) -> str:
        with _guarding(report_error, listing.name):
            return listing.cluster or self._context.reader.pool(listing, Depth.NEVER).cluster
        return ""

    def _keep_cluster(self, cluster: str, listings: list[Listing]) -> None:
        context, seen, whole = self._context, None, cluster in self._whole
        if whole or any(each.managed or each.departures or each.cache.settings.headroom for each in listings):
            with _guarding(report_unreachable, cluster):
                seen = sync.survey(self._clusters.enter(cluster))
                with suppress(AwsError):
                    seen = sync.identify_nodes(context, listings, seen)
        with context.executor(READERS) as threads:
            read = [*threads.map(partial(self._refresh, seen), listings)]
        pools = [each for each in read if isinstance(each, Pool)]
        # A pool at rest is passed with no write. One that could not be read is tried under its lease.
        due = [each for each in read if not isinstance(each, Pool) or any(p.due for p in steps.preview(each))]
        queue = deque(each.name for each in sorted(due, key=lambda each: not each.departures))
        at_once = min(len(queue), max(READERS, ceil(len(listings) * self._share)))
        work = [partial(self._keep_in_turn, queue.popleft(), queue) for _ in range(at_once)]
        if seen:
            work.append(partial(self._keep_nodes, cluster, read, seen))
            if (whole or any(pool.acting for pool in pools)) and not any(each.uninstalling for each in read):
                work.append(partial(self._keep_shares, cluster, seen))
        self._together(work)

    def _keep_in_turn(self, first: str, queue: deque[str]) -> None:
        self.keep_pool(first, queue)
        with suppress(IndexError):  # it is empty
            while True:
                self.keep_pool(queue.popleft(), queue)

    def _refresh(self, seen: sync.Survey | None, listing: Listing) -> Listing:
        """The whole pool, if it can be read. What the other functions will need of it is recorded."""
        context, stored = self._context, listing.cache
        with _guarding(report_error, listing.name):
            if seen and listing.managed:
                listing = replace(listing, cache=seen.cache_for(listing))
            suspects = seen.suspects(listing) if seen and listing.managed else ()
            listing = pool = context.reader.pool(listing, Depth.NEVER, also=suspects)
            if not pool.managed:
                _report_problems(pool)
                known = stored != PoolCache() or pool.state.wrote_at or pool.state.fallback_nodes
                held = stored.settings.headroom and not headroom.let_go(pool, seen)
                if (
                    known
                    and not held
                    and steps.is_idle(pool)
                    and not is_expected_back(context.store, pool.name)
                ):
                    context.store.forget(pool.name, pool.now)
                return pool
            markets = {id: market for id in pool.group.members if (market := pool.market_of(id))}
            cache = replace(pool.cache, cluster=pool.cluster, markets=markets, settings=pool.settings)
            for notice in unheard_reclaims(pool, self._reclaims or {}) + (seen.deaths(pool) if seen else []):
                if departure := notices.record(context, notice, pool.name, pool.cluster):
                    listing = pool = pool.with_departure(departure)
            cache = arrivals.with_notices(cache, pool)
            if cache.dump() != stored.dump():  # only now, since it forgets the members that have died
                context.store.save_cache(pool.name, cache, pool.now)
            # Last, so that a failure of these calls keeps no notice from its drain.
            listing = pool = context.reader.pool(pool, Depth.IF_NEEDED, known=pool.instances)
            if pool.settings.dry_run:
                dry_run(context, pool, steps.ALL, self._nodes)
            _report(pool)
        return listing

    def _keep_nodes(self, cluster: str, read: list[Listing], seen: sync.Survey) -> None:
        with _guarding(report_unreachable, cluster):
            if self._record_unheard(cluster, read, seen) or sync.needs_drain_function(read, seen):
                self._context.wake_drain(cluster)
        pools = [each for each in read if isinstance(each, Pool)]
        with _guarding(report_unreachable, cluster):
            sync.keep_nodes(self._context, pools, seen, sure=self._reclaims is not None)
        with _guarding(report_unreachable, cluster):  # apart, since it may list every workload and pod
            sync.keep_labels(self._context, pools, seen)
        context, whole, notes = self._context, cluster in self._whole, {}
        with suppress(AwsError):
            ours = {id for pool in pools if pool.managed for id in pool.members}
            found = {id: node for id, node in seen.nodes.items() if whole or id in ours}
            arrivals.measure_arrivals(context.aws, read, found, self._began)
        with _guarding(report_unreachable, cluster):
            notes = headroom.keep_headroom(cluster, read, seen, whole)
        with _guarding(report_unreachable, cluster):  # last, since it may wait for prices
            sync.report_spotpools(context, read, seen, notes)

    def _record_unheard(self, cluster: str, read: list[Listing], seen: sync.Survey) -> bool:
        """The lost notices of nodes of no pool."""
        context, recorded = self._context, False
        reclaims = self._reclaims if cluster in self._whole else None
        for notice in seen.unheard_reclaims(read, reclaims or {}, context.clock.now()):
            with _guarding(report_error, other_nodes(cluster)):
                if home := notices.home_of(context, notice, partial(home_if_whole, context, cluster)):
                    recorded |= bool(notices.record(context, notice, home.pool, home.cluster))
        return recorded

    def _keep_shares(self, cluster: str, seen: sync.Survey) -> None:
        table = replace(self._context.store.table, tries=1)
        with _guarding(report_unreachable, cluster):
            read = partial(read_targets, self._context.aws, tries=1)
            keep_shares(seen.api, table, self._context.clock, cluster, self._until, read)

    def _together(self, work: Sequence[Callable[[], None]]) -> None:
        """A thread each, since any of them may stay for the whole run."""
        with self._context.executor(len(work) or 1) as threads:
            for done in [threads.submit(each) for each in work]:
                done.result()


def _report_problems(pool: Pool) -> None:
    for problem in pool.problems:
        log.error("bad_setting", pool=pool.name, reason=problem)


def _report(pool: Pool) -> None:
    _report_problems(pool)
    status, failure, added = status_of(pool), pool.state.failure, pool.state.fallback_nodes
    if not status.ready or status.notes:
        log.info("pool_standing", pool=pool.name, state=status.reason, reason=status.explanation)
    measure(
        {Metric.ON_DEMAND_TARGET: status.on_demand_target, Metric.ON_DEMAND_ACTUAL: status.on_demand},
        pool=pool.name,
    )
    borrowed = added.nodes if added and not added.twin else 0  # a twin's nodes count as on-demand already
    drift = borrowed + (0 if pool.group.weighted else abs(status.on_demand - status.on_demand_target))
    measure(
        {
            Metric.RATIO_DRIFT: drift if pool.acting else 0,
            Metric.CAPACITY_SHORT: max(0, pool.deficit) if failure and not failure.covered else 0,
            Metric.POOL_ERRORS: len(pool.problems),
        }
    )


@contextmanager
def _guarding(report: Callable[[str, Exception], None], name: str) -> Iterator[None]:
    """One bad pool or cluster never stops the others."""
    try:
        yield
    except Exception as error:
        report(name, error)
