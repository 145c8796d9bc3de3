"""What a function finds out about itself, and how it is asked. Nothing here writes, or enters a cluster."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from spotkeeper.aws import messages
from spotkeeper.aws.session import AwsError
from spotkeeper.capacity import buying
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy.placement import Candidate, usable_options
from spotkeeper.capacity.providers import fleet, groups, instances, rehearsal
from spotkeeper.checks.findings import Checklist, Finding, Findings, failure, fine, warning
from spotkeeper.errors import SpotkeeperError
from spotkeeper.values import Json, Market

ANSWER_SECONDS = 290
# Dry runs spend the rate limits of real launches, and RunInstances refills two calls a second.
AT_ONCE, LAUNCH_PACE = 3, 0.55
WORKERS = 8
_NO_ROUTE = "give the stack's SubnetIds a NAT gateway, or VPC endpoints for each service that it calls"
_REDEPLOY = "deploy the stack again; if that does not help, look for a service control policy that denies it"

Check = Callable[[], Iterable[Finding]]


def ask(function: str, checklist: Checklist) -> list[Finding]:
    """`function` is the deployed name. Not getting an answer is a finding too."""
    short = function.rpartition("-")[2]
    try:
        answer = messages.run_function(function, checklist.as_event(), ANSWER_SECONDS)
        found = Findings.load(answer).findings
    except (AwsError, ValueError) as error:
        found = (unanswered(function, error),)
    return [replace(finding, function=short) for finding in found]


def unanswered(function: str, error: Exception) -> Finding:
    fixes = {
        "TooManyRequestsException": "remove its reserved concurrency, or raise the account's Lambda quota",
        "ResourceNotReadyException": "it was idle in a VPC and is waking up now; ask again in five minutes",
        "AccessDeniedException": "use credentials that may call lambda:InvokeFunction on it",
    }
    fix = fixes.get(getattr(error, "code", ""), "read its log, and deploy this release's stack: sam deploy")
    cause = error if isinstance(error, AwsError) else "its answer is not one of this release"
    return failure("function", f"{function} did not run: {cause}", fix)


def answer(context: Context, checks: Sequence[Check]) -> Json:
    with ThreadPoolExecutor(WORKERS) as threads:
        found = threads.map(lambda check: list(check()), [partial(_check_services, context), *checks])
        return Findings(findings=tuple(finding for each in found for finding in each)).dump()


def check_compensation(context: Context, event: object) -> Json:
    started = context.clock.now()

    def in_turn(place: int, name: str) -> list[Finding]:
        context.clock.sleep(max(0, started + (place + 1 - AT_ONCE) * LAUNCH_PACE - context.clock.now()))
        return _check_pool(context, name)

    pools = Checklist.load(event).pools
    return answer(context, [partial(in_turn, *each) for each in enumerate(pools)])


def _check_services(context: Context) -> list[Finding]:
    reads: dict[str, Callable[[], object]] = {
        "the state table": lambda: context.table.departures("-"),
        "EC2": lambda: instances.read_instances(["i-00000000"]),
        "Auto Scaling": lambda: groups.read_group("-"),
    }
    found = []
    for service, read in reads.items():
        try:
            read()
        except AwsError as error:
            found.append(cannot("services", f"read {service}", error))
    return found or [fine("services", "can read the state table, EC2 and Auto Scaling")]


def cannot(check: str, what: str, error: AwsError) -> Finding:
    if error.busy or error.status >= 500:
        return warning(check, f"could not try to {what}: {error}", "ask again in a minute")
    return failure(check, f"cannot {what}: {error}", _REDEPLOY if error.status else _NO_ROUTE)


def _check_pool(context: Context, name: str) -> list[Finding]:
    try:
        group = groups.read_group(name)
        if group is None:
            return []
        pool = Pool(group, context.clock.now(), roster=context.table.roster(name))
        pool = replace(pool, launchpad=fleet.read_launchpad(group))
        found = [] if pool.buyer[1] else [_check_launch(pool)]
    except AwsError as error:
        found = [cannot("launch", "read the group", error)]
    except SpotkeeperError as error:
        found = [failure("launch", str(error), _REDEPLOY)]
    return [replace(finding, pool=name) for finding in found]


def _check_launch(pool: Pool) -> Finding:
    ground = pool.ground
    options = usable_options(pool.settings, ground.options)
    slots = tuple((index, zone) for index in range(len(options)) for zone in ground.zones)
    try:
        # IAM does not tell the markets apart here, and only spot can be forbidden by a policy of the user's.
        rehearsal.rehearse(buying.purchase_for(pool, ground, Candidate(Market.SPOT, slots), ("",)).request)
    except AwsError as error:
        if error.denied:
            fix = (
                "add the nodes' role to the stack's NodeRoleArns; if it is there, "
                "look for a service control policy that denies ec2:CreateFleet or ec2:RunInstances"
            )
            return failure("launch", f"may not launch for this group: {_unencoded(error)}", fix)
        if "NotFound" in error.code or "Unavailable" in error.code.partition(".")[2]:
            fix = "point the group at a launch template, image, subnets and security groups that exist"
            return failure("launch", f"cannot launch for this group: {error}", fix)
        if error.refused and not error.busy:  # a single launch takes less than a fleet does
            fix = "prove it with `spotkeeper drill NODE`"
            return warning("launch", f"could not rehearse a launch: {error}", fix)
        return cannot("launch", "rehearse a launch", error)
    return fine("launch", "may launch from the group's template")


def _unencoded(error: AwsError) -> str:
    return str(error).partition(" Encoded authorization failure message")[0]
