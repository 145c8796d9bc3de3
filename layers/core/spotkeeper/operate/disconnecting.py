"""`connect --undo`: finish the open work, and take back what `connect` did."""

import time
from collections.abc import Callable, Iterator, Sequence

from spotkeeper.aws import eks, messages
from spotkeeper.capacity.model.groups import Group, cluster_of
from spotkeeper.capacity.policy.giving_up import has_own_headroom
from spotkeeper.capacity.providers import groups, instances
from spotkeeper.checks.functions import ANSWER_SECONDS
from spotkeeper.drain.api import marks
from spotkeeper.errors import SpotkeeperError
from spotkeeper.jobs.uninstall import Request, Scope
from spotkeeper.kube import nodes
from spotkeeper.kube.client import Api, Patch
from spotkeeper.names import LEADER_LEASE, PREFIX, STANDBY_LEASE, TWIN_OF_TAG, TWIN_TAG
from spotkeeper.nodes import inventory, spotpools
from spotkeeper.nodes.clusters import NoSuchCluster
from spotkeeper.operate import aftermath, enrolment, guarding, manifests, twins
from spotkeeper.operate.enrolment import Confirm, Edit
from spotkeeper.operate.login import Login
from spotkeeper.operate.named_groups import named_groups, settings_of
from spotkeeper.operate.stack import NoStack, Stack, find_stack
from spotkeeper.shares.api.webhook import webhook_manifest
from spotkeeper.values import Json, some

UNINSTALL_SECONDS = 900
LEASES = "coordination.k8s.io/v1"


class Disconnection:
    def __init__(self, login: Login, cluster: str, group_names: Sequence[str]) -> None:
        self._login, self._aws, self._cluster, self._group_names = login, login.aws, cluster, group_names

    def undo(
        self,
        stack_name: str,
        confirm: Confirm,
        waiting: Callable[[str], None],
        agree: Callable[[list[str]], None],
    ) -> Iterator[Edit]:
        """Finish the open work, and then take back the tags, the access and the manifests.

        If groups are named, only those are opted out, and the cluster stays connected. `agree` is given
        what the user should know first, and raises to call it off.
        """
        stack = self._stack_unless_deleted(stack_name, confirm)
        if stack and self._is_covered_but_deleted(stack, confirm):
            yield from guarding.cover_all_nodes(stack, self._cluster, False)
        else:
            yield from self._take_back(stack, confirm, waiting, agree)

    def _is_covered_but_deleted(self, stack: Stack, confirm: Confirm) -> bool:
        if self._group_names or self._cluster not in stack.store.whole_clusters():
            return False
        try:
            self._login.enter(self._cluster)
        except SpotkeeperError as error:
            question = f"EKS has no cluster {self._cluster}. Has it been deleted?"
            return isinstance(error.__cause__, NoSuchCluster) and confirm(question)
        return False

    def _take_back(
        self,
        stack: Stack | None,
        confirm: Confirm,
        waiting: Callable[[str], None],
        agree: Callable[[list[str]], None],
    ) -> Iterator[Edit]:
        api = self._login.enter(self._cluster)
        chosen = list(
            named_groups(self._aws, self._cluster, self._group_names)
            if self._group_names
            else self._groups_of_cluster()
        )
        pairs = self._pairs(chosen)
        chosen = list({each.name: each for each in (*chosen, *(twin for twin, _ in pairs))}.values())
        roomy = [each.name for each in chosen if stack and has_own_headroom(settings_of(stack.store, each))]
        agree([*aftermath.warnings(api, roomy)])
        scope = Scope(cluster=self._cluster, pools=tuple(each.name for each in chosen if self._group_names))
        yield from self._give_up_headroom(stack, roomy, waiting)
        if not self._group_names:
            yield from guarding.unregister(api)  # so that no eviction starts a new drain
            yield from manifests.remove(api, webhook_manifest(""))  # so that no share starts a new move
        self._uninstall(stack, scope, waiting)
        for stale in chosen:
            if stack:
                stack.store.enrol(stale.name, None)
            if group := groups.read_group(self._aws, stale.name):  # its members may have changed meanwhile
                _remove_conditions(api, group)
                yield from enrolment.opt_out(self._aws, group)  # last: a second try finds it by its tag
        for stale, owner in pairs:
            if twin := groups.read_group(self._aws, stale.name):
                pool = owner and groups.read_group(self._aws, owner.name)
                yield from twins.remove(self._aws, api, twin, pool, confirm, waiting)
        if self._group_names:
            return
        if stack:
            yield from guarding.cover_all_nodes(stack, self._cluster, False)
        self._uninstall(stack, scope, waiting)  # a notice may have come just before its node was let go
        if eks.read_endpoint(self._aws, self._cluster):
            roles = stack.cluster_groups if stack else enrolment.roles_in_our_groups(self._aws, self._cluster)
            for role in roles:
                yield from enrolment.revoke(self._aws, self._cluster, role)
        shipped = manifests.shipped()
        declared = some(each["metadata"]["name"] for each in spotpools.read_spotpools(api))
        if declared and not confirm(f"Delete the SpotPool definition, and with it {declared}?"):
            shipped = [each for each in shipped if each["kind"] != "CustomResourceDefinition"]
            what = f"the SpotPool definition, which holds {declared}; --yes removes it"
            yield Edit(did="kept", what=what)
        yield from manifests.remove(api, *shipped, *_leases(api))

    def _pairs(self, chosen: list[Group]) -> list[tuple[Group, Group | None]]:
        """The twins of these groups and among them, each with its pool if it still has one."""
        owners = {
            twin.name: (twin, each)
            for each in groups.tagged_groups(self._aws, TWIN_TAG)
            if each.cluster in ("", self._cluster) and (twin := twins.twin_of(self._aws, each))
        }
        names = {each.name for each in chosen}
        lone = [(each, None) for each in chosen if TWIN_OF_TAG in each.tags and each.name not in owners]
        pairs = [(twin, each) for twin, each in owners.values() if names & {twin.name, each.name}]
        return [(twin, each) for twin, each in (*pairs, *lone) if not twin.deleting]

    def _groups_of_cluster(self) -> Iterator[Group]:
        for group in groups.tagged_groups(self._aws, PREFIX):
            members = () if cluster_of(group.tags) else group.members
            tags = (each.tags for each in instances.read_instances(self._aws, members).values())
            if next(filter(None, map(cluster_of, (group.tags, *tags))), None) == self._cluster:
                yield group

    def _stack_unless_deleted(self, name: str, confirm: Confirm) -> Stack | None:
        try:
            stack = find_stack(self._login, name)
        except NoStack as error:
            # A stack of another name would lose its access with its work half done.
            if confirm(f"There is no stack {name} here. Has it been deleted?"):
                return None
            fix = "name it with --stack, or if it has been deleted give --yes"
            raise NoStack(f"there is no stack {name} here: {fix}") from error
        stack.require_to_serve(self._cluster)
        return stack

    def _give_up_headroom(
        self, stack: Stack | None, pools: list[str], waiting: Callable[[str], None]
    ) -> Iterator[Edit]:
        if not (stack and pools):
            return
        answer = self._wind_down(stack, Request(pools=(*pools,), headroom_only=True), waiting)
        late = [f"{what}: the time ran out" for what in answer["left"]]
        for what in (*answer.get("kept", ()), *late):
            yield Edit(did="kept", what=f"{what}; shrink the group yourself")

    def _uninstall(self, stack: Stack | None, scope: Scope, waiting: Callable[[str], None]) -> None:
        """Deleting a stack has finished all of its open work."""
        if stack and (left := self._wind_down(stack, scope, waiting)["left"]):
            raise SpotkeeperError(f"the stack keeps its access, since this is unfinished: {some(left)}")

    def _wind_down(self, stack: Stack, scope: Scope, waiting: Callable[[str], None]) -> Json:
        """The answer of its last round: nothing is left, or the time is up."""
        function, until = stack.functions["reconcile"], time.monotonic() + UNINSTALL_SECONDS
        event = {"action": "wind-down", **scope.dump()}
        while True:
            answer: Json = messages.run_function(self._aws, function, event, ANSWER_SECONDS) or {}
            if not answer["left"] or time.monotonic() > until:
                return answer
            for work in answer["left"]:
                waiting(work)
            time.sleep(1)


def _leases(api: Api) -> Iterator[Json]:
    """An agent or `spotkeeper drain` may hold the drain controller's lease, so only the functions' own go."""
    for lease in api.items(f"/apis/{LEASES}/leases"):
        if lease["metadata"]["name"] in (LEADER_LEASE, STANDBY_LEASE):
            yield lease | {"apiVersion": LEASES, "kind": "Lease"}


def _remove_conditions(api: Api, group: Group) -> None:
    """Nobody will keep them true any more. The market's label stays, since pods may select by it."""
    stale = {"status": {"conditions": [{"type": marks.EXPIRED, "$patch": "delete"}]}}
    for node in inventory.nodes_of(api, group.members).values():
        if not marks.request_of(node):
            with nodes.unless_deleted():
                api.patch(f"{nodes.node_path(nodes.name_of(node))}/status", stale, Patch.STRATEGIC)
