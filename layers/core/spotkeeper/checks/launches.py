"""Whether compensate may launch for each pool, by dry runs under its own role."""

from collections.abc import Iterator
from dataclasses import replace

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.state import PoolState
from spotkeeper.capacity.policy.fleet_request import request_for
from spotkeeper.capacity.policy.placement import Candidate
from spotkeeper.capacity.providers import rehearsal
from spotkeeper.checks.findings import Checklist, Finding, failure, fine, guarded, warning
from spotkeeper.checks.functions import REDEPLOY, answer, cannot
from spotkeeper.errors import SpotkeeperError
from spotkeeper.values import Json, Market

# Dry runs spend the rate limits of real launches, and RunInstances refills two calls a second.
AT_ONCE, LAUNCH_PACE = 3, 0.55


def check_launches(context: Context, event: object) -> Json:
    started, checks = context.clock.now(), []
    for place, name in enumerate(Checklist.load(event).pools, start=1):
        turn = started + (place - AT_ONCE) * LAUNCH_PACE
        checks.append(guarded(_check_pool(context, name, turn), _unread, pool=name))
    return answer(context, checks)


def _check_pool(context: Context, name: str, turn: float) -> Iterator[Finding]:
    context.clock.sleep(max(0, turn - context.clock.now()))
    pool = context.reader.pool(context.reader.listing(name, PoolState()))
    if pool.obstacle:
        return
    choices = tuple((index, zone) for index in range(len(pool.options)) for zone in pool.zones)
    # IAM does not tell the markets apart here, and only spot can be forbidden by a policy of the user's.
    launch = request_for(pool, Candidate(Market.SPOT, choices), ("",))
    try:
        rehearsal.rehearse(context.aws, launch.request)
        yield fine("launch", "may launch from the group's template")
    except AwsError as error:
        yield _unlaunched(error)


def _unread(error: SpotkeeperError) -> Finding:
    if isinstance(error, AwsError):
        return cannot("launch", "read the group", error)
    return failure("launch", str(error), REDEPLOY)


def _unlaunched(error: AwsError) -> Finding:
    if error.denied:
        fix = (
            "add the nodes' role to the stack's NodeRoleArns; if it is there, "
            "look for a service control policy that denies ec2:CreateFleet or ec2:RunInstances"
        )
        cause = str(error).partition(" Encoded authorization failure message")[0]
        return replace(failure("launch", f"may not launch for this group: {cause}", fix), denied=True)
    if "NotFound" in error.code or "Unavailable" in error.code.partition(".")[2]:
        fix = "point the group at a launch template, image, subnets and security groups that exist"
        return failure("launch", f"cannot launch for this group: {error}", fix)
    if not error.transient:  # a single launch takes less than a fleet does
        fix = "prove it with `spotkeeper drill NODE`"
        return warning("launch", f"could not rehearse a launch: {error}", fix)
    return cannot("launch", "rehearse a launch", error)
