"""What runs in a cluster that should not: a second handler, pods unfit for spot, shares with no effect."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from spotkeeper.checks.findings import Check, Finding, Level, failure, fine, warning
from spotkeeper.drain.api.cache import APPS, CORE
from spotkeeper.drain.policy import accounts
from spotkeeper.kube.client import Api
from spotkeeper.kube.model.pods import HASH_LABEL, Pod
from spotkeeper.shares.model.shares import SPOT_PERCENT
from spotkeeper.shares.policy.declarations import mistakes
from spotkeeper.values import NOTICE_SECONDS, Json, some

_HANDLERS = ("node-termination-handler", "spot-termination-notice-handler", "spot-termination-handler")
_TOOLING = ("cluster-autoscaler", "karpenter", "coredns", "aws-load-balancer-controller", "metrics-server")
# A required one would strand them wherever on-demand nodes, or their labels, are missing.
_PIN = "give them a preferred node affinity for on-demand nodes (docs/settings.md has one)"
_UNFIT = {
    "grace": (
        f"workloads on spot need longer to stop than the {NOTICE_SECONDS} s of a notice",
        f"lower their terminationGracePeriodSeconds, or {_PIN}",
    ),
    "stateful": ("stateful workloads are on spot, and are down while they move", _PIN),
    "tooling": ("cluster tooling is on spot, though an interruption is when it is needed most", _PIN),
    "bare-pods": ("pods on spot have no controller to recreate them", f"run them in a Deployment, or {_PIN}"),
}


def sift(pods: Iterable[Json], spot_nodes: set[str]) -> tuple[list[str], list[tuple[Pod, str]]]:
    """The other interruption handlers, and the pods that a drain of spot would move, with their images."""
    handlers, on_spot = [], []
    for raw in pods:
        images = " ".join(container["image"] for container in raw["spec"]["containers"])
        is_handler = any(name in images for name in _HANDLERS)
        if not (is_handler or raw["spec"].get("nodeName") in spot_nodes) or not (pod := Pod.parse(raw)).live:
            continue
        if is_handler:
            handlers.append(_workload(pod))
        elif accounts.is_counted(pod):
            on_spot.append((pod, images))
    return handlers, on_spot


def check_handlers(handlers: Sequence[str], guarded: bool, observed: bool) -> Finding:
    """Where the guard is registered, a second handler is one more drainer."""
    check, runs = Check.SECOND_HANDLER, f"a second interruption handler runs ({some(handlers)})"
    fix = "uninstall it once spotkeeper covers every node that it does"
    if not handlers:
        return fine(check, "no second handler runs")
    if observed:
        message, fix = f"{runs}, and alone drains the observed pools", "keep it until every pool is live"
    elif guarded:
        message = f"{runs}, and the guard puts its evictions off"
    else:
        return failure(check, f"{runs}, and evicts before successors serve", fix)
    return Finding(level=Level.NOTE, check=check, message=message, fix=fix)


def judge(on_spot: Iterable[tuple[Pod, str]]) -> list[Finding]:
    unfit: dict[str, list[str]] = defaultdict(list)
    for pod, images in on_spot:
        for check in _unfitness(pod, images):
            unfit[check].append(_workload(pod))
    found = [
        warning(check, f"{why}: {some(sorted(unfit[check]))}", fix)
        for check, (why, fix) in _UNFIT.items()
        if check in unfit
    ]
    return found or [fine("workloads", "what is on spot is fit for it")]


def check_shares(api: Api) -> Iterator[Finding]:
    """admit is sent only the pods that have the label, so nothing else sees these."""
    lists = {
        "Deployment": api.items(f"{APPS}/deployments"),
        "StatefulSet": api.items(f"{APPS}/statefulsets"),
        "ReplicaSet": api.items(f"{APPS}/replicasets", labelSelector=f"!{HASH_LABEL}"),  # no Deployment's
        "Namespace": api.items(f"{CORE}/namespaces"),
    }
    fix = f'put {SPOT_PERCENT}: "70", or another whole number, in spec.template.metadata.labels'
    found = []
    for kind, items in lists.items():
        for raw in items:
            if kind == "ReplicaSet" and not raw["spec"]["replicas"]:
                continue  # an old revision
            own, template = raw["metadata"], raw["spec"].get("template", {}).get("metadata", {})
            name = "/".join(filter(None, (own.get("namespace"), own["name"])))
            if mistake := next(mistakes(own, template), None):
                found.append(f"{kind} {name} ({mistake})")
    if found:
        yield warning("shares", f"a share of spot is not read as it was meant: {some(found)}", fix)


def _unfitness(pod: Pod, images: str) -> list[str]:
    applies = {
        "grace": pod.grace > NOTICE_SECONDS,
        "stateful": bool(pod.claims) or bool(pod.owner and pod.owner.kind == "StatefulSet"),
        "tooling": pod.critical or pod.namespace == "kube-system" or any(name in images for name in _TOOLING),
        "bare-pods": pod.owner is None,
    }
    return [check for check in applies if applies[check]]


def _workload(pod: Pod) -> str:
    namespace, _, name = accounts.key_of(pod)
    return f"{namespace}/{name}"
