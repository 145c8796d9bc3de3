"""Keeping each workload at its share. A released pod is the whole record of a move, so any run can end it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from spotkeeper.drain.api import pods
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.shares import store as table
from spotkeeper.shares.api.revisions import BlockingCache, mark_node, mark_pod, read_deployment, read_survey
from spotkeeper.shares.model.revisions import Revision, Survey
from spotkeeper.shares.model.shares import Attempt, Declared, Share
from spotkeeper.shares.policy import moves as policy
from spotkeeper.telemetry import Metric, log, measure

SHORTEST_REST = 0.5
LEAST_SECONDS = 5  # a run that starts late still does some of its work
MOST_MOVING = 50  # in one cluster; no further workload starts a move above this


def read_shares(api: Api) -> list[Share]:
    """Declared against actual, and why they differ. Writes nothing."""
    survey = read_survey(api)
    planner = policy.Planner(survey, BlockingCache(api, survey))
    notes = {
        cohort.uid: policy.hindrance(cohort, survey)
        or planner.plan(cohort, cohort.declared, read_deployment(api, cohort)).note
        for cohort in survey.cohorts
        if isinstance(cohort.declared, Declared) and policy.surplus(cohort, cohort.declared, survey)
    }
    return policy.report(survey, notes)


def keep_shares(api: Api, cluster: str, until: float) -> list[Share]:
    """Follows its moves until they end or `until` comes. With none to follow it returns at once."""
    stop_at = max(until, time.time() + LEAST_SECONDS)
    survey = read_survey(api)
    for host in survey.hosts.values() if survey.webhook else ():
        if time.time() < stop_at:
            with _isolated(cluster, f"node {host.name}"):
                mark_node(api, host)
    cohorts = survey.cohorts
    notes: dict[str, str] = {}
    while True:
        # Reading takes no more than a fifth of the time, however large the cluster.
        rest = max(SHORTEST_REST, 4 * survey.took)
        busy = _Pass(api, cluster, survey, notes, stop_at).run()
        if not busy or time.time() + rest > until:
            break
        time.sleep(rest)
        survey = read_survey(api, busy)
        cohorts = [cohort for cohort in cohorts if cohort.namespace not in busy] + list(survey.cohorts)
    shares = policy.report(replace(survey, cohorts=cohorts), notes)
    _tell(cluster, shares)
    return shares


class _Pass:
    def __init__(self, api: Api, cluster: str, survey: Survey, notes: dict[str, str], stop_at: float) -> None:
        self._api, self._cluster, self._survey = api, cluster, survey
        self._notes, self._stop_at = notes, stop_at
        self._planner = policy.Planner(survey, BlockingCache(api, survey))
        self._moving = sum(len(cohort.released) for cohort in survey.cohorts)

    def run(self) -> set[str]:
        """The namespaces in which a move is open."""
        busy = set()
        for cohort in sorted(self._survey.cohorts, key=lambda cohort: not cohort.released):
            if time.time() < self._stop_at:
                self._notes.pop(cohort.uid, None)
                with _isolated(self._cluster, str(cohort)):
                    if self._tend(cohort):
                        busy.add(cohort.namespace)
        return busy

    def _tend(self, cohort: Revision) -> bool:
        busy = bool(policy.moving(cohort, self._survey))
        if busy:
            self._finish(cohort)
        if isinstance(cohort.declared, str):
            return busy
        # First, because admit chooses a successor's side by these labels.
        for pod, seat in policy.corrections(cohort, cohort.declared, self._survey):
            if time.time() > self._stop_at:
                return busy
            mark_pod(self._api, pod, seat)
        if drift := abs(policy.surplus(cohort, cohort.declared, self._survey)):
            if hindrance := policy.hindrance(cohort, self._survey):
                self._notes[cohort.uid] = hindrance
            elif self._moving < MOST_MOVING:
                return self._start(cohort, cohort.declared, drift)
        return busy

    def _start(self, cohort: Revision, declared: Declared, drift: int) -> bool:
        last = table.read_attempt(self._key(cohort))
        attempt = policy.next_attempt(last, drift, self._survey.at)
        if not isinstance(attempt, Attempt):
            wait = max(attempt - time.time(), 0)
            self._notes[cohort.uid] = f"the last move has not helped; the next is in {wait:.0f} s"
            return False
        move = self._planner.plan(cohort, declared, read_deployment(self._api, cohort))
        self._notes[cohort.uid] = move.note
        # Of two runs that overlap, only one gets to write this.
        if not move.pods or not table.write_attempt(
            self._key(cohort), replace(attempt, at=time.time()), last
        ):
            return False
        for pod in move.pods:
            if move.deployment and cohort.replica_set:
                keep_until = time.time() + policy.move_seconds(cohort)
                pods.release(self._api, pod, cohort.replica_set, move.deployment, keep_until)
            else:
                pods.evict(self._api, pod)
            self._moving += 1
            log.info("share_move", extra={"cluster": self._cluster, "pod": str(pod), "reason": move.note})
        return True

    def _finish(self, cohort: Revision) -> None:
        moving, deployment = policy.moving(cohort, self._survey), read_deployment(self._api, cohort)
        reasons = (policy.reason_to_undo(pod, cohort, deployment, self._survey.at) for pod in moving)
        if reason := next(filter(None, reasons), None):
            for pod in moving:
                pods.give_back(self._api, pod)
                log.info(
                    "share_move_undone", extra={"cluster": self._cluster, "pod": str(pod), "reason": reason}
                )
            return
        relieved = policy.relieved(cohort, self._survey)
        with suppress(pods.BudgetRefusal):  # the budget may not have counted the successor yet
            for pod in relieved:
                pods.evict(self._api, pod)
            if relieved == moving and isinstance(cohort.declared, Declared):
                self._close(cohort, cohort.declared)

    def _close(self, cohort: Revision, declared: Declared) -> None:
        """Clear the record of a move that reached the target, so that the next drift need not wait."""
        if not policy.surplus(cohort, declared, self._survey):
            key = self._key(cohort)
            table.write_attempt(key, Attempt(time.time(), 0, 0), table.read_attempt(key))

    def _key(self, cohort: Revision) -> str:
        return f"{self._cluster}#{cohort.uid}"


@contextmanager
def _isolated(cluster: str, subject: str) -> Iterator[None]:
    """One workload's trouble never stops the others, unless the cluster itself is out of reach."""
    try:
        yield
    except SpotkeeperError as error:
        status = error.status if isinstance(error, ClusterError) else None
        if status == 0:
            raise
        if status != 404:  # it went while we worked
            log.warning("share_error", extra={"cluster": cluster, "reason": f"{subject}: {error}"})


def _tell(cluster: str, shares: list[Share]) -> None:
    for share in shares:
        if share.note:
            where = {"cluster": cluster, "workload": f"{share.namespace}/{share.name}"}
            log.info("share_not_met", extra={**where, "reason": share.note})
    if declared := [share for share in shares if share.spot_percent is not None]:
        target, actual = sum(share.spot_target for share in declared), sum(share.spot for share in declared)
        measure({Metric.SPOT_PODS_TARGET: target, Metric.SPOT_PODS_ACTUAL: actual}, cluster=cluster)
