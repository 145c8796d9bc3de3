"""Choosing a new pod's side. Whatever goes wrong, the pod is admitted."""

import hmac
import random
import time
from functools import lru_cache

from spotkeeper.aws.secrets import read_secret
from spotkeeper.aws.session import AwsError, client
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import Api
from spotkeeper.nodes.access import enter, explain
from spotkeeper.shares import store as table
from spotkeeper.shares.api.counts import Scaling, first_ordinal, read_census, read_revision
from spotkeeper.shares.api.webhook import webhook_path
from spotkeeper.shares.model.shares import SIDE_LABEL, SPOT_PERCENT, BadShare, Counts, Declared, Slot
from spotkeeper.shares.policy.admission import Owner, Request, allow, patch_for
from spotkeeper.shares.policy.slots import ordinal_of, read_declared, seat_for, side_at
from spotkeeper.telemetry import log
from spotkeeper.values import Json

SECRET_SECONDS = 300
READ_SECONDS = 1.5  # with the client's second try, this leaves time to answer


def prepare() -> None:
    """Build the clients as the process starts, not while a pod waits. This opens no connection."""
    client("dynamodb", 1, 0)
    client("secretsmanager", 3, 0)
    client("eks", 3, 0)
    client("sts")


def is_authentic(secret_arn: str, cluster: str, given: str) -> bool:
    expected = webhook_path(_secret(secret_arn, time.time() // SECRET_SECONDS), cluster).rpartition("/")[2]
    return hmac.compare_digest(expected.encode(), given.encode())


@lru_cache(maxsize=1)
def _secret(arn: str, _period: float) -> str:
    return read_secret(arn)


def admit(cluster: str, request: Request) -> Json:
    pod, owner = request.object, request.object.owner
    # A pod that has a side is the copy of an admitted one, as from a backup.
    if SPOT_PERCENT not in pod.metadata.labels or SIDE_LABEL in pod.metadata.labels:
        return allow(request)
    where = {"cluster": cluster, "namespace": request.namespace, "owner": owner.name if owner else None}
    try:
        declared = read_declared(pod.metadata.labels, pod.metadata.annotations)
        if pod.spec.node_name or (owner and owner.kind == "DaemonSet"):
            raise BadShare(f"{SPOT_PERCENT} has no effect on a pod that is tied to its node")
        return allow(request, patch_for(pod, _seat(cluster, request, declared)))
    except SpotkeeperError as error:
        log.warning("pod_not_placed", extra={**where, "reason": str(error)})
        # Warnings reach the cluster's users, who have no need of our account's details.
        cause = (
            str(error) if isinstance(error, BadShare) else "spotkeeper could not choose a side; see its log"
        )
        return allow(request, warning=cause)


def _seat(cluster: str, request: Request, declared: Declared) -> Slot:
    owner = request.object.owner
    if owner and owner.api_version == "apps/v1":
        try:
            if owner.kind == "ReplicaSet":
                return _replica_seat(_enter(cluster), cluster, request, owner, declared)
            if owner.kind == "StatefulSet":
                return _ordinal_seat(_enter(cluster), request, owner, declared)
        except BadShare:
            raise
        except SpotkeeperError as error:
            log.warning("workload_unreadable", extra={"cluster": cluster, "reason": explain(cluster, error)})
    # Taking turns still gives the split among new pods, though it knows nothing of those that are gone.
    fellows = owner.uid if owner else f"{request.namespace}#{declared.spot_percent}#{declared.min_on_demand}"
    turn = 0 if request.dry_run else table.next_turn(f"{cluster}#{fellows}", time.time())
    return Slot(side_at(declared, turn + 1))


def _enter(cluster: str) -> Api:
    return enter(cluster).within(READ_SECONDS)


def _ordinal_seat(api: Api, request: Request, owner: Owner, declared: Declared) -> Slot:
    ordinal = ordinal_of(request.object.metadata.name)
    if ordinal is None:
        raise BadShare("the name of a StatefulSet's pod must end in its ordinal")
    return Slot(side_at(declared, ordinal - first_ordinal(api, request.namespace, owner.name) + 1))


def _replica_seat(api: Api, cluster: str, request: Request, owner: Owner, declared: Declared) -> Slot:
    revision = read_revision(api, request.namespace, owner.name)
    if request.dry_run:
        return seat_for(declared, read_census(api, revision), 0)
    try:
        census, turn = _take_turn(api, f"{cluster}#{owner.uid}", revision)
    except AwsError as error:
        log.warning("table_unavailable", extra={"cluster": cluster, "reason": str(error)})
        census = read_census(api, revision)
        turn = random.randrange(revision.round.vacancies(census))  # right on average, and for a lone pod
    if revision.round.refused:
        # Any run of as many turns as there are vacancies covers each once, however many were wasted before.
        turn %= revision.round.vacancies(census)
    return seat_for(declared, census, turn)


def _take_turn(api: Api, workload: str, revision: Scaling) -> tuple[Counts, int]:
    """Pods created together share one census and differ by their turn, so none waits for another."""
    round_ = revision.round
    if not round_.full and (joined := table.join_round(workload, time.time(), round_)):
        return joined
    census = read_census(api, revision)
    if table.open_round(workload, time.time(), round_, census):
        return census, 0
    return table.join_round(workload, time.time(), round_) or (census, 0)
