"""`connect`: let the stack into a cluster and opt groups in; print that for GitOps; or take it all back."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from shlex import join
from uuid import uuid4

import yaml

from spotkeeper.aws import eks, groups, messages
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube import inventory, nodes, spotpools
from spotkeeper.kube.client import Api, Patch
from spotkeeper.kube.webhook import webhook_manifest
from spotkeeper.model.base import Json, Value
from spotkeeper.model.findings import Checklist, Finding, Level, some
from spotkeeper.model.groups import Group, Launchpad
from spotkeeper.names import KUBECONFIG_SECRET, MANAGED_TAG
from spotkeeper.operate import enrolment, manifests
from spotkeeper.operate.clusters import Login
from spotkeeper.operate.stack import Stack
from spotkeeper.policy.census import Pool, cluster_of
from spotkeeper.policy.soundness import lacks_hook
from spotkeeper.workflows import checks
from spotkeeper.workflows.pools import read_pools, with_instances
from spotkeeper.workflows.wind_down import Scope

ACCESS_SECONDS = 45  # EKS takes a while to honour a new entry, and the API server remembers a refusal
WIND_DOWN_SECONDS = 900

Confirm = Callable[[str], bool]


class Change(Value):
    did: str
    what: str


@dataclass(frozen=True)
class Connection:
    stack: Stack
    cluster: str
    login: Login
    group_names: Sequence[str]

    def connect(self, confirm_hook: Confirm) -> Iterator[Change]:
        """Nothing changes until every name is known to be right. Groups come last, once drains can work."""
        api, chosen = self.login.enter(self.cluster), self._groups()
        roles = self._roles()
        if roles:
            enrolment.require_access_entries(self.cluster)
        url = self.stack.webhook_url(self.cluster)
        for manifest in manifests.wanted(url):
            yield Change(did=manifests.apply(api, manifest), what=manifests.title(manifest))
        if not url:
            yield from _remove(api, [webhook_manifest("")])
        for role, group in roles.items():
            yield Change(did=enrolment.grant(self.cluster, role, group), what=_entry(role))
        for each in chosen:
            yield from self._opt_in(each, confirm_hook)

    def verify(self) -> list[Finding]:
        """What the drain function itself says of the cluster."""
        checklist = Checklist(clusters=(self.cluster,), permissions=manifests.permissions())
        until = time.monotonic() + ACCESS_SECONDS
        while True:
            found = checks.ask(self.stack.functions["drain"], checklist)
            failed = [finding for finding in found if finding.level is Level.FAILURE]
            if not any(each.check in ("login", "rbac") for each in failed) or time.monotonic() > until:
                return failed
            time.sleep(2)

    def printed(self) -> str:
        """The manifests, under comments that give AWS's side as commands."""
        url = self.stack.webhook_url(self.cluster)
        commands = [
            f"aws eks create-access-entry {join(['--cluster-name', self.cluster, '--principal-arn', role])} "
            f"--kubernetes-groups {group} --region {self.stack.region}"
            for role, group in self._roles().items()
        ]
        notes = ["These manifests need an access entry for each of the stack's roles:", *commands]
        if not commands:
            secret = KUBECONFIG_SECRET.format(cluster=self.cluster)
            notes = [
                f"EKS has no cluster {self.cluster!r} here, so the secret {secret!r} must hold a kubeconfig."
            ]
        for each in self._groups():
            tags = ", ".join(map("=".join, enrolment.opt_in_tags(each, self.cluster).items()))
            notes.append(f"Tag the group {each.name!r} and its instances with {tags}, propagated at launch.")
        if url:
            notes.append("The webhook's URL ends in a secret: keep that manifest where you keep secrets.")
        return "".join(f"# {note}\n" for note in notes) + yaml.safe_dump_all(
            manifests.wanted(url), sort_keys=False
        )

    def undo(self, confirm_loss: Confirm, waiting: Callable[[list[str]], None]) -> Iterator[Change]:
        """With groups named, only those are opted out, and the cluster stays connected."""
        api = self.login.enter(self.cluster)
        chosen = self._groups() if self.group_names else self._groups_of_cluster()
        if not self.group_names:
            yield from _remove(api, [webhook_manifest("")])  # so that no share starts a new move
        self._wind_down(waiting)
        for stale in chosen:
            if group := groups.read_group(stale.name):  # its members may have changed in the wind-down
                yield from _opt_out(api, group)
        if self.group_names:
            return
        yield from (
            Change(did="removed", what=_entry(role))
            for role in self._roles()
            if enrolment.revoke(self.cluster, role)
        )
        shipped = manifests.shipped()
        declared = some(each["metadata"]["name"] for each in spotpools.read_spotpools(api))
        if declared and not confirm_loss(f"Delete the SpotPool definition, and with it {declared}?"):
            shipped = [each for each in shipped if each["kind"] != "CustomResourceDefinition"]
            yield Change(
                did="kept", what=f"the SpotPool definition, which holds {declared}; --yes removes it"
            )
        yield from _remove(api, [*shipped, *_leases(api)])

    def _roles(self) -> dict[str, str]:
        return self.stack.cluster_groups if eks.read_endpoint(self.cluster) else {}

    def _groups(self) -> list[Group]:
        found = []
        for name in dict.fromkeys(self.group_names):
            if (group := groups.read_group(name)) is None:
                ours = (
                    each.name for each in groups.tagged_groups("") if cluster_of(each.tags) == self.cluster
                )
                known = f"the groups of {self.cluster} are {some(ours) or 'not tagged with its name'}"
                raise SpotkeeperError(
                    f"there is no Auto Scaling group {name} in {self.stack.region}; {known}"
                )
            if (named := cluster_of(group.tags)) not in ("", self.cluster):
                raise SpotkeeperError(
                    f"the group {name} is tagged for the cluster {named}, not {self.cluster}"
                )
            found.append(group)
        return found

    def _groups_of_cluster(self) -> list[Group]:
        pools = (
            pool if pool.cluster else with_instances(pool)
            for pool in read_pools(self.stack.table, time.time())
        )
        return [pool.group for pool in pools if pool.cluster == self.cluster]

    def _opt_in(self, group: Group, confirm_hook: Confirm) -> Iterator[Change]:
        self._reopen(group.name)
        changed = enrolment.opt_in(group, self.cluster)
        yield Change(did="tagged" if changed else "unchanged", what=f"group {group.name}: {MANAGED_TAG}=true")
        # Read again: a member that was launched just now missed the group's tag.
        if tagged := enrolment.tag_instances(list((groups.read_group(group.name) or group).members)):
            yield Change(did="tagged", what=f"group {group.name}: {some(tagged)}")
        if lacks_hook(Pool(group, 0, launchpad=Launchpad(hooks=groups.read_hooks(group.name)))):
            if confirm_hook(
                f"Add a terminate hook to {group.name}, so that it drains a node before ending it?"
            ):
                enrolment.add_hook(group.name)
                yield Change(did="created", what=_hook(group))
            else:
                what = f"group {group.name}: no terminate hook, so it ends nodes undrained; --hook adds one"
                yield Change(did="skipped", what=what)

    def _reopen(self, pool: str) -> None:
        """An undo holds a pool's moves back for minutes. That lapses by itself, so this may fail."""
        table, holder = self.stack.table, uuid4().hex
        with suppress(SpotkeeperError):
            if table.ledger(pool).closing_until > time.time():
                ledger = table.acquire(pool, holder, time.time())
                table.save(pool, holder, ledger.but(closing_until=0), time.time())
                table.release(pool, holder)

    def _wind_down(self, waiting: Callable[[list[str]], None]) -> None:
        scope = Scope(cluster=self.cluster, pools=tuple(self.group_names)).model_dump(mode="json")
        function, until = self.stack.functions["reconcile"], time.monotonic() + WIND_DOWN_SECONDS
        event = {"action": "wind-down", **scope}
        while left := (messages.run_function(function, event, checks.ANSWER_SECONDS) or {})["left"]:
            if time.monotonic() > until:
                raise SpotkeeperError(
                    f"tags and access were left in place, since this is unfinished: {some(left)}"
                )
            waiting(left)
            time.sleep(1)


def _entry(role: str) -> str:
    return f"access entry {role.rpartition('/')[2]}"


def _hook(group: Group) -> str:
    return f"group {group.name}: terminate hook {enrolment.HOOK}"


def _remove(api: Api, held: list[Json]) -> Iterator[Change]:
    return (Change(did="removed", what=manifests.title(each)) for each in held if manifests.remove(api, each))


def _leases(api: Api) -> list[Json]:
    """An agent or `spotkeeper drain` may hold the engine's lease, so only the functions' own go."""
    return [
        lease | {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
        for lease in api.items("/apis/coordination.k8s.io/v1/leases")
        if lease["metadata"]["name"].startswith("spotkeeper-seat-")
    ]


def _opt_out(api: Api, group: Group) -> Iterator[Change]:
    if any(hook.name == enrolment.HOOK for hook in groups.read_hooks(group.name)):
        enrolment.remove_hook(group.name)
        yield Change(did="removed", what=_hook(group))
    # The instances first: once the group's tag is gone, a second try would not find them.
    if untagged := enrolment.untag_instances(list(group.members)):
        yield Change(did="untagged", what=f"group {group.name}: {some(untagged)}")
    if enrolment.opt_out(group):
        yield Change(did="untagged", what=f"group {group.name}: {MANAGED_TAG}")
    # Nobody will keep the condition true any more. The market's label stays, since pods may select by it.
    stale = {"status": {"conditions": [{"type": nodes.EXPIRED, "$patch": "delete"}]}}
    for node in inventory.nodes_of(api, group.members).values():
        if not nodes.order_of(node):
            with inventory.unless_deleted():
                api.patch(f"{nodes.node_path(nodes.name_of(node))}/status", stale, Patch.STRATEGIC)
