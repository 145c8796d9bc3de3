"""Whether a pool's twin or fallback group would do: by its node group, its pool's pods and the autoscaler."""

import re
from collections.abc import Iterator
from dataclasses import replace

import yaml

from spotkeeper.aws.session import Aws
from spotkeeper.capacity.model.groups import Group
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy import fitness
from spotkeeper.capacity.providers import groups, nodegroups
from spotkeeper.checks.access import connect_again
from spotkeeper.checks.findings import Finding, failure, fine, warning
from spotkeeper.drain.api import pods
from spotkeeper.drain.policy import verdicts
from spotkeeper.kube import nodes
from spotkeeper.kube.client import Api
from spotkeeper.kube.model.markets import capacity_labels
from spotkeeper.kube.model.scheduling import Node
from spotkeeper.names import NODE_GROUP_LABEL
from spotkeeper.nodes import inventory
from spotkeeper.values import Json, Market, some

PRIORITIES = "cluster-autoscaler-priority-expander"
SAMPLED_NODES = 20
_OF_A_NODE = ("topology.", "failure-domain.", "kubernetes.io/hostname", "metadata.name")


def check_likeness(aws: Aws, pool: Pool, twin_group: Group) -> Iterator[Finding]:
    source, twin = nodegroups.of_group(aws, pool.group), nodegroups.of_group(aws, twin_group)
    if not (source and twin):
        return
    title, again = fitness.title(pool), connect_again(pool.cluster, "--group", pool.group.nodegroup)
    if lasting := nodegroups.lasting_differences(source, twin):
        yield warning("twin", f"{title} has another {' and '.join(lasting)}", "delete it, and make it again")
    for what, _, _ in nodegroups.updates(source, twin):
        fix = again if nodegroups.is_ours(twin) else "update it with the tool that made it"
        yield warning("twin", f"{title} is behind in its {what}", fix)


def check_hook(aws: Aws, pool: Pool, other: Group) -> Iterator[Finding]:
    """Its size stays raised for as long as spot is out, and any apply may write it back."""
    if not (other.eks_managed or any(not hook.at_launch for hook in groups.read_hooks(aws, other.name))):
        message = (
            f"{fitness.title(pool)} has no terminate hook, so an apply of its size ends a node undrained"
        )
        fix = connect_again(pool.cluster, "--group", other.name)
        yield failure("fallback", message, fix)


def check_pods(api: Api, pool: Pool, other: Group, lacking: set[str]) -> Iterator[Finding]:
    """Against a node of the other group, or else against what one would be."""
    own = inventory.nodes_of(api, [*pool.members][:SAMPLED_NODES]).values()
    theirs = inventory.nodes_of(api, [*other.members][:SAMPLED_NODES]).values()
    real = next((Node.parse(node) for node in theirs if inventory.takes_pods(node)), None)
    shut_out, spot_only = list[str](), list[str]()
    for raw in own:
        node = Node.parse(raw)
        place = {key: value for key, value in node.labels.items() if key.startswith(_OF_A_NODE)}
        named = {NODE_GROUP_LABEL: other.nodegroup} if other.eks_managed else {}
        shared = {key: value for key, value in node.labels.items() if key not in lacking}
        like = real or replace(node, labels=shared, taints=())
        like = replace(like, labels={**like.labels, **place, **named})
        for pod in pods.pods_on(api, nodes.name_of(raw)):
            if verdicts.reason_to_leave(pod):
                continue
            fits = [pod.constraints.selects(_on(like, market)) for market in (Market.ON_DEMAND, Market.SPOT)]
            if not any(fits) or not pod.constraints.tolerates(*like.taints):
                shut_out.append(str(pod))
            elif not fits[0]:
                spot_only.append(str(pod))
    title = fitness.title(pool)
    if shut_out:
        fix = "have them select a label that both groups have, and tolerate the taints of both"
        yield failure("fallback", f"{title} could not run {some(shut_out)}", fix)
    if spot_only:
        message = f"{some(spot_only)} must run on spot, and so would not run in {title}"
        yield warning("fallback", message, "prefer spot instead of requiring it")


def _on(node: Node, market: Market) -> Node:
    eks = {"eks.amazonaws.com/capacityType": "SPOT" if market is Market.SPOT else "ON_DEMAND"}
    labels = {**node.labels, **capacity_labels(market), **eks}
    return replace(node, labels={key: value for key, value in labels.items() if value is not None})


def check_autoscaler(api: Api, pool: Pool, twin: Group) -> Iterator[Finding]:
    """EKS tags every node group for cluster-autoscaler, which would buy from either of the two."""
    for deployment in api.items("/apis/apps/v1/deployments"):
        for container in deployment["spec"]["template"]["spec"]["containers"]:
            if re.search(r"(^|/)cluster-autoscaler([:@]|$)", container.get("image", "")):
                yield _steering(api, deployment["metadata"]["namespace"], container, pool, twin)


def _steering(api: Api, namespace: str, container: Json, pool: Pool, twin: Group) -> Finding:
    flags = " ".join((*container.get("command", ()), *container.get("args", ())))
    held = api.items(
        f"/api/v1/namespaces/{namespace}/configmaps", fieldSelector=f"metadata.name={PRIORITIES}"
    )
    text = next((each.get("data", {}).get("priorities", "") for each in held), "")
    if re.search(r"--expander[= ]priority\b", flags) and _rank(text, pool.name) > _rank(text, twin.name):
        return fine("autoscaler", "cluster-autoscaler buys from the twin only when spot fails")
    message = f"cluster-autoscaler may buy on-demand from {fitness.title(pool)} while there is spot"
    fix = (
        f"run it with --expander=priority,least-waste, and in the ConfigMap {namespace}/{PRIORITIES} "
        f"give {pool.name} a higher priority than {twin.name}"
    )
    return warning("autoscaler", message, fix)


def _rank(priorities: str, group: str) -> float:
    """A group that no pattern matches comes last, as do all in a ConfigMap that cannot be read."""
    try:
        ranks = yaml.safe_load(priorities).items()
        return max(int(rank) for rank, patterns in ranks if any(re.search(each, group) for each in patterns))
    except (yaml.YAMLError, re.error, AttributeError, TypeError, ValueError):
        return float("-inf")
