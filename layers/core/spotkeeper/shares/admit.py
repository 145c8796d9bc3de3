"""Choosing a new pod's market. Whatever goes wrong, the pod is admitted."""

import random
from collections.abc import Callable

from spotkeeper.aws.session import AwsError
from spotkeeper.aws.table import Table
from spotkeeper.clock import Clock
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import Api
from spotkeeper.kube.model.markets import market_of
from spotkeeper.kube.model.pods import HASH_LABEL, ordinal_of
from spotkeeper.shares import store
from spotkeeper.shares.api.counts import first_ordinal, has_karpenter, read_counts, read_pins, read_round
from spotkeeper.shares.model.shares import SIDE_LABEL, SPOT_PERCENT, BadShare, Counts, Declared, Round, Slot
from spotkeeper.shares.policy.admission import AdmissionRequest, allow
from spotkeeper.shares.policy.slots import market_at, read_declared, slot_for
from spotkeeper.shares.policy.steering import patch_for
from spotkeeper.telemetry import log
from spotkeeper.values import Json

READ_SECONDS = 1.5  # with the client's second try, this leaves time to answer


def admit(
    enter: Callable[[str], Api],
    table: Table,
    clock: Clock,
    cluster: str,
    request: AdmissionRequest,
    explain: Callable[[str, Exception], str],
) -> Json:
    """`explain` words the log's line about a cluster that cannot be read."""
    pod, owner, namespace = request.object, request.object.owner, request.namespace

    def by_owner(api: Api, declared: Declared, karpenter: bool) -> list[Json] | None:
        if not owner or owner.api_version != "apps/v1" or owner.kind not in ("ReplicaSet", "StatefulSet"):
            return None
        if owner.kind == "StatefulSet":
            return patch_for(pod, _by_ordinal(api, request, owner.name, declared), karpenter)
        round_ = read_round(api, namespace, owner.name)
        if request.dry_run:
            return patch_for(pod, slot_for(declared, read_counts(api, round_), 0), karpenter)
        template_hash = pod.metadata.labels.get(HASH_LABEL)
        pins = read_pins(api, namespace, template_hash, clock.now()) if karpenter and template_hash else []
        counts, turn = _take_turn(api, table, clock, cluster, owner.uid, round_)
        slot = slot_for(declared, counts, turn)
        succeeds = turn < len(pins) and market_of(pins[0].selector) is slot.market
        return patch_for(pod, slot, karpenter, pins[0].selector if succeeds else None)

    def steer(declared: Declared) -> list[Json]:
        karpenter = False
        try:
            api = enter(cluster).within(READ_SECONDS)
            karpenter = has_karpenter(api)
            if patch := by_owner(api, declared, karpenter):
                return patch
        except BadShare:
            raise
        except SpotkeeperError as error:
            log.warning("workload_unreadable", extra={"cluster": cluster, "reason": explain(cluster, error)})
        # Taking turns still gives the split among new pods, though it knows nothing of those that are gone.
        fellows = owner.uid if owner else f"{namespace}#{declared.spot_percent}#{declared.min_on_demand}"
        turn = 0 if request.dry_run else store.next_turn(table, f"{cluster}#{fellows}", clock.now())
        return patch_for(pod, Slot(market_at(declared, turn + 1)), karpenter)

    # A pod that has its label is the copy of an admitted one, as from a backup.
    if SPOT_PERCENT not in pod.metadata.labels or SIDE_LABEL in pod.metadata.labels:
        return allow(request)
    try:
        declared = read_declared(pod.metadata.labels, pod.metadata.annotations)
        if pod.spec.node_name or (owner and owner.kind == "DaemonSet"):
            raise BadShare(f"{SPOT_PERCENT} has no effect on a pod that is tied to its node")
        return allow(request, steer(declared))
    except SpotkeeperError as error:
        where = {"cluster": cluster, "namespace": namespace, "owner": owner.name if owner else None}
        log.warning("pod_not_placed", extra={**where, "reason": str(error)})
        # Warnings reach the cluster's users, who have no need of our account's details.
        vague = "spotkeeper could not choose a market; see its log"
        return allow(request, warning=str(error) if isinstance(error, BadShare) else vague)


def _by_ordinal(api: Api, request: AdmissionRequest, stateful_set: str, declared: Declared) -> Slot:
    ordinal = ordinal_of(request.object.metadata.name)
    if ordinal is None:
        raise BadShare("the name of a StatefulSet's pod must end in its ordinal")
    return Slot(market_at(declared, ordinal - first_ordinal(api, request.namespace, stateful_set) + 1))


def _take_turn(
    api: Api, table: Table, clock: Clock, cluster: str, uid: str, round_: Round
) -> tuple[Counts, int]:
    """Pods created together share their counts and differ by their turn, so none waits for another."""
    workload = f"{cluster}#{uid}"
    try:
        joined = None if round_.full else store.join_round(table, workload, clock.now(), round_)
        counts = joined[0] if joined else read_counts(api, round_)
        if not (joined or store.open_round(table, workload, clock.now(), round_, counts)):
            joined = store.join_round(table, workload, clock.now(), round_)
        counts, turn = joined or (counts, 0)
    except AwsError as error:
        log.warning("table_unavailable", extra={"cluster": cluster, "reason": str(error)})
        counts = read_counts(api, round_)
        turn = random.randrange(round_.vacancies(counts))  # right on average, and for a lone pod
    # Any run of as many turns as there are vacancies covers each once, however many were wasted before.
    return counts, turn % round_.vacancies(counts) if round_.refused else turn
