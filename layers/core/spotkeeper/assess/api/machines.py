"""What EC2 adds to a snapshot: each node's market, when it was launched, and its price."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from spotkeeper.assess.model.snapshot import MachineFacts, Snapshot
from spotkeeper.values import Market, Offering

if TYPE_CHECKING:  # most assessments do without botocore
    from spotkeeper.aws.session import Aws

REGION = "topology.kubernetes.io/region"


def region_of(snapshot: Snapshot) -> str | None:
    """None unless a node is an EC2 instance."""
    return next(
        (n.labels[REGION] for n in snapshot.nodes.values() if n.instance_id and REGION in n.labels), None
    )


def read(aws: Aws, snapshot: Snapshot) -> dict[str, MachineFacts]:
    from spotkeeper.capacity.providers.instances import read_instances

    names = {node.instance_id: name for name, node in snapshot.nodes.items() if node.instance_id}
    return {
        names[id]: MachineFacts(
            each.market, each.launched_at, offering=Offering(each.instance_type, each.zone)
        )
        for id, each in read_instances(aws, names).items()
    }


def priced(aws: Aws, machines: Mapping[str, MachineFacts]) -> dict[str, MachineFacts]:
    from spotkeeper.aws.prices import spot_prices

    on_spot = (each.offering for each in machines.values() if each.market is Market.SPOT)
    types = sorted({offering.instance_type for offering in on_spot if offering})
    prices = spot_prices(aws, types) if types else {}
    return {
        name: replace(each, price=prices.get(each.offering) if each.offering else None)
        for name, each in machines.items()
    }
