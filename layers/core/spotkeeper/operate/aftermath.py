"""What `connect --undo` would do or leave behind that matters, told before it asks."""

from collections.abc import Iterator, Sequence

from spotkeeper.kube.client import Api
from spotkeeper.nodes import labels
from spotkeeper.values import some


def warnings(api: Api, roomy: Sequence[str]) -> Iterator[str]:
    if workloads := sorted(set(labels.requiring_market(api))):
        yield (
            "These require a node label of spotkeeper's, which new nodes will lack, so their pods may stay "
            f"Pending: {some(workloads, 40)}."
        )
    if roomy:
        yield f"These first shrink to their size, by draining the nodes of their headroom: {some(roomy)}."
