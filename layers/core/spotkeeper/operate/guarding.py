"""The guard's part of `connect`: a test call and then the registration, and the nodes that it covers."""

import json
from collections.abc import Iterator
from shlex import join

import tenacity

from spotkeeper.aws.table import typed
from spotkeeper.capacity.store import all_nodes_item
from spotkeeper.checks import guard as checks
from spotkeeper.checks import trial
from spotkeeper.checks.access import connect_again
from spotkeeper.checks.findings import Check, Cover, Finding, failure
from spotkeeper.guard.registration import guard_manifest
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.nodes import inventory
from spotkeeper.operate import manifests
from spotkeeper.operate.enrolment import Edit
from spotkeeper.operate.stack import Stack, pooled

UPTAKE_SECONDS = 30  # for an API server to use a new registration
TRIES = 4  # of a call that fails: the first may meet a cold start, or a small account's throttle


def try_out(api: Api, cluster: str, url: str) -> list[Finding]:
    """The API server makes the call, so this tries the very way that evictions will take."""
    registration = trial.manifest(url)
    try:
        manifests.apply(api, registration)
        said = _call(api)
    finally:
        list(manifests.remove(api, registration))
    if trial.ANSWER in said:
        return []
    cause = said.replace(url.rpartition("/")[2], "SECRET") or "the API server never made it"
    fix = (
        "see that the API server can reach the stack's GuardUrl, that Lambda does not throttle the guard, "
        f"and what its log says; then {connect_again(cluster)}"
    )
    if ".amazonaws.com.cn/" in url:
        fix = f"in China the account needs an ICP licence, or the stack EnableGuard=false; with one, {fix}"
    return [failure(Check.GUARD, f"the test call to the guard failed: {cause}", fix)]


@tenacity.retry(
    retry=tenacity.retry_if_result(lambda said: trial.ANSWER not in said),
    stop=tenacity.stop_after_attempt(TRIES) | tenacity.stop_after_delay(UPTAKE_SECONDS),
    wait=tenacity.wait_fixed(1),
    retry_error_callback=lambda last: last.outcome and last.outcome.result(),
)
@tenacity.retry(
    retry=tenacity.retry_if_result(lambda said: not said),
    stop=tenacity.stop_after_delay(UPTAKE_SECONDS),
    wait=tenacity.wait_fixed(0.2),
    retry_error_callback=lambda _: "",
)
def _call(api: Api) -> str:
    """Why admission refused the eviction. Empty if it passed, and then found no such pod."""
    try:
        api.create(trial.PATH, trial.EVICTION, dryRun="All")
    except ClusterError as error:
        return "" if error.status == 404 else str(error.body.get("message") or error)
    return ""


def unregister(api: Api) -> Iterator[Edit]:
    return manifests.remove(api, guard_manifest(""), trial.manifest(""))


def left_out(stack: Stack, api: Api) -> str:
    """The nodes of no pool that another tool drains, in words."""
    cover = Cover(guard="on", pooled=pooled(stack.reader.listings()))
    return checks.describe(checks.left_out(inventory.all_nodes(api), cover))


def cover_all_nodes(stack: Stack, cluster: str, wanted: bool | None) -> Iterator[Edit]:
    """None keeps what was chosen before."""
    what, covered = "cover for the nodes of no pool", cluster in stack.store.whole_clusters()
    if wanted is not None and wanted != covered:
        stack.store.cover_all_nodes(cluster, wanted)
        yield Edit(did="created" if wanted else "removed", what=what)
    elif covered:
        yield Edit(did="unchanged", what=what)


def cover_command(stack: Stack, cluster: str, wanted: bool) -> str:
    """What `cover_all_nodes` does, for the AWS CLI."""
    item = typed(**all_nodes_item(cluster))
    key = {name: item[name] for name in ("pk", "sk")}
    action, option, value = ("put-item", "--item", item) if wanted else ("delete-item", "--key", key)
    where = ["--table-name", stack.outputs["TableName"], "--region", stack.aws.region]
    return join(["aws", "dynamodb", action, *where, option, json.dumps(value)])
