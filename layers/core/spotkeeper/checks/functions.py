"""What a function finds out about itself, and how it is asked. Nothing here writes, or enters a cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from spotkeeper.aws import messages
from spotkeeper.aws.session import Aws, AwsError
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.providers import groups, instances
from spotkeeper.checks.findings import Checklist, Finding, Findings, failure, fine, warning
from spotkeeper.values import Json

ANSWER_SECONDS = 290
WORKERS = 8

_NO_ROUTE = "give the stack's SubnetIds a NAT gateway, or VPC endpoints for each service that it calls"
REDEPLOY = "deploy the stack again; if that does not help, look for a service control policy that denies it"


def ask(aws: Aws, function: str, checklist: Checklist) -> list[Finding]:
    """`function` is the deployed name. Not getting an answer is a finding too."""
    short = function.rpartition("-")[2]
    event = {"action": "check", **checklist.dump(exclude_defaults=True)}
    try:
        found = Findings.load(messages.run_function(aws, function, event, ANSWER_SECONDS)).findings
    except (AwsError, ValueError) as error:
        found = (_unanswered(function, error),)
    return [replace(finding, function=short) for finding in found]


def ask_webhook(aws: Aws, function: str | None, clusters: Sequence[str]) -> list[Finding]:
    """It has seconds to answer in, so it is asked about one cluster at a time."""
    checklists = [Checklist(clusters=(each,)) for each in clusters] or [Checklist()]
    return [finding for each in checklists for finding in ask(aws, function, each)] if function else []


def _unanswered(function: str, error: Exception) -> Finding:
    fixes = {
        "TooManyRequestsException": "remove its reserved concurrency, or raise the account's Lambda quota",
        "ResourceNotReadyException": "it was idle in a VPC and is waking up now; ask again in five minutes",
        "AccessDeniedException": "use credentials that may call lambda:InvokeFunction on it",
    }
    fix = fixes.get(getattr(error, "code", ""), "read its log, and deploy this release's stack: sam deploy")
    cause = error if isinstance(error, AwsError) else "its answer is not one of this release"
    return failure("function", f"{function} did not run: {cause}", fix)


def answer(context: Context, checks: Iterable[Iterator[Finding]]) -> Json:
    """A check is a generator, so its work is done in the thread that lists it."""
    with context.executor(WORKERS) as threads:
        found = threads.map(list[Finding], [_check_services(context), *checks])
        return Findings(findings=tuple(finding for each in found for finding in each)).dump()


def _check_services(context: Context) -> Iterator[Finding]:
    reads: dict[str, Callable[[], object]] = {
        "the state table": lambda: context.store.departures("-"),
        "EC2": lambda: instances.read_instances(context.aws, ["i-00000000"]),
        "Auto Scaling": lambda: groups.read_group(context.aws, "-"),
    }
    found = []
    for service, read in reads.items():
        try:
            read()
        except AwsError as error:
            found.append(cannot("services", f"read {service}", error))
    yield from found or [fine("services", "can read the state table, EC2 and Auto Scaling")]


def cannot(check: str, what: str, error: AwsError) -> Finding:
    if error.busy or error.status >= 500:
        return warning(check, f"could not try to {what}: {error}", "ask again in a minute")
    return failure(check, f"cannot {what}: {error}", REDEPLOY if error.status else _NO_ROUTE)
