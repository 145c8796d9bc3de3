"""`drill`: play EC2's part in a spot interruption, and watch the deployed stack play its own."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from math import inf
from uuid import uuid4

from spotkeeper.aws import messages
from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.model.departures import Departure
from spotkeeper.capacity.model.groups import Instance
from spotkeeper.capacity.model.notices import NOTICE_SECONDS
from spotkeeper.capacity.model.pool import Pool, Strategy
from spotkeeper.capacity.policy import endings
from spotkeeper.capacity.policy.moves import JOIN_SECONDS
from spotkeeper.capacity.providers import groups, instances
from spotkeeper.checks import functions
from spotkeeper.checks.findings import Checklist, Finding, Level
from spotkeeper.drain.model.requests import PodReport
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import Api
from spotkeeper.nodes import inventory
from spotkeeper.operate import assumptions, enrolment, survey, timeline
from spotkeeper.operate.clusters import Login
from spotkeeper.operate.stack import Stack
from spotkeeper.operate.timeline import Moment
from spotkeeper.values import Json, Value

LOOK_SECONDS = 1
UNHEARD_SECONDS = 30


class Report(Value):
    instance_id: str
    pool: str
    passed: bool
    problems: tuple[str, ...]
    replacement: str
    timeline: tuple[Moment, ...]
    pods: tuple[PodReport, ...]
    assumptions: tuple[Finding, ...]


@dataclass(frozen=True)
class Target:
    pool: Pool
    instance: Instance
    api: Api | None  # None where the user cannot enter the cluster


def choose(stack: Stack, login: Login, name: str) -> Target:
    """Refuses a drill that would only do harm. Changes nothing."""
    pools = survey.read_all(stack)
    id = timeline.instance_named(name, pools, login)
    pool = next((pool for pool in pools if pool.managed and id in {*pool.members, *pool.departures}), None)
    if pool is None or id not in pool.instances:
        raise SpotkeeperError(f"{id} is in no managed group: see `spotkeeper status`")
    read, unread = survey.with_launchpads([pool])
    if unread:
        raise unread[pool.name]
    pool = read[0]
    refusals = (
        (pool.has_notice or id in pool.departures or pool.ledger.moves, "a node of it is leaving already"),
        (pool.settings.dry_run, "dry-run is on, so the node would not be drained"),
        (pool.ledger.failure, "it is short of capacity"),
        (pool.buyer[0] is Strategy.NOBODY, pool.buyer[1]),
        (pool.instances[id].state != "running", f"{id} is not running"),
        (not pool.cluster, "no tag names its cluster"),
    )
    if why := next((why for applies, why in refusals if applies), ""):
        raise SpotkeeperError(f"no drill in {pool.name} now: {why}")
    found = [
        *functions.ask(
            stack.functions["drain"],
            Checklist(clusters=(pool.cluster,), members={pool.cluster: {pool.name: (id,)}}),
        ),
        *functions.ask(stack.functions["compensate"], Checklist(pools=(pool.name,))),
    ]
    # A second handler is no reason to refuse: it never hears of a drill.
    if failed := [each for each in found if each.level is Level.FAILURE and each.check != "second-handler"]:
        raise SpotkeeperError(
            f"no drill, since it would fail: {failed[0].function}: {failed[0].message}; {failed[0].fix}"
        )
    api = None
    with suppress(SpotkeeperError):
        api = login.enter(pool.cluster)
    return Target(pool, pool.instances[id], api)


def warning_event(stack: Stack, instance: Instance, at: float) -> Json:
    """Sent to the functions directly, since only AWS may put an event of aws.ec2 on the bus."""
    return {
        "version": "0",
        "id": str(uuid4()),
        "detail-type": "EC2 Spot Instance Interruption Warning",
        "source": "aws.ec2",
        "account": stack.account,
        "time": datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "region": stack.region,
        "resources": [f"arn:{stack.partition}:ec2:{instance.zone}:instance/{instance.id}"],
        "detail": {"instance-id": instance.id, "instance-action": "terminate"},
    }


class Drill:
    def __init__(self, stack: Stack, target: Target, tell: Callable[[Moment], None]) -> None:
        self._stack, self._target, self._tell = stack, target, tell
        self._id, self._pool = target.instance.id, target.pool
        self._sent_at = 0.0
        self._departure: Departure | None = None
        self._seen: dict[str, tuple[float, str]] = {}  # the steps that the table does not record
        self._told: set[str] = set()
        self._new: Instance | None = None

    def run(self, notice: float) -> Report:
        if not self._pool.group.eks_managed:
            enrolment.tag_instances([self._id])  # so that the stack may end it, should we be stopped
        self._sent_at = time.time()
        event = warning_event(self._stack, self._target.instance, self._sent_at + notice - NOTICE_SECONDS)
        for name in ("drain", "compensate"):
            messages.start_function(self._stack.functions[name], event)
        while not self._is_over():
            time.sleep(LOOK_SECONDS)
            try:
                self._look()
            except AwsError as error:
                if error.refused and not error.busy:
                    raise
        return self._report()

    def _is_over(self) -> bool:
        departure, now = self._departure, time.time()
        if departure is None:
            if now > self._sent_at + UNHEARD_SECONDS:
                raise SpotkeeperError(
                    "the functions recorded no notice: run `spotkeeper doctor`, and read their logs"
                )
            return False
        replaced = ("ready" if self._target.api else "running") in self._seen
        hopeless = not self._pool.settings.compensate or (departure.failure and not self._new)
        gone = departure.cleared_at or departure.closed_at
        return bool(gone and (replaced or hopeless)) or now > (departure.deadline or 0) + JOIN_SECONDS

    def _look(self) -> None:
        table = self._stack.table
        latest = table.departures(self._pool.name).get(self._id) or next(
            reversed(table.history(self._id)), None
        )
        if latest is None or latest.deadline is None or (latest.closed_at or inf) < self._sent_at:
            return
        self._departure = latest
        if time.time() >= latest.deadline and "ended" not in self._seen:
            self._end()
        self._follow_replacement(latest)
        for moment in self._moments(latest):
            if moment.step not in self._told and self._sent_at + moment.seconds <= time.time() + 0.1:
                self._told.add(moment.step)
                self._tell(moment)

    def _end(self) -> None:
        try:
            instances.terminate(self._id)
            how = "terminated, as EC2 would"
        except AwsError as error:
            if error.busy or not error.refused:
                raise
            how = f"left to the stack, which terminates it {endings.OUTLIVED_SECONDS} s later: {error.code}"
        self._seen["ended"] = (time.time(), how)

    def _follow_replacement(self, departure: Departure) -> None:
        if "ready" in self._seen:
            return
        spares = self._stack.table.ledger(self._pool.name).spares.values()
        spare = next((each for each in spares if each.replaces == self._id), None)
        if spare:
            self._seen.setdefault(
                "bought", (spare.bought_at, f"{spare.market} {spare.instance_type} in {spare.zone}")
            )
        id = departure.replacement or (spare and spare.id) or self._launched_by_a_group()
        self._new = instances.read_instances([id] if id else []).get(id or "") or self._new
        if self._new and self._new.state == "running":
            self._seen.setdefault("running", (time.time(), self._new.id))
        if self._new and (api := self._target.api):
            with suppress(SpotkeeperError):
                node = inventory.nodes_of(api, [self._new.id]).get(self._new.id)
                if node and inventory.takes_pods(node):
                    self._seen["ready"] = (time.time(), f"{node['metadata']['name']} takes pods")

    def _launched_by_a_group(self) -> str:
        if self._pool.buyer[0] is Strategy.WE and not (self._departure and self._departure.failure):
            return ""
        names = filter(None, (self._pool.name, self._pool.settings.fallback_group))
        members = {id for group in map(groups.read_group, names) if group for id in group.members}
        others = instances.read_instances(members - self._pool.group.members.keys()).values()
        return next((each.id for each in others if each.alive and each.launched_at >= int(self._sent_at)), "")

    def _moments(self, departure: Departure) -> list[Moment]:
        """Counted from when the notice was sent, whatever its date."""
        seen = ((at, step, detail) for step, (at, detail) in self._seen.items())
        return timeline.moments(replace(departure, noticed_at=self._sent_at, closed_at=None), *seen)

    def _report(self) -> Report:
        departure, pool = self._departure, self._pool
        assert departure is not None
        wanted = "ready" if self._target.api else "running"
        problems = (
            (not departure.cordoned_at, "the node was never cordoned"),
            (endings.missed_deadline(departure), "the node was not empty by the deadline"),
            (departure.cut_off, f"pods stopped with nothing serving in their place: {departure.cut_off}"),
            (not departure.cleared_at, "the instance was not seen to end"),
            (
                pool.settings.compensate and wanted not in self._seen,
                f"no replacement became {wanted}{f': {departure.failure}' * bool(departure.failure)}",
            ),
        )
        found = tuple(problem for applies, problem in problems if applies)
        progress = self._stack.table.progress(self._id)
        moments = self._moments(departure)
        return Report(
            instance_id=self._id,
            pool=pool.name,
            passed=not found,
            problems=found,
            replacement=self._new.id if self._new else "",
            timeline=tuple(moments),
            pods=progress.pods if progress else (),
            assumptions=tuple(assumptions.check(pool, self._target.instance, self._new, moments)),
        )
