"""Assessing a cluster: read it, ask EC2 where that is possible, and simulate each loss."""

from __future__ import annotations

import gc
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from spotkeeper.assess.api import cluster, machines, workers
from spotkeeper.assess.model.report import Assessment
from spotkeeper.assess.model.snapshot import MachineFacts, Snapshot
from spotkeeper.assess.model.terms import AssessmentTerms
from spotkeeper.assess.policy import assessment
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import Api
from spotkeeper.settings import Settings

if TYPE_CHECKING:
    from spotkeeper.aws.session import Aws

    LogIn = Callable[[str], Aws | None]  # to a region; None without credentials

MANY_PODS = 5000  # from which a second process pays


def assess(
    api: Api,
    terms: AssessmentTerms,
    log_in: LogIn | None = None,
    settings: Mapping[str, Settings] | None = None,
    *,
    may_fork: bool = False,
) -> Assessment:
    """`settings` are those of each instance's pool."""
    gc.disable()  # a snapshot has no cycles, and walking a large one as it grows takes seconds
    try:
        snapshot = cluster.read(api, terms.namespaces)
    finally:
        gc.freeze()
        gc.enable()
    known, trouble = _ask_ec2(snapshot, log_in)
    for name, node in snapshot.nodes.items():
        if own := (settings or {}).get(node.instance_id):
            known[name] = replace(known.get(name, MachineFacts()), grace_seconds=own.grace_seconds)
    side_by_side = workers.side_by_side if may_fork and len(snapshot.pods) > MANY_PODS else None
    report = assessment.assess(replace(snapshot, machines=known), terms, side_by_side)
    return replace(report, notes=(*report.notes, *trouble))


def _ask_ec2(snapshot: Snapshot, log_in: LogIn | None) -> tuple[dict[str, MachineFacts], list[str]]:
    known, what = dict(snapshot.machines), "markets, launch times or prices"
    try:
        if log_in and (region := machines.region_of(snapshot)) and (aws := log_in(region)):
            known |= machines.read(aws, snapshot)
            what = "prices"
            known = machines.priced(aws, known)
    except SpotkeeperError as error:
        return known, [f"EC2 gave no {what}: {error}"]
    return known, []
