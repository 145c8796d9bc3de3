"""`status`: every pool and workload against its target, or one instance's story. Nothing here writes."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.model.departures import Departure
from spotkeeper.capacity.model.groups import Instance
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy import status
from spotkeeper.capacity.providers import instances
from spotkeeper.capacity.reader import with_launch_facts
from spotkeeper.capacity.savings import read_savings
from spotkeeper.drain.api import marks
from spotkeeper.drain.model.requests import PodReport, Progress
from spotkeeper.drain.policy import outcomes
from spotkeeper.errors import SpotkeeperError
from spotkeeper.nodes import inventory
from spotkeeper.operate import survey, timeline
from spotkeeper.operate.clusters import Login
from spotkeeper.operate.stack import Stack
from spotkeeper.shares.model.shares import Share
from spotkeeper.shares.reconciler import read_shares
from spotkeeper.values import Market, Value


class Work(Value):
    instance_id: str = ""
    what: str
    state: str
    failed: bool = False


class PoolStatus(status.Status):
    name: str
    cluster: str
    spot: int
    savings_per_hour: float | None
    work: tuple[Work, ...]


class Workload(Share):
    cluster: str


class Overview(Value):
    pools: tuple[PoolStatus, ...]
    workloads: tuple[Workload, ...]
    savings_per_hour: float | None  # in US dollars, of the pools whose prices are known
    notes: tuple[str, ...]


class Episode(Departure):
    timeline: tuple[timeline.Moment, ...]


class Story(Value):
    instance_id: str
    pool: str
    instance: Instance | None
    departures: tuple[Episode, ...]  # oldest first
    pods: tuple[PodReport, ...]


def read_overview(stack: Stack, login: Login) -> Overview:
    pools = [
        pool for pool in survey.read_all(stack) if pool.managed or pool.problems or status.has_records(pool)
    ]
    notes, savings = [], {}
    with ThreadPoolExecutor(survey.READERS) as threads:
        priced = threads.submit(read_savings, pools)
        clusters = sorted({pool.cluster for pool in pools if pool.managed} - {""})
        shares = {
            name: threads.submit(lambda name: read_shares(login.enter(name)), name) for name in clusters
        }
        pools = list(threads.map(_with_launch_facts, pools))
    try:
        savings = priced.result()
    except AwsError as error:
        notes.append(f"savings are unknown: {error}")
    workloads = []
    for cluster, read in shares.items():
        try:
            workloads += [Workload(cluster=cluster, **vars(share)) for share in read.result()]
        except SpotkeeperError as error:
            notes.append(f"the workloads of {cluster} are unknown: {error}")
    known = [saved for saved in savings.values() if saved is not None]
    return Overview(
        pools=tuple(_status(pool, savings.get(pool.name)) for pool in pools),
        workloads=tuple(workloads),
        savings_per_hour=round(sum(known), 4) if known else None,
        notes=tuple(notes),
    )


def _with_launch_facts(pool: Pool) -> Pool:
    with suppress(AwsError):  # they only sharpen the reason
        return with_launch_facts(pool)
    return pool


def _status(pool: Pool, saved: float | None) -> PoolStatus:
    now = status.status_of(pool)
    if not pool.managed and not pool.problems:
        now = replace(now, reason="NotManaged", message="open work is being finished")
    return PoolStatus(
        **vars(now),
        name=pool.name,
        cluster=pool.cluster,
        spot=sum(m.weight for id, m in pool.staying.items() if pool.market_of(id) is Market.SPOT),
        savings_per_hour=saved,
        work=tuple(_work(pool)),
    )


def _work(pool: Pool) -> Iterator[Work]:
    ledger = pool.ledger
    for id, departure in pool.departures.items():
        failed = bool(
            (departure.failure and not departure.replacement) or departure.refused or departure.cut_off
        )
        yield Work(instance_id=id, what=departure.cause, state=_progress(departure, pool.now), failed=failed)
    for id, move in ledger.moves.items():
        if id not in pool.departures:
            state = f"waits for its {move.market} replacement" if move.market else "waits for its drain"
            yield Work(instance_id=id, what=move.cause, state=state)
    for id, spare in ledger.spares.items():
        if not spare.ready:
            state = f"{spare.market} {spare.instance_type} in {spare.zone}, not yet seen Ready"
            yield Work(instance_id=id, what="replacement", state=state)
    if ledger.lending:
        yield Work(what="fallback", state=f"{ledger.lending.nodes} borrowed from {ledger.lending.group}")
    if ledger.failure and not ledger.failure.covered:
        state = f"failing since {timeline.clock_time(ledger.failure.since)}: {ledger.failure.reason}"
        yield Work(what="compensation", state=state, failed=True)


def _progress(departure: Departure, now: float) -> str:
    stages = (
        (departure.refused, f"refused: {departure.refused}"),
        (departure.cleared_at, "gone"),
        (departure.drained_at, "empty"),
        (departure.cordoned_at, "draining"),
        (departure.wants_drain, "not cordoned yet"),
        (True, "queued"),
    )
    left = (departure.deadline or 0) - now
    parts = (
        (True, next(stage for reached, stage in stages if reached)),
        (departure.cut_off, f"pods cut off: {departure.cut_off}"),
        (departure.replacement, f"replaced by {departure.replacement}"),
        (departure.failure and not departure.replacement, "not replaced"),
        (left > 0 and not departure.cleared_at, f"{left:.0f} s left"),
    )
    return ", ".join(part for applies, part in parts if applies)


def read_story(stack: Stack, login: Login, name: str) -> Story:
    pools = survey.read_all(stack)
    id = timeline.instance_named(name, pools, login)
    pool = next((pool for pool in pools if id in pool.instances or id in pool.departures), None)
    current = pool.departures.get(id) if pool else None
    # A departure that closes between the two reads is in both.
    departures = {each.noticed_at: each for each in (*filter(None, [current]), *stack.table.history(id))}
    instance = instances.read_instances([id]).get(id)
    if not (instance or departures):
        raise SpotkeeperError(f"{stack.region} has no instance {id}, and none has departed in the last week")
    stored = stack.table.progress(id) if departures else None
    live = _live_progress(login, current) if current else None
    return Story(
        instance_id=id,
        pool=pool.name if pool and pool.managed else next((each.pool for each in departures.values()), ""),
        instance=instance and replace(instance, tags={}),
        departures=tuple(
            Episode(**vars(each), timeline=tuple(timeline.moments(each)))
            for _, each in sorted(departures.items())
        ),
        pods=outcomes.merged((stored or Progress()).pods, (live or Progress()).pods),
    )


def _live_progress(login: Login, departure: Departure) -> Progress | None:
    """The table's copy can be 15 s old."""
    with suppress(SpotkeeperError):
        for node in inventory.nodes_of(login.enter(departure.cluster), [departure.instance_id]).values():
            return marks.progress_of(node)
    return None
