"""Entering a cluster as the user, and never another cluster than the one that was named."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from spotkeeper.aws import eks
from spotkeeper.aws.session import AwsError, pages
from spotkeeper.checks.findings import some
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.names import KUBECONFIG_SECRET
from spotkeeper.nodes import access

AUTHORITY = "/api/v1/namespaces/default/configmaps/kube-root-ca.crt"


@dataclass(frozen=True)
class Login:
    kubeconfig: Path | None = None
    context: str | None = None

    def enter(self, cluster: str) -> Api:
        """With the kubeconfig that was given; else with an EKS token, or the default kubeconfig."""
        endpoint = eks.read_endpoint(cluster)
        if self.kubeconfig or self.context:
            api = self._from_file()
            if endpoint and not _is_same(api, *endpoint):
                raise SpotkeeperError(
                    f"the kubeconfig leads to {api.server}, which is not the cluster {cluster} "
                    f"({endpoint[0]}): choose its context with --context"
                )
            return api
        stack_way = _as_the_stack_does(cluster)
        try:
            if endpoint:
                stack_way.get("/api/v1/nodes", limit=1)
                return stack_way
            refusal = f"the cluster {cluster} is outside EKS"
        except ClusterError as error:
            refusal = f"your own EKS token does not get into {cluster} ({error})"
        with suppress(ClusterError):
            # The current context may be any cluster at all, so only the same address will do.
            if (api := self._from_file()).server.lower() == stack_way.server.lower():
                return api
        raise SpotkeeperError(f"{refusal}: give an administrator's kubeconfig with --kubeconfig or --context")

    def _from_file(self) -> Api:
        from spotkeeper.kube.kubeconfig import from_file  # the official client is slow to import

        return from_file(
            self.kubeconfig or Path(os.environ.get("KUBECONFIG") or "~/.kube/config"), self.context
        )


def _as_the_stack_does(cluster: str) -> Api:
    try:
        return access.enter(cluster)
    except (AwsError, ClusterError):
        raise
    except SpotkeeperError as error:
        known: list[str] = []
        with suppress(AwsError):
            known = [str(name) for name in pages("eks", "list_clusters", "clusters")]
        secret = KUBECONFIG_SECRET.format(cluster=cluster)
        raise SpotkeeperError(
            f"EKS has no cluster {cluster} here (it has {some(known) or 'none'}). "
            f"For one outside EKS, give --kubeconfig, and store the functions' own in the secret {secret}"
        ) from error


def _is_same(api: Api, server: str, authority: str) -> bool:
    """Through a tunnel or a proxy the address differs, and the cluster's own authority tells."""
    if api.server.lower() == server.rstrip("/").lower():
        return True
    published = (api.find(AUTHORITY) or {}).get("data", {}).get("ca.crt", "")
    return "".join(authority.split()) in "".join(published.split())
