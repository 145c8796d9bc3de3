"""Entering a cluster by its name: with an EKS token, or else with a kubeconfig from Secrets Manager."""

import ssl
import time
from functools import partial

from cachetools.func import ttl_cache

from spotkeeper.aws import eks
from spotkeeper.aws.secrets import read_secret
from spotkeeper.aws.session import Aws, AwsError
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.metrics import Metric
from spotkeeper.names import CLUSTER_TAG, KUBECONFIG_SECRETS, KUBERNETES_GROUP
from spotkeeper.telemetry import log, measure

TOKEN_SECONDS = 300
CONNECTION_SECONDS = 900  # after which a recreated cluster or a rotated secret is noticed


class NoSuchCluster(SpotkeeperError):
    pass


class Clusters:
    def __init__(self, aws: Aws, group: str = KUBERNETES_GROUP) -> None:
        """`group` is the caller's in Kubernetes."""
        self._aws, self.group = aws, group
        # By the wall clock, which goes on while Lambda has the function frozen.
        self._connected = ttl_cache(256, CONNECTION_SECONDS, time.time)(self._connect)

    def enter(self, cluster: str) -> Api:
        if not cluster:
            raise NoSuchCluster(f"no tag names the cluster: add kubernetes.io/cluster/NAME or {CLUSTER_TAG}")
        return self._connected(cluster)

    def forget(self) -> None:
        self._connected.cache_clear()

    def _connect(self, cluster: str) -> Api:
        if endpoint := eks.read_endpoint(self._aws, cluster):
            server, authority = endpoint
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            tls.load_verify_locations(cadata=authority)
            token = ttl_cache(1, TOKEN_SECONDS, time.time)(partial(eks.mint_token, self._aws, cluster))
            return Api(server, tls, lambda: f"Bearer {token()}")

        from spotkeeper.kube.kubeconfig import from_secret  # spares an EKS cluster the YAML parser

        name = KUBECONFIG_SECRETS[self.group].format(cluster=cluster)
        try:
            return from_secret(read_secret(self._aws, name), name)
        except AwsError as error:
            if error.code == "ResourceNotFoundException":
                raise NoSuchCluster(f"EKS has no cluster {cluster}, and there is no secret {name}") from error
            raise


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
