"""Reconcile's part in a notice that finds the table down: compensate cannot tell whether it may act."""

from functools import partial

from spotkeeper.capacity import notices
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.unrecorded import detach_unrecorded
from spotkeeper.nodes.clusters import Clusters
from spotkeeper.nodes.specs import read_spec


def detach(context: Context, clusters: Clusters, instance_id: str, pool: str) -> None:
    if home := context.clock.retry(partial(notices.locate, context, instance_id, pool)):
        home = home.with_spec(partial(read_spec, context, clusters))
        detach_unrecorded(context, instance_id, home, "the state table cannot be read")
