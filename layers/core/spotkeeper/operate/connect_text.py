"""`connect --print`: what `connect` would do, as text for GitOps."""

from collections.abc import Sequence
from shlex import join

import yaml

from spotkeeper.capacity.providers import groups
from spotkeeper.checks.pools import lacks_hook
from spotkeeper.names import KUBECONFIG_SECRETS
from spotkeeper.operate import enrolment, guarding, manifests
from spotkeeper.operate.named_groups import named_groups, settings_of
from spotkeeper.operate.stack import Stack


def printed(
    stack: Stack, cluster: str, group_names: Sequence[str], hook: bool | None, all_nodes: bool | None
) -> str:
    """The manifests, under comments that give AWS's side as commands."""
    stack.require_to_serve(cluster)
    aws, url = stack.aws, stack.webhook_url(cluster)
    commands = [
        f"aws eks create-access-entry {join(['--cluster-name', cluster, '--principal-arn', role])} "
        f"--kubernetes-groups {group} --region {aws.region}"
        for role, group in stack.access_entries(cluster).items()
    ]
    notes = ["These manifests need an access entry for each of the stack's roles:", *commands]
    if not commands:
        notes = [f"EKS has no cluster {cluster!r} here, so each of these secrets must hold a kubeconfig:"]
        notes += (
            f"{KUBECONFIG_SECRETS[group].format(cluster=cluster)!r}, for a user in the group {group}"
            for group in dict.fromkeys(stack.cluster_groups.values())
        )
    for each in named_groups(aws, cluster, group_names):
        tags = ", ".join(map("=".join, enrolment.opt_in_tags(each, cluster).items()))
        how = f"and its instances with {tags}, propagated at launch"
        if not enrolment.instances_take_tags(aws, each):
            how = f"with {tags}, not propagated: InstanceMetadataTags forbids such keys"
        notes.append(f"Tag the group {each.name!r} {how}.")
        settings, hooks = settings_of(stack.store, each), groups.read_hooks(aws, each.name)
        if enrolment.wants_hook(hook, settings) and lacks_hook(each, hooks, settings):
            notes += ["Give it the terminate hook:", enrolment.hook_command(aws, each)]
    if all_nodes is not None:
        notes.append(f"To {'cover' if all_nodes else 'leave out'} the nodes of no pool:")
        notes.append(guarding.cover_command(stack, cluster, all_nodes))
    notes.append("Before Kubernetes 1.30, leave out the ValidatingAdmissionPolicy and its binding.")
    if guard_url := stack.guard_url(cluster):
        notes.append("No test call has been made to the guard: run `spotkeeper doctor` afterwards.")
    if url or guard_url:
        notes.append("A webhook's URL ends in a secret: keep its manifest where you keep secrets.")
    comments = "".join(f"# {note}\n" for note in notes)
    return comments + yaml.safe_dump_all(manifests.wanted(url, guard_url), sort_keys=False)
