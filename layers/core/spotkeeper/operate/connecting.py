"""`connect`: let the stack into a cluster and opt groups in, or print that for GitOps."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from shlex import join
from uuid import uuid4

import yaml

from spotkeeper.aws import eks
from spotkeeper.capacity.model.groups import Group, LaunchConfig
from spotkeeper.capacity.model.pool import Pool, cluster_of
from spotkeeper.capacity.providers import groups
from spotkeeper.checks import functions
from spotkeeper.checks.findings import Checklist, Finding, Level, some
from spotkeeper.checks.pools import lacks_hook
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import Api
from spotkeeper.names import KUBECONFIG_SECRET, MANAGED_TAG
from spotkeeper.operate import enrolment, manifests
from spotkeeper.operate.clusters import Login
from spotkeeper.operate.stack import Stack
from spotkeeper.shares.api.webhook import webhook_manifest
from spotkeeper.values import Json, Value

ACCESS_SECONDS = 45  # EKS takes a while to honour a new entry, and the API server remembers a refusal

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
        api, chosen = self.login.enter(self.cluster), named_groups(self.group_names, self.cluster)
        roles = self._roles()
        if roles:
            enrolment.require_access_entries(self.cluster)
        url = self.stack.webhook_url(self.cluster)
        for manifest in manifests.wanted(url):
            yield Change(did=manifests.apply(api, manifest), what=manifests.title(manifest))
        if not url:
            yield from remove_all(api, [webhook_manifest("")])
        for role, group in roles.items():
            yield Change(did=enrolment.grant(self.cluster, role, group), what=entry_title(role))
        for each in chosen:
            yield from self._opt_in(each, confirm_hook)

    def verify(self) -> list[Finding]:
        """What the drain function itself says of the cluster."""
        checklist = Checklist(clusters=(self.cluster,), permissions=manifests.permissions())
        until = time.monotonic() + ACCESS_SECONDS
        while True:
            found = functions.ask(self.stack.functions["drain"], checklist)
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
        for each in named_groups(self.group_names, self.cluster):
            tags = ", ".join(map("=".join, enrolment.opt_in_tags(each, self.cluster).items()))
            notes.append(f"Tag the group {each.name!r} and its instances with {tags}, propagated at launch.")
        if url:
            notes.append("The webhook's URL ends in a secret: keep that manifest where you keep secrets.")
        return "".join(f"# {note}\n" for note in notes) + yaml.safe_dump_all(
            manifests.wanted(url), sort_keys=False
        )

    def _roles(self) -> dict[str, str]:
        return self.stack.cluster_groups if eks.read_endpoint(self.cluster) else {}

    def _opt_in(self, group: Group, confirm_hook: Confirm) -> Iterator[Change]:
        self._reopen(group.name)
        changed = enrolment.opt_in(group, self.cluster)
        yield Change(did="tagged" if changed else "unchanged", what=f"group {group.name}: {MANAGED_TAG}=true")
        # Read again: a member that was launched just now missed the group's tag.
        if tagged := enrolment.tag_instances(list((groups.read_group(group.name) or group).members)):
            yield Change(did="tagged", what=f"group {group.name}: {some(tagged)}")
        if lacks_hook(Pool(group, 0, launchpad=LaunchConfig(hooks=groups.read_hooks(group.name)))):
            if confirm_hook(
                f"Add a terminate hook to {group.name}, so that it drains a node before ending it?"
            ):
                enrolment.add_hook(group.name)
                yield Change(did="created", what=hook_title(group))
            else:
                what = f"group {group.name}: no terminate hook, so it ends nodes undrained; --hook adds one"
                yield Change(did="skipped", what=what)

    def _reopen(self, pool: str) -> None:
        """An undo holds a pool's moves back for minutes. That lapses by itself, so this may fail."""
        table, holder = self.stack.table, uuid4().hex
        with suppress(SpotkeeperError):
            if table.ledger(pool).closing_until > time.time():
                ledger = table.acquire(pool, holder, time.time())
                table.save(pool, holder, replace(ledger, closing_until=0), time.time())
                table.release(pool, holder)


def named_groups(names: Sequence[str], cluster: str) -> list[Group]:
    found = []
    for name in dict.fromkeys(names):
        if (group := groups.read_group(name)) is None:
            ours = some(each.name for each in groups.tagged_groups("") if cluster_of(each.tags) == cluster)
            known = f"those of {cluster} are: {ours}" if ours else f"none is tagged for {cluster}"
            raise SpotkeeperError(f"there is no Auto Scaling group {name} here; {known}")
        if (named := cluster_of(group.tags)) not in ("", cluster):
            raise SpotkeeperError(f"the group {name} is tagged for the cluster {named}, not {cluster}")
        found.append(group)
    return found


def entry_title(role: str) -> str:
    return f"access entry {role.rpartition('/')[2]}"


def hook_title(group: Group) -> str:
    return f"group {group.name}: terminate hook {enrolment.HOOK}"


def remove_all(api: Api, held: list[Json]) -> Iterator[Change]:
    return (Change(did="removed", what=manifests.title(each)) for each in held if manifests.remove(api, each))
