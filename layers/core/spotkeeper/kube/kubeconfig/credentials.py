"""Turning a kubeconfig's user into headers and a client certificate, and keeping those fresh."""

import json
import re
import ssl
import threading
import time
from base64 import urlsafe_b64decode
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf
from tempfile import NamedTemporaryFile
from urllib.parse import quote

import urllib3

from spotkeeper.kube.client import KubeconfigError
from spotkeeper.kube.kubeconfig import files, plugins
from spotkeeper.kube.kubeconfig.document import AuthProvider, Selection, User
from spotkeeper.kube.proxies import basic

REREAD_SECONDS = 60  # kubelet rotates a service account's token, and its own certificate, in place
SHORTEST_SECONDS = 1  # so that a burst of refusals runs a plugin once

Reread = Callable[[], User]  # the user, as the kubeconfig has it now


@dataclass(frozen=True, repr=False)
class Credential:
    tls: ssl.SSLContext
    authorization: str | None = None
    expires: float = inf
    lasting: bool = False  # it may well be good after that, and serves on if no other can be had


class Renewing:
    """Safe to share between threads."""

    def __init__(self, obtain: Callable[[], Credential]) -> None:
        self._obtain, self._lock = obtain, threading.Lock()
        self._credential, self._obtained_at = obtain(), time.time()

    def current(self) -> Credential:
        with self._lock:
            if time.time() > max(self._credential.expires, self._obtained_at + SHORTEST_SECONDS):
                try:
                    self._credential = self._obtain()
                except KubeconfigError:
                    if not self._credential.lasting:
                        raise
                self._obtained_at = time.time()
            return self._credential

    def expire(self) -> None:
        with self._lock:
            self._credential = replace(self._credential, expires=0)


def obtain(selection: Selection, reread: Reread) -> Credential:
    """In client-go's order: what the kubeconfig holds or names comes before a plugin."""
    cluster, user = selection.cluster, selection.user
    if selection.server.startswith("http:"):  # kubectl sends no credentials in the clear
        return Credential(_tls(b"", False, b"", b""))
    authority = _content(
        cluster.certificate_authority_data, cluster.certificate_authority, "certificate-authority"
    )
    certificate = _content(user.client_certificate_data, user.client_certificate, "client-certificate")
    key = certificate and _content(user.client_key_data, user.client_key, "client-key")
    authorization, expires, lasting = _written(user), time.time() + REREAD_SECONDS, True
    if user.auth_provider and not authorization:
        token, expires = _id_token(reread().auth_provider or user.auth_provider)
        authorization, lasting = _bearer(token), False
    elif user.exec and not (authorization or certificate):
        status = plugins.run(user.exec, cluster, authority)
        authorization, certificate, key = (
            _bearer(status.token),
            status.certificate.encode(),
            status.key.encode(),
        )
        expires, lasting = status.expires.timestamp() if status.expires else inf, False
    tls = _tls(authority, cluster.insecure_skip_tls_verify, certificate, key)
    return Credential(tls, authorization, expires, lasting)


def impersonation(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user)] if user.as_user else []
    headers += [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='', errors='replace')}", each) for each in values]
    # The server takes a blank name for none, and would let us act as ourselves.
    if user.as_user.isspace() or not all(value.isprintable() for _, value in headers):
        raise KubeconfigError("a name to impersonate is blank, or holds a control character")
    return [(name, value.encode().decode("latin-1")) for name, value in headers]  # sent as UTF-8


def _content(data: bytes, path: str, field: str) -> bytes:
    content = files.read(path, f"the file that {field} names") if path else data
    if path and not content.strip():
        raise KubeconfigError(f"the file that {field} names is empty")
    return content


def _written(user: User) -> str | None:
    if user.token_file:
        try:
            return _bearer(_content(b"", user.token_file, "tokenFile").decode("utf-8-sig", "replace"))
        except KubeconfigError:
            if not user.token:
                raise
    return basic(user.username, user.password) if user.username else _bearer(user.token)


def _bearer(token: str) -> str | None:
    if token and not re.fullmatch(r"[ -~]+", token.strip()):
        raise KubeconfigError("the token is blank, or holds a line break or a character that no token has")
    return f"Bearer {token.strip()}" if token else None


def _id_token(provider: AuthProvider) -> tuple[str, float]:
    """Renewing it would use up the refresh token, which only kubectl writes back to the kubeconfig."""
    if provider.name != "oidc":
        raise KubeconfigError(f"kubectl has no auth-provider {provider.name!r} any more: use an exec plugin")
    token = provider.config.get("id-token") or ""
    try:
        expires = float(json.loads(urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (ValueError, LookupError, TypeError, RecursionError):
        expires = 0
    if expires < time.time():
        raise KubeconfigError("the oidc id-token has expired: run any kubectl command to renew it")
    return token, expires


@lru_cache(maxsize=64)  # connections are kept for as long as the context is the same object
def _tls(authority: bytes, insecure: bool, certificate: bytes, key: bytes) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Go trusts an intermediate authority that it is given
    tls.hostname_checks_common_name = False
    if insecure:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    elif not authority:
        tls.load_default_certs()
    else:
        try:
            tls.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise KubeconfigError("the certificate authority holds no PEM certificate") from None
    if certificate:
        with NamedTemporaryFile() as file:  # for its owner alone; `ssl` takes a key only from a file
            file.write(certificate + b"\n" + key)
            file.flush()
            try:
                tls.load_cert_chain(file.name, password="")
            except ssl.SSLError:
                raise KubeconfigError("the client certificate and key are no unencrypted PEM pair") from None
    return tls
