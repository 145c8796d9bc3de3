"""Whether a function gets into a cluster, with the rights that it needs there."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from shlex import join

from spotkeeper.aws.session import AwsError
from spotkeeper.checks.findings import Check, Finding, Permission, failure
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import Api, ClusterError, KubeconfigError
from spotkeeper.names import CLUSTER_TAG, KUBECONFIG_SECRET
from spotkeeper.values import some

REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
ASKERS = 8


def connect_again(cluster: str, *options: str) -> str:
    return f"run `{join(('spotkeeper', 'connect', cluster, *options))}`"


def shut_out(cluster: str, error: SpotkeeperError) -> Finding:
    reconnect = connect_again(cluster)
    status = error.status if isinstance(error, ClusterError | AwsError) else None
    if isinstance(error, ClusterError) and status == 401:
        return failure(Check.LOGIN, "cannot log in: 401 Unauthorized, as with no access entry", reconnect)
    if isinstance(error, ClusterError) and status == 403:
        return failure(Check.RBAC, f"is forbidden by the cluster's RBAC: {error}", reconnect)
    if status == 0 and not isinstance(error, KubeconfigError):
        fix = (
            "if the endpoint is private or limited to some addresses, set the stack's SubnetIds and "
            "SecurityGroupIds, and let those groups in on port 443"
        )
        return failure("reach", f"cannot reach the cluster: {error}", fix)
    if status:
        return failure("reach", f"cannot use the cluster: {error}", "ask again once the cluster is healthy")
    fix = (
        f"if the name is wrong, correct the groups' tag {CLUSTER_TAG} or kubernetes.io/cluster/NAME; "
        f"outside EKS, store a kubeconfig in the secret {KUBECONFIG_SECRET.format(cluster=cluster)}"
    )
    return failure(Check.CLUSTER, f"cannot find the cluster: {error}", fix)


def may(api: Api, permission: Permission) -> bool:
    return bool(api.create(REVIEWS, {"spec": {"resourceAttributes": permission.dump()}})["status"]["allowed"])


def check_rights(api: Api, cluster: str, permissions: Sequence[Permission]) -> Iterator[Finding]:
    """One review each: a list of our rules would leave out what EKS's own authorizer grants."""
    api.get("/api")  # a silent server is waited for once, not for each review
    with ThreadPoolExecutor(ASKERS) as threads:
        replies = zip(permissions, threads.map(partial(may, api), permissions), strict=True)
        lacking = [str(permission) for permission, allowed in replies if not allowed]
    if lacking:
        yield failure(Check.RBAC, f"may not {some(lacking)}: RBAC is missing or old", connect_again(cluster))
