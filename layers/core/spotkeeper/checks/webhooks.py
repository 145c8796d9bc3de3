"""Whether a public function gets into each cluster, by a login that can do its work and stop no pod."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from spotkeeper.checks.access import check_rights, connect_again, may, shut_out
from spotkeeper.checks.findings import (
    Check,
    Checklist,
    Finding,
    Findings,
    Permission,
    failure,
    fine,
    guarded,
    warning,
)
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import KubeconfigError
from spotkeeper.names import KUBECONFIG_SECRETS
from spotkeeper.nodes.clusters import Clusters, NoSuchCluster
from spotkeeper.values import Json

CLUSTER_SECONDS = 2.5  # for one call, within either function's timeout
_TOO_MUCH = Permission(verb="delete", resource="pods")


def check_access(clusters: Clusters, rights: Sequence[Permission], work: str, event: object) -> Json:
    """For `connect`, `doctor` and the audit, which invoke the function itself."""
    clusters.forget()  # whoever asks may just have mended a cluster or its secret
    checks = (
        guarded(_look(clusters, name, rights, work), partial(_shut_out, clusters.group, name), name)
        for name in Checklist.load(event).clusters
    )
    return Findings(findings=tuple(finding for each in checks for finding in each)).dump()


def _look(clusters: Clusters, cluster: str, rights: Sequence[Permission], work: str) -> Iterator[Finding]:
    api, fix = clusters.enter(cluster).within(CLUSTER_SECONDS), _own_login(clusters.group, cluster)
    by_kubeconfig = bool(api.context)
    if found := [*guarded(check_rights(api, cluster, rights), partial(shut_out, cluster))]:
        for each in found:
            refused = each.check in (Check.LOGIN, Check.RBAC)
            yield replace(each, fix=fix) if refused and by_kubeconfig else each
    elif by_kubeconfig and may(api, _TOO_MUCH):
        yield warning(Check.OWN_LOGIN, f"faces the internet, and its login may {_TOO_MUCH}", fix)
    else:
        yield fine("access", f"can reach the cluster, log in and {work}")


def _shut_out(group: str, cluster: str, error: SpotkeeperError) -> Finding:
    if not isinstance(error, NoSuchCluster | KubeconfigError):
        return shut_out(cluster, error)
    cause = str(error) if isinstance(error, KubeconfigError) else "outside EKS it needs a kubeconfig"
    return failure(Check.OWN_LOGIN, f"has no login of its own: {cause}", _own_login(group, cluster))


def _own_login(group: str, cluster: str) -> str:
    secret = KUBECONFIG_SECRETS[group].format(cluster=cluster)
    return (
        f"store a kubeconfig in the secret {secret}, for a user in the group {group} alone, "
        f"and {connect_again(cluster)}"
    )
