"""Whether compensate may launch for each pool, by dry runs under its own role."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import inf
from threading import Condition, Lock

from cachetools import cached

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.state import PoolState
from spotkeeper.capacity.policy.fleet_request import request_for
from spotkeeper.capacity.policy.placement import Candidate
from spotkeeper.capacity.providers import rehearsal
from spotkeeper.checks.findings import Checklist, Finding, failure, fine, guarded, warning
from spotkeeper.checks.functions import REDEPLOY, answer, cannot
from spotkeeper.errors import SpotkeeperError
from spotkeeper.names import POOL_TAG, PURCHASE_TAG
from spotkeeper.values import Json, Market

# Dry runs spend the rate limits of real launches, and RunInstances refills two calls a second.
AT_ONCE, LAUNCH_PACE = 3, 0.55


def check_launches(context: Context, event: object) -> Json:
    dry_runs, names = _DryRuns(context), Checklist.load(event).pools
    return answer(context, [guarded(_check_pool(context, dry_runs, n), _unread, pool=n) for n in names])


class _DryRuns:
    """Each waits its turn, and is made once for all the pools that launch alike."""

    def __init__(self, context: Context) -> None:
        self._aws, self._clock = context.aws, context.clock
        self._lock, self._free_at = Lock(), -inf
        self._outcomes: dict[str, Callable[[], Finding]] = {}

    def finding_for(self, request: Json) -> Finding:
        key = _likeness(request)
        with self._lock:
            if key not in self._outcomes:
                turn = self._take_turn(len(request["LaunchTemplateConfigs"]))
                self._outcomes[key] = cached({}, condition=Condition())(partial(self._run, request, turn))
        return self._outcomes[key]()

    def _take_turn(self, launches: int) -> float:
        saved_up = self._clock.now() - AT_ONCE * LAUNCH_PACE
        self._free_at = max(self._free_at, saved_up) + launches * LAUNCH_PACE
        return self._free_at

    def _run(self, request: Json, turn: float) -> Finding:
        self._clock.sleep(max(0, turn - self._clock.now()))
        try:
            rehearsal.rehearse(self._aws, request)
        except AwsError as error:
            return _unlaunched(error)
        return fine("launch", "may launch from the group's template")


def _likeness(request: Json) -> str:
    """All of it but the values of our own two tags that differ from pool to pool."""
    tags = [tag for each in request["TagSpecifications"] for tag in each["Tags"]]
    shared = [tag for tag in tags if tag["Key"] not in (POOL_TAG, PURCHASE_TAG)]
    return repr(request | {"TagSpecifications": shared})


def _check_pool(context: Context, dry_runs: _DryRuns, name: str) -> Iterator[Finding]:
    pool = context.reader.pool(context.reader.listing(name, PoolState()))
    if pool.obstacle:
        return
    choices = tuple((index, zone) for index in range(len(pool.options)) for zone in pool.zones)
    # IAM does not tell the markets apart here, and only spot can be forbidden by a policy of the user's.
    yield dry_runs.finding_for(request_for(pool, Candidate(Market.SPOT, choices), ("",)).request)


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
