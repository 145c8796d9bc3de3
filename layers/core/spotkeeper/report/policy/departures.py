"""Counting departures, and what their workloads lost."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from spotkeeper.capacity.model.departures import RECLAIMS
from spotkeeper.history.model import Day, Entry
from spotkeeper.losses import Loss
from spotkeeper.report.model import DepartureCounts, Period, WorkloadRow
from spotkeeper.values import NOTICE_SECONDS


class Hit(NamedTuple):
    """One workload's loss to the nodes whose notices came together."""

    at: float
    losses: list[Loss]

    # Each node's count runs through the same seconds, so these are not added up.
    @property
    def seconds_short(self) -> float:
        return max(loss.seconds_short for loss in self.losses)

    @property
    def seconds_down(self) -> float:
        return max(loss.seconds_at_zero for loss in self.losses)


Hits = dict[tuple[str, str, str, str], list[Hit]]  # by cluster, namespace, kind and name


def entries_in(period: Period, days: Iterable[Day]) -> list[Entry]:
    """One whose closing was cut short, and done again after midnight, may be in two days."""
    last = {(entry.at, entry.instance_id): entry for day in days for entry in day.entries}
    return [last[key] for key in sorted(last) if period.start <= key[0] < period.end]


def is_interruption(entry: Entry) -> bool:
    return entry.cause in RECLAIMS and not entry.drill


def tally(entries: Sequence[Entry]) -> DepartureCounts:
    seen = [entry.lost for entry in entries if entry.lost is not None]
    harmful = sum(map(bool, seen))
    return DepartureCounts(
        nodes=len(entries),
        harmless=len(seen) - harmful,
        harmful=harmful,
        unknown=len(entries) - len(seen),
        outages=sum(lost.outages for lost in seen),
        outages_avoided=sum(entry.spared for entry in entries),
    )


def hits_of(entries: Iterable[Entry]) -> Hits:
    """The entries come oldest first."""
    found: Hits = defaultdict(list)
    for entry in entries:
        for loss in entry.lost.workloads if entry.lost else ():
            hits = found[entry.cluster, loss.namespace, loss.kind, loss.name]
            if not hits or entry.at > hits[-1].at + NOTICE_SECONDS:
                hits.append(Hit(entry.at, []))
            hits[-1].losses.append(loss)
    return found


def workload_rows(found: Hits) -> list[WorkloadRow]:
    rows = []
    for (cluster, namespace, kind, name), hits in sorted(found.items()):
        losses = [loss for hit in hits for loss in hit.losses]
        row = WorkloadRow(
            cluster=cluster,
            namespace=namespace,
            kind=kind,
            name=name,
            times=len(hits),
            seconds_short=round(sum(hit.seconds_short for hit in hits), 1),
            seconds_down=round(sum(hit.seconds_down for hit in hits), 1),
            replica_seconds=round(sum(loss.replica_seconds for loss in losses), 1),
            pods_killed=sum(loss.killed for loss in losses),
            jobs_unfinished=sum(loss.unfinished for loss in losses),
            at_least=any(loss.still_short for loss in losses),
        )
        rows.append(row)
    return sorted(rows, key=lambda x: (-x.seconds_down, -x.pods_killed - x.jobs_unfinished, -x.seconds_short))
