"""Running an `exec` credential plugin, by client-go's protocol."""

import json
import os
import shutil
import subprocess
from base64 import b64encode

from pydantic import AwareDatetime, Field

from spotkeeper.kube.client import KubeconfigError
from spotkeeper.kube.kubeconfig.document import Cluster, Plugin, Section, load
from spotkeeper.values import Json

V1, V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
EXTENSION = "client.authentication.k8s.io/exec"
SECONDS = 300  # enough for a person to log in through a browser


class ExecStatus(Section):
    token: str = ""
    certificate: str = Field("", alias="clientCertificateData")
    key: str = Field("", alias="clientKeyData")
    expires: AwareDatetime | None = Field(None, alias="expirationTimestamp")


class Answer(Section):
    api_version: str = Field("", alias="apiVersion")
    status: ExecStatus | None = None


def run(plugin: Plugin, cluster: Cluster, authority: bytes) -> ExecStatus:
    try:
        return _status(plugin, _output(plugin, cluster, authority))
    except KubeconfigError as error:
        raise KubeconfigError(f"the exec plugin {plugin.command!r} {error}") from None


def _output(plugin: Plugin, cluster: Cluster, authority: bytes) -> bytes:
    if plugin.api_version not in (V1, V1BETA1):
        raise KubeconfigError(f"must have the apiVersion {V1} or {V1BETA1}")
    if plugin.api_version == V1 and not plugin.interactive_mode:
        raise KubeconfigError("must have an interactiveMode")
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise KubeconfigError("needs a terminal, and standard input is none")
    spec: Json = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _described(cluster, authority)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    try:
        # In our own PATH, whichever the plugin is given.
        if (program := shutil.which(plugin.command)) is None:
            raise KubeconfigError(f"was not found, or may not be run. {plugin.install_hint}".strip())
        variables = {each.name: each.value for each in plugin.env}
        done = subprocess.run(
            [program, *plugin.args],
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # its prompts and complaints go to our stderr
            timeout=SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise KubeconfigError(f"gave no answer in {SECONDS} s") from None
    except (OSError, ValueError, TypeError) as error:
        raise KubeconfigError(f"could not be started: {getattr(error, 'strerror', error)}") from None
    if done.returncode:
        raise KubeconfigError(f"failed with exit code {done.returncode}")
    return done.stdout


def _described(cluster: Cluster, authority: bytes) -> Json:
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": b64encode(authority).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next((each.extension for each in cluster.extensions if each.name == EXTENSION), None)
    return {**{key: value for key, value in fields.items() if value}, "config": config}


def _status(plugin: Plugin, output: bytes) -> ExecStatus:
    try:
        answer = load(output, Answer)
    except KubeconfigError as error:
        raise KubeconfigError(f"printed no ExecCredential: {error}") from None
    if answer.api_version != plugin.api_version:
        raise KubeconfigError(f"did not answer in {plugin.api_version}")
    status = answer.status
    if status is None or bool(status.certificate) != bool(status.key) or not (status.token or status.key):
        raise KubeconfigError("gave neither a token nor a certificate with its key")
    return status
