"""What `assess` says of a cluster, as findings of `doctor`."""

from collections.abc import Iterator, Sequence

from spotkeeper.assess import run as assessment
from spotkeeper.assess import words
from spotkeeper.assess.model.report import Assessment, Verdict, WorkloadReport
from spotkeeper.assess.model.terms import AssessmentTerms, Scope
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.checks.findings import Check, Finding, Level, fine
from spotkeeper.errors import SpotkeeperError
from spotkeeper.operate.stack import Stack
from spotkeeper.values import count, some

_LOSSES = {Scope.NODE: "a spot node", Scope.ZONE: "a whole type and zone"}
_GUESSED = " (some times are guesses)"
_SEE = "`spotkeeper assess` has each workload's fix"


def check(stack: Stack, cluster: str, pools: Sequence[Pool]) -> Iterator[Finding]:
    settings = {id: pool.settings for pool in pools for id in pool.members}
    report = assessment.assess(stack.login.enter(cluster), AssessmentTerms(), lambda _: stack.aws, settings)
    outages, degraded = report.having(Verdict.OUTAGE), report.having(Verdict.DEGRADED)
    if outages:
        yield _finding(Level.WARNING, Check.OUTAGE, "take down", outages, report, Scope.NODE)
    if degraded:
        yield _finding(Level.NOTE, "degraded", "take replicas from", degraded, report, Scope.NODE)
    if further := [
        each for each in report.having(Verdict.OUTAGE, Scope.ZONE) if each.verdict is not Verdict.OUTAGE
    ]:
        yield _finding(Level.NOTE, "zone-outage", "take down", further, report, Scope.ZONE)
    if report.missing_rights:
        yield unchecked(SpotkeeperError(f"you may not {some(report.missing_rights)}"))
    elif unknown := report.having(Verdict.UNKNOWN):
        message = f"what an interruption would cost is unknown for {some(map(str, unknown))}"
        name = Check.UNASSESSED if report.doubtful else "unknown-cost"
        yield Finding(level=Level.NOTE, check=name, message=message, fix="`spotkeeper assess` says why")
    elif not (outages or degraded):
        guessed = _GUESSED * any(each.guesses for each in report.workloads)
        yield fine("assessment", f"the loss of any one spot node would cost no workload a replica{guessed}")


def unchecked(error: SpotkeeperError) -> Finding:
    """No warning, since `doctor` needs no access to a cluster."""
    message = f"could not tell what an interruption would cost the workloads: {error}"
    fix = "run `spotkeeper assess` with a kubeconfig that may read the cluster"
    return Finding(level=Level.NOTE, check=Check.UNASSESSED, message=message, fix=fix)


def _finding(
    level: Level, check: str, harm: str, workloads: Sequence[WorkloadReport], report: Assessment, scope: Scope
) -> Finding:
    named = (f"{each.namespace}/{each.name} {each.forecast(scope).duration}" for each in workloads)
    guessed = _GUESSED * any(each.guesses for each in workloads)
    harmed = count(len(workloads), "workload")
    message = f"the loss of {_LOSSES[scope]} would {harm} {harmed}: {some(named)}{guessed}"
    helps = any(each.forecast(scope).needs_headroom for each in workloads)
    settings = [
        words.recommendation(each) for each in report.recommendations if each.scope is scope and helps
    ]
    return Finding(level=level, check=check, message=message, fix=". ".join([*settings, _SEE]))
