"""Each workload's share as it stands, declared against actual."""

from collections import Counter
from collections.abc import Mapping

from spotkeeper.kube.model.objects import grouped
from spotkeeper.shares.model.revisions import Revision, Snapshot
from spotkeeper.shares.model.shares import Declared, Share
from spotkeeper.shares.policy import slots
from spotkeeper.values import Market


def shares_of(snapshot: Snapshot, notes: Mapping[str, str | None]) -> list[Share]:
    """One share for each workload, its revisions summed. `notes` are by revision."""
    workloads = grouped(snapshot.revisions, lambda each: (each.namespace, each.name, each.kind))
    return [_share(workloads[key], snapshot, notes) for key in sorted(workloads)]


def _share(revisions: list[Revision], snapshot: Snapshot, notes: Mapping[str, str | None]) -> Share:
    newest = max(revisions, key=lambda each: each.replica_set.revision.zfill(20) if each.replica_set else "")
    declared = newest.declared if isinstance(newest.declared, Declared) else None
    good = [(each.declared, each.replicas) for each in revisions if isinstance(each.declared, Declared)]
    on_demand = sum(slots.on_demand_target(*each) for each in good)
    actual = Counter(snapshot.market(pod.node) for revision in revisions for pod in revision.pods)
    return Share(
        namespace=newest.namespace,
        kind=newest.kind,
        name=newest.name,
        spot_percent=declared.spot_percent if declared else None,
        min_on_demand=declared.min_on_demand if declared else 0,
        spot_target=sum(replicas for _, replicas in good) - on_demand,
        on_demand_target=on_demand,
        spot=actual[Market.SPOT],
        on_demand=actual[Market.ON_DEMAND],
        unknown=actual[None],
        note=max(notes.get(each.uid) or "" for each in revisions) if declared else str(newest.declared),
    )
