"""Refusing a deployment that would have two stacks serve one cluster, or would abandon a connected one.

CloudFormation asks before it creates or changes the other functions.
"""

from collections.abc import Iterable, Sequence

from spotkeeper.aws import custom_resource
from spotkeeper.aws.session import Aws
from spotkeeper.aws.table import Table
from spotkeeper.capacity.model.served import ALL, PARAMETER, Served
from spotkeeper.capacity.providers.stacks import Deployed, read_stacks
from spotkeeper.capacity.store import Store
from spotkeeper.errors import SpotkeeperError
from spotkeeper.values import Json, some


def preflight(aws: Aws, table: str, request: Json) -> None:
    """With no reply a stack hangs until its timeout, so one is sent whatever happens."""
    reason = "the check stopped on an error, which is in preflight's log"
    try:
        if request["RequestType"] == "Delete":
            reason = ""
        else:
            wanted = Served.parse(request["ResourceProperties"][PARAMETER])
            connected = _connected(Store(Table(aws, table)))
            reason = objection(request["StackId"], wanted, read_stacks(aws), connected)
    except SpotkeeperError as error:
        reason = f"could not check {PARAMETER}: {error}"
    finally:
        custom_resource.reply(request, reason)


def objection(own_id: str, wanted: Served, stacks: Sequence[Deployed], connected: Iterable[str]) -> str:
    if any(each.id == own_id and "ROLLBACK" in each.status for each in stacks):
        return ""  # no other stack was let in meanwhile, and a rollback that fails leaves its stack stuck
    if any(name.lower() == ALL for name in wanted.names or ()):
        return f"{PARAMETER} is either {ALL} or a list of names, not both"
    for other in (each for each in stacks if each.id != own_id):
        if shared := wanted & other.served:
            return f"{_serves(other, shared)} already. Give each stack its own {PARAMETER}."
        if shared := wanted & other.before:
            return f"{_serves(other, shared)} until its update succeeds. Deploy again after that."
    if dropped := sorted(name for name in connected if name not in wanted):
        return (
            f"{PARAMETER} leaves out {some(dropped)}, which this stack protects. "
            "First run `spotkeeper connect CLUSTER --undo` for each."
        )
    return ""


def _serves(stack: Deployed, clusters: Served) -> str:
    """Short, since CloudFormation's reply is."""
    return f"The stack {stack.name} serves {some(sorted(clusters.names)) if clusters.names else clusters}"


def _connected(store: Store) -> set[str]:
    pools = (each.cluster for each in store.enrolments().values() if each.gone_at is None)
    return {*pools, *store.whole_clusters(), *(each.cluster for each in store.departures().values())} - {""}
