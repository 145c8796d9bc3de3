"""Entering a cluster by its name: with an EKS token, or else with a kubeconfig from Secrets Manager."""

import ssl
import time
from functools import lru_cache

from spotkeeper.aws import eks
from spotkeeper.aws.secrets import read_secret
from spotkeeper.aws.session import AwsError
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.names import CLUSTER_TAG, KUBECONFIG_SECRET
from spotkeeper.telemetry import Metric, log, measure

TOKEN_SECONDS = 300
CONNECTION_SECONDS = 900  # after which a recreated cluster or a rotated secret is noticed


def enter(cluster: str) -> Api:
    if not cluster:
        raise SpotkeeperError(f"no tag names the cluster: add kubernetes.io/cluster/NAME or {CLUSTER_TAG}")
    return _connect(cluster, time.time() // CONNECTION_SECONDS)


def forget() -> None:
    _connect.cache_clear()
    _token.cache_clear()


def explain(cluster: str, error: Exception) -> str:
    """The error, and what usually mends it."""
    fixes = {
        0: "if its endpoint is private or limited to some addresses, set the stack's VPC parameters",
        401: f"the function's role has no access entry; run `spotkeeper connect {cluster}`",
        403: f"the RBAC rules are missing or old; run `spotkeeper connect {cluster}`",
    }
    fix = fixes.get(error.status) if isinstance(error, ClusterError) else None
    return f"{error}; {fix}" if fix else str(error)


def report_unreachable(cluster: str, error: Exception) -> None:
    expected = isinstance(error, SpotkeeperError)
    log.error("cluster_unreachable", cluster=cluster, reason=explain(cluster, error), exc_info=not expected)
    measure({Metric.CLUSTER_UNREACHABLE: 1})


@lru_cache(maxsize=256)
def _connect(cluster: str, _period: float) -> Api:
    if endpoint := eks.read_endpoint(cluster):
        server, authority = endpoint
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(cadata=authority)
        return Api(server, tls, lambda: f"Bearer {_token(cluster, time.time() // TOKEN_SECONDS)}")

    from spotkeeper.kube.kubeconfig import from_secret  # the official client is slow to import

    name = KUBECONFIG_SECRET.format(cluster=cluster)
    try:
        return from_secret(read_secret(name), name)
    except AwsError as error:
        if error.code == "ResourceNotFoundException":
            raise SpotkeeperError(f"EKS has no cluster {cluster}, and there is no secret {name}") from error
        raise


@lru_cache(maxsize=256)
def _token(cluster: str, _period: float) -> str:
    return eks.mint_token(cluster)
