"""Logging in with a kubeconfig, whose many forms of credentials the official client resolves."""

import ssl
from pathlib import Path
from typing import Any, cast

import yaml
from kubernetes import config
from kubernetes.client.configuration import Configuration

from spotkeeper.kube.client import Api, KubeconfigError

_UNUSABLE = (config.ConfigException, yaml.YAMLError, OSError, ValueError, TypeError, AttributeError, KeyError)
_INLINE = {"token", "client-certificate-data", "client-key-data"}
_NOT_INLINE = {"exec", "auth-provider", "tokenFile", "client-certificate", "client-key"}


def from_file(path: Path | None = None, context: str | None = None) -> Api:
    """Without a path: $KUBECONFIG, then ~/.kube/config."""
    settings = Configuration()
    try:
        config.load_kube_config(str(path) if path else None, context, settings, persist_config=False)
        return _connect(settings)
    except _UNUSABLE as error:
        raise KubeconfigError(f"cannot use the kubeconfig {path or 'found by default'}: {error}") from error


def from_secret(text: str, name: str) -> Api:
    settings = Configuration()
    try:
        document = yaml.safe_load(text)
        # The loader would run a command or read a file of ours for whoever can write the secret.
        if others := {key for user in document["users"] for key in user["user"]} - _INLINE:
            named = ", ".join(sorted(others & _NOT_INLINE)) or "another kind of login"
            raise KubeconfigError(
                f"the kubeconfig in {name} uses {named}; it must hold a token or a certificate itself"
            )
        config.load_kube_config_from_dict(document, None, settings, persist_config=False)
        return _connect(settings)
    except _UNUSABLE as error:
        kind = type(error).__name__
    # The parser's own message quotes the text, credentials and all, so it is neither shown nor chained.
    raise KubeconfigError(f"the secret {name} does not hold a usable kubeconfig ({kind})")


def from_service_account() -> Api:
    settings = Configuration()
    try:
        config.load_incluster_config(settings)
    except config.ConfigException as error:
        raise KubeconfigError(f"not running in a pod, and no kubeconfig was given: {error}") from error
    return _connect(settings)


def _connect(settings: Any) -> Api:
    tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # older clusters' authorities lack a key identifier
    if not settings.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    if settings.cert_file:
        tls.load_cert_chain(settings.cert_file, settings.key_file)

    def authorization() -> str | None:
        return cast(str | None, settings.auth_settings().get("BearerToken", {}).get("value"))

    return Api(settings.host, tls, authorization, server_name=settings.tls_server_name, proxy=settings.proxy)
