"""Logging in with a kubeconfig, which means here what it means to kubectl, or else is refused.

The official Python client cannot be used for this. It takes the last file's current context, drops
impersonation, and goes on without credentials when a plugin fails. No message here quotes a credential.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from spotkeeper.kube.client import Api, KubeconfigError
from spotkeeper.kube.kubeconfig import credentials, files
from spotkeeper.kube.kubeconfig.document import Cluster, Selection, User, choose, parse
from spotkeeper.kube.proxies import ProxyError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_INLINE = {"token", "client-certificate-data", "client-key-data"}


def from_file(path: Path | None = None, context: str | None = None) -> Api:
    """Without a path: $KUBECONFIG's files or else ~/.kube/config, and failing those the pod's account."""
    paths = files.paths(path, os.environ)
    with _blaming(f"the kubeconfig {os.pathsep.join(map(str, paths))}"):
        documents = files.read_all(paths, required=path is not None)
        if path or context or any(each.current_context for each in documents) or not _pods_server():
            selection = choose(documents, context)
            return _connect(selection, lambda: choose(files.read_all(paths), selection.context).user)
    return from_service_account()


def default_server() -> str:
    """Where the current context leads. Runs no plugin."""
    return choose(files.read_all(files.paths(None, os.environ)), None).server


def from_secret(text: str, name: str) -> Api:
    with _blaming(f"the kubeconfig in the secret {name}"):
        document = parse(text.encode(errors="replace"))
        # Whoever can write the secret must not be able to run a command or read a file of ours.
        used = {key for each in document.users for key in each.user.given()} - _INLINE
        used |= {"certificate-authority" for each in document.clusters if each.cluster.certificate_authority}
        if used:
            raise KubeconfigError(
                f"it uses {', '.join(sorted(used))}; it must hold a token or a certificate itself"
            )
        selection = choose([document], None)
        return _connect(selection, lambda: selection.user)


def from_service_account() -> Api:
    if (server := _pods_server()) is None:
        raise KubeconfigError("not running in a pod with a service account, and no kubeconfig was given")
    authority, token = str(SERVICE_ACCOUNT / "ca.crt"), str(SERVICE_ACCOUNT / "token")
    cluster = Cluster.model_validate({"server": server, "certificate-authority": authority})
    user = User.model_validate({"tokenFile": token})
    with _blaming("the pod's service account"):
        own = SERVICE_ACCOUNT / "namespace"
        namespace = files.read(own).decode(errors="replace").strip() if own.is_file() else ""
        return _connect(Selection("", server, cluster, user, namespace), lambda: user)


def _pods_server() -> str | None:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not (host and port and (SERVICE_ACCOUNT / "token").is_file()):
        return None
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


def _connect(selection: Selection, reread: credentials.Reread) -> Api:
    login = credentials.Renewing(partial(credentials.obtain, selection, reread))
    return Api(
        selection.server,
        lambda: login.current().tls,
        lambda: login.current().authorization,
        context=selection.context,
        namespace=selection.namespace,
        server_name=selection.cluster.tls_server_name or None,
        proxy=selection.cluster.proxy_url.strip() or None,
        headers=credentials.impersonation(selection.user),
        on_unauthorized=login.expire,
    )


@contextmanager
def _blaming(source: str) -> Iterator[None]:
    try:
        yield
    except (KubeconfigError, ProxyError) as error:
        raise KubeconfigError(f"cannot use {source}: {error}") from None
