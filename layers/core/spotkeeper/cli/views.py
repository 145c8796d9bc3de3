"""What the stack's commands show a person. It imports rich, so a command imports it only when run."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from rich.console import Console, RenderableType
from rich.text import Text

from spotkeeper.capacity.policy.blocked import BlockedMove
from spotkeeper.capacity.policy.status import Reason
from spotkeeper.checks.findings import Finding, Level
from spotkeeper.cli.tables import Columns, text
from spotkeeper.cli.terminal import name_cluster, print_json
from spotkeeper.drain.model.requests import PodReport
from spotkeeper.names import familiar
from spotkeeper.nodes.observations import KEPT_DAYS, Observation
from spotkeeper.operate import verdicts
from spotkeeper.operate.drill.assumptions import Result, Trial
from spotkeeper.operate.drill.report import DrillReport
from spotkeeper.operate.enrolment import Edit
from spotkeeper.operate.overview import OpenWork, Overview, PoolStatus, Story, WorkloadStatus
from spotkeeper.operate.timeline import Moment, clock_time
from spotkeeper.values import HOURS_A_MONTH, NOTICE_SECONDS, Json, Value, count

PIPE_WIDTH = 400  # so that a line in a file or a pipe can be searched for whole
LATEST = 5  # of an observed pool's notices
_MARKS = {
    Level.OK: ("ok", "green"),
    Level.NOTE: ("note", "blue"),
    Level.WARNING: ("warn", "yellow"),
    Level.FAILURE: ("FAIL", "bold red"),
}
_STATES = {
    Reason.AT_TARGET: "green",
    Reason.COMPENSATION_FAILED: "bold red",
    Reason.INVALID_SETTING: "bold red",
    Reason.DRY_RUN: "bold red",
}
_EDITS = {"unchanged": "dim", "skipped": "yellow", "kept": "yellow"}

View = Iterator[RenderableType]


class Screen(Console):
    """For JSON it shows nothing but the result."""

    def __init__(self, output: str) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, quiet=output == "json")
        if not self.is_terminal:
            self.width = PIPE_WIDTH
        self._target: dict[str, str] = {}

    def name_cluster(self, server: str, context: str, cluster: str) -> None:
        """Now, and again in the result."""
        self._target = name_cluster(server, context, cluster)

    def show(self, *parts: RenderableType) -> None:
        """Without the spaces that a table pads its lines with."""
        for part in parts:
            for segments in self.render_lines(part, pad=False) or [[]]:
                line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
                line.rstrip()
                self.print(line)

    def result(self, document: Json | Value, view: View) -> None:
        if self.quiet:
            print_json({**self._target, **(document.dump() if isinstance(document, Value) else document)})
        self.show(*view)


def edit(each: Edit) -> Columns:
    return Columns([(text(f"{each.did:9}", _EDITS.get(each.did, "green")), each.what)], indent=0)


def connection(
    cluster: str, groups: list[str], undo: bool, edited: bool, failed: list[Finding], covers: bool
) -> View:
    if edited or failed:
        yield ""
    if failed:
        is_guard = all("guard" in (each.function, each.check) for each in failed)
        what = (
            f"{cluster} is connected without the guard" if is_guard else f"The stack cannot use {cluster} yet"
        )
        yield text(f"{what}:", "bold red")
        yield _findings(failed)
    elif undo:
        yield text(f"spotkeeper no longer manages {', '.join(groups) or cluster}.", "bold")
    else:
        first = "" if covers else "opt nodes in with --group or --all-nodes, and "
        yield text(f"The drain function can use {cluster}. Next, {first}run `spotkeeper doctor`.", "bold")


def diagnosis(whole: str, findings: list[Finding], failures: int, warnings: int) -> View:
    for (cluster, pool), own in groupby(findings, lambda finding: (finding.cluster, finding.pool)):
        title = f"Pool {familiar(pool)}" if pool else f"Cluster {cluster}" if cluster else whole
        yield from (text(title, "bold"), _findings(own), "")
    doubts = (verdicts.HEADLINES.get(each.check) for each in findings)
    verdict, style = "Ready for an interruption", "bold green"
    if failures:
        verdict, style = "Not ready for an interruption", "bold red"
    elif any(each.check == "dry-run" for each in findings):
        verdict, style = "Set up, but an observed pool is unprotected", "bold yellow"
    elif doubt := min(filter(None, doubts), key=list(verdicts.HEADLINES.values()).index, default=None):
        verdict, style = f"Set up, but {doubt}", "bold yellow"
    yield text(f"{verdict}: {count(failures, 'failure')}, {count(warnings, 'warning')}.", style)


def _findings(findings: Iterable[Finding]) -> Columns:
    rows: list[tuple[object, object]] = []
    for finding in findings:
        mark, style = _MARKS[finding.level]
        speaker = f"{finding.function}: " if finding.function else ""
        rows.append((text(f"{mark:4}", style), speaker + finding.message))
        if finding.fix:
            rows.append(
                ("", text(f"{'tip' if finding.level is Level.NOTE else 'fix'}: {finding.fix}", "cyan"))
            )
    return Columns(rows)


def drill(report: DrillReport, notice: int) -> View:
    yield from _pods(report.pods)
    tried = {each.check for each in report.trials}
    if found := [each for each in report.assumptions if each.check not in tried]:
        yield from ("", text("On this account", "bold"), _findings(found))
    if trials := [
        each for each in report.trials if report.experiment or each.result is not Result.NOT_EXERCISED
    ]:
        yield from ("", text("What spotkeeper assumes of AWS", "bold"), _trials(trials))
    yield ""
    if report.passed:
        replaced = f", and {report.replacement} took its place" * bool(report.replacement)
        yield text(
            f"The drill passed: the node was emptied in time, no workload lost anything{replaced}.",
            "bold green",
        )
    else:
        yield text(f"The drill failed: {'; '.join(report.problems)}.", "bold red")
        if notice < NOTICE_SECONDS:
            yield text("A pod's grace comes out of the notice, and this one was shorter than EC2's.")


def _trials(trials: Iterable[Trial]) -> Columns:
    styles = {Result.HELD: "green", Result.BROKEN: "bold red", Result.NOT_EXERCISED: "dim"}
    rows: list[tuple[object, object]] = []
    for each in trials:
        rows += [
            (text(each.result, styles[each.result]), each.assumption),
            ("", text(f"why: {each.why}", "dim")),
        ]
    return Columns(rows)


def timeline(*moments: Moment) -> Columns:
    return Columns(
        (text(f"{m.seconds:+7.1f} s", "dim"), text(f"{m.step:9}", "bold"), m.detail) for m in moments
    )


def _pods(pods: Iterable[PodReport], heading: str = "VERDICT") -> View:
    if rows := [(f"{pod.namespace}/{pod.name}", pod.verdict, pod.reason) for pod in pods]:
        yield from ("", Columns(rows, ("POD", heading, "REASON")))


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
    yield from _pods(seen.pods, "WOULD BE")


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
    yield from _pods(story.pods)
