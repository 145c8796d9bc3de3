"""`status` for a person at a terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from spotkeeper.operate import timeline
from spotkeeper.operate.overview import Overview, PoolStatus, Story, Workload
from spotkeeper.operate.terminal import columns, text

HOURS_A_MONTH = 730
_STATES = {"AtTarget": "green", "CompensationFailed": "bold red", "InvalidSetting": "bold red"}


def view(status: Overview | Story) -> list[RenderableType]:
    return list(_overview(status) if isinstance(status, Overview) else _story(status))


def _overview(overview: Overview) -> Iterator[RenderableType]:
    if not overview.pools:
        yield text("No group is managed yet: run `spotkeeper connect CLUSTER --group NAME`.")
        return
    headings = ("POOL", "CLUSTER", "NODES", "ON-DEMAND", "SPOT", "SAVES", "STATE")
    yield columns(map(_pool_row, overview.pools), headings, indent=0)
    for pool in overview.pools:
        remarks = [
            *([pool.message] if pool.reason not in ("AtTarget", "CompensationFailed") else []),
            *pool.notes,
        ]
        if remarks or pool.work:
            yield ""
            yield text(pool.name, "bold") + text(f": {'; '.join(remarks)}" * bool(remarks))
        if pool.work:
            yield columns((w.instance_id, w.what, text(w.state, "red" * w.failed)) for w in pool.work)
    if overview.workloads:
        yield ""
        shares = ("WORKLOAD", "CLUSTER", "DECLARED", "ON-DEMAND", "SPOT", "NOTE")
        yield columns(map(_workload_row, overview.workloads), shares, indent=0)
    yield ""
    if (saved := overview.savings_per_hour) is not None:
        yield text(
            f"Spot saves about ${saved:,.2f} an hour, or ${saved * HOURS_A_MONTH:,.0f} a month.", "bold"
        )
    yield text("Counts are actual/target. Savings are against Linux on-demand list prices.", "dim")
    yield from (text(f"note: {note}", "yellow") for note in overview.notes)


def _against(actual: int, target: int) -> Text:
    return text(f"{actual}/{target}", "yellow" * (actual != target))


def _pool_row(pool: PoolStatus) -> tuple[object, ...]:
    return (
        pool.name,
        pool.cluster or "?",
        _against(pool.actual, pool.target),
        _against(pool.on_demand, pool.on_demand_target),
        _against(pool.spot, pool.target - pool.on_demand_target),
        "?" if pool.savings_per_hour is None else f"${pool.savings_per_hour:,.2f}/h",
        text(pool.reason, _STATES.get(pool.reason, "yellow")),
    )


def _workload_row(each: Workload) -> tuple[object, ...]:
    floor = f", {each.min_on_demand}+ on-demand" * bool(each.min_on_demand)
    return (
        f"{each.namespace}/{each.name}",
        each.cluster,
        text("invalid", "red") if each.spot_percent is None else f"{each.spot_percent}% spot{floor}",
        _against(each.on_demand, each.on_demand_target),
        _against(each.spot, each.spot_target),
        "; ".join(filter(None, (each.note, f"{each.unknown} not placed" * bool(each.unknown)))),
    )


def _story(story: Story) -> Iterator[RenderableType]:
    found = story.instance
    machine = f"{found.market} {found.instance_type} in {found.zone}, {found.state}" if found else "gone"
    home = f"of {story.pool}" if story.pool else "of no managed group"
    yield text(story.instance_id, "bold") + text(f" {home}: {machine}")
    if not story.departures:
        yield text("It has had no notice, and no move, in the last week.")
    for episode in story.departures:
        yield ""
        yield text(timeline.clock_time(episode.noticed_at), "bold")
        yield columns(map(timeline.moment_row, episode.timeline))
        troubles = (
            ("refused", episode.refused),
            ("not replaced", "" if episode.replacement else episode.failure),
        )
        yield from (text(f"  {what}: {why}", "red") for what, why in troubles if why and not episode.outcome)
    yield from timeline.pod_lines(story.pods)
