"""What `status` shows."""

from collections import Counter
from collections.abc import Iterable, Sequence

from rich.text import Text

from spotkeeper.capacity.policy.blocked import BlockedMove
from spotkeeper.capacity.policy.status import Reason
from spotkeeper.cli.tables import Columns, text
from spotkeeper.cli.views.departures import pods, timeline
from spotkeeper.cli.views.screen import View
from spotkeeper.names import familiar
from spotkeeper.nodes.observations import KEPT_DAYS, Observation
from spotkeeper.operate.overview import OpenWork, Overview, PoolStatus, Story, WorkloadStatus
from spotkeeper.operate.timeline import clock_time
from spotkeeper.values import HOURS_A_MONTH, count

LATEST = 5  # of an observed pool's notices
_STATES = {
    Reason.AT_TARGET: "green",
    Reason.COMPENSATION_FAILED: "bold red",
    Reason.INVALID_SETTING: "bold red",
    Reason.DRY_RUN: "bold red",
}


def status(found: Overview | Story) -> View:
    return _overview(found) if isinstance(found, Overview) else _story(found)


def _overview(overview: Overview) -> View:
    if overview.pools:
        yield from _pools(overview.pools)
    elif overview.clusters:
        yield text("No group is managed, so spotkeeper buys no nodes.")
    else:
        yield text("No group is managed yet: run `spotkeeper connect CLUSTER --group NAME`, or --all-nodes.")
    for cluster in (each for each in overview.clusters if each.all_nodes or each.work):
        yield ""
        yield text(cluster.name, "bold") + text(": nodes of no pool are covered" * cluster.all_nodes)
        if cluster.work:
            yield _work(cluster.work)
    if overview.workloads:
        yield ""
        shares = ("WORKLOAD", "CLUSTER", "DECLARED", "ON-DEMAND", "SPOT", "NOTE")
        yield Columns(map(_workload_row, overview.workloads), shares, indent=0)
    if overview.pools:
        yield ""
        if (saved := overview.savings_per_hour) is not None:
            monthly = saved * HOURS_A_MONTH
            yield text(f"Spot saves about ${saved:,.2f} an hour, or ${monthly:,.0f} a month.", "bold")
        yield text("Counts are actual/target. Savings are against Linux on-demand list prices.", "dim")
    yield from (text(f"note: {note}", "yellow") for note in overview.notes)


def _pools(pools: Sequence[PoolStatus]) -> View:
    headings = ("POOL", "CLUSTER", "NODES", "ON-DEMAND", "SPOT", "SPOT SAVES", "STATE")
    yield Columns(map(_pool_row, pools), headings, indent=0)
    names = Counter(familiar(pool.name) for pool in pools)
    for pool in pools:
        said = pool.reason in (Reason.AT_TARGET, Reason.COMPENSATION_FAILED)
        remarks = pool.notes if said else (pool.message, *pool.notes)
        if remarks or pool.work or pool.blocked:
            where = f" in {pool.cluster}" * (names[familiar(pool.name)] > 1)
            yield ""
            yield (
                text(familiar(pool.name), "bold")
                + text(where)
                + text(f": {'; '.join(remarks)}" * bool(remarks))
            )
        if pool.work:
            yield _work(pool.work)
        if pool.reason is Reason.DRY_RUN:
            yield from _observed(pool.observed)
        for each in pool.blocked:
            yield from _blocked(each)


def _observed(seen: Sequence[Observation]) -> View:
    see = "; `spotkeeper status INSTANCE` says what would have been done" * bool(seen)
    yield Columns([[f"{count(len(seen), 'notice')} in the last {KEPT_DAYS} days{see}"]])
    if seen:
        yield Columns((each.instance_id, clock_time(each.noticed_at), each.cause) for each in seen[-LATEST:])


def _observation(seen: Observation) -> View:
    bought = "a replacement would have been bought" if seen.replaced else "nothing would have been bought"
    yield ""
    yield text(clock_time(seen.noticed_at), "bold") + text(f": {seen.cause}, only observed")
    yield Columns([[f"Live, {seen.node or 'its node'} would have been drained, and {bought}."]])
    if seen.problem:
        yield Columns([[text(f"Its pods are unknown: {seen.problem}", "red")]])
    yield from pods(seen.pods, "WOULD BE")


def _work(work: Iterable[OpenWork]) -> Columns:
    return Columns((each.instance_id, each.what, text(each.state, "red" * each.failed)) for each in work)


def _blocked(move: BlockedMove) -> View:
    machine = f"{move.market or ''} {move.instance_type}".strip()
    yield Columns([(move.instance_id, text(f"{move.cause} blocked: {move.cost} ({machine})", "yellow"))])
    yield Columns((("-", line) for line in move.lines), indent=4)


def _against(actual: int, target: int) -> Text:
    return text(f"{actual}/{target}", "yellow" * (actual != target))


def _pool_row(pool: PoolStatus) -> tuple[object, ...]:
    unknown = "-" if pool.reason is Reason.DRY_RUN else "?"
    return (
        familiar(pool.name),
        pool.cluster or "?",
        _against(pool.actual, pool.target),
        _against(pool.on_demand, pool.on_demand_target),
        _against(pool.spot, pool.target - pool.on_demand_target),
        unknown if pool.savings_per_hour is None else f"${pool.savings_per_hour:,.2f}/h",
        text(pool.reason, _STATES.get(pool.reason, "yellow")),
    )


def _workload_row(each: WorkloadStatus) -> tuple[object, ...]:
    floor = f", {each.min_on_demand}+ on-demand" * bool(each.min_on_demand)
    return (
        f"{each.namespace}/{each.name}",
        each.cluster,
        text("invalid", "red") if each.spot_percent is None else f"{each.spot_percent}% spot{floor}",
        _against(each.on_demand, each.on_demand_target),
        _against(each.spot, each.spot_target),
        "; ".join(filter(None, (each.note, f"{each.unknown} not placed" * bool(each.unknown)))),
    )


def _story(story: Story) -> View:
    found = story.instance
    machine = f"{found.market} {found.instance_type} in {found.zone}, {found.state}" if found else "gone"
    home = f"of {familiar(story.pool)}" if story.pool else "of no managed group"
    yield text(story.instance_id, "bold") + text(f" {home}: {machine}")
    if story.blocked:
        yield from _blocked(story.blocked)
    for seen in story.observed:
        yield from _observation(seen)
    if not (story.departures or story.observed):
        yield text("No notice and no move of it is on record for the last week.")
    for episode in story.departures:
        yield ""
        yield text(clock_time(episode.noticed_at), "bold")
        yield timeline(*episode.timeline)
        yield from (text(f"  lost: {line}", "red") for line in episode.lost.lines())
        if episode.refused and not episode.outcome:
            yield text(f"  refused: {episode.refused}", "red")
        if episode.failure and not (episode.replacement or episode.outcome):
            yield text(f"  not replaced: {episode.failure}", "red")
    yield from pods(story.pods)
