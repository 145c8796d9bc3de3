"""What a kubeconfig says, and which cluster and user several of them come to. Reads no file."""

import json
from base64 import b64decode
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

import yaml
from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from spotkeeper.kube.client import KubeconfigError
from spotkeeper.values import Parsed, some

MOST_VALUES = 1_000_000  # with YAML's aliases written out, which can double it on every line

T = TypeVar("T")


def _decoded(text: object) -> bytes:
    if not isinstance(text, str):
        raise ValueError("expected base64")
    return b64decode("".join(text.split()), validate=True)


Data = Annotated[bytes, BeforeValidator(_decoded)]


class Section(Parsed):
    """As in Go, a null is a field left out, and unknown fields are ignored."""

    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"), hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, raw: object) -> object:
        return {k: v for k, v in raw.items() if v is not None} if isinstance(raw, dict) else raw

    def given(self) -> set[str]:
        """The fields that are not empty, as the file spells them."""
        return {field.alias or name for name, field in type(self).model_fields.items() if getattr(self, name)}


class Named(Section):
    name: str = ""


class Extension(Named):
    extension: Any = None


class Cluster(Section):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = Field(False, strict=True)
    certificate_authority: str = ""
    certificate_authority_data: Data = b""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()


class Variable(Named):
    value: str = ""


class Plugin(Section):
    command: str = ""
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    api_version: str = Field("", alias="apiVersion")
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = Field("", alias="interactiveMode")


class AuthProvider(Named):
    config: dict[str, str | None] = {}


class User(Section):
    client_certificate: str = ""
    client_certificate_data: Data = b""
    client_key: str = ""
    client_key_data: Data = b""
    token: str = ""
    token_file: str = Field("", alias="tokenFile")
    username: str = ""
    password: str = ""
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}
    auth_provider: AuthProvider | None = None
    exec: Plugin | None = None


class Context(Section):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class NamedCluster(Named):
    cluster: Cluster = Field(default_factory=Cluster.model_construct)


class NamedUser(Named):
    user: User = Field(default_factory=User.model_construct)


class NamedContext(Named):
    context: Context = Field(default_factory=Context)


class Document(Section):
    kind: Literal["", "Config"] = ""
    api_version: Literal["", "v1"] = Field("", alias="apiVersion")
    current_context: str = ""
    clusters: tuple[NamedCluster, ...] = ()
    users: tuple[NamedUser, ...] = ()
    contexts: tuple[NamedContext, ...] = ()


@dataclass(frozen=True, repr=False)
class Selection:
    context: str
    server: str  # with its scheme
    cluster: Cluster
    user: User
    namespace: str = ""


S = TypeVar("S", bound=Section)


class _Loader(yaml.SafeLoader):
    """To kubectl a date is text."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def parse(content: bytes) -> Document:
    document = load(content, Document)
    lists = {"cluster": document.clusters, "user": document.users, "context": document.contexts}
    for kind, entries in lists.items():
        for name, count in Counter(entry.name for entry in entries).items():
            if count > 1:
                raise KubeconfigError(f"it defines the {kind} {name!r} more than once")
    return document


def load(content: bytes, kind: type[S]) -> S:
    """From JSON or YAML. The parsers' own messages quote the text, so they are neither shown nor chained."""
    try:
        return kind.model_validate(_tree(content))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        problem = f"{where} is wrong: {first['msg']}" if where else "it is not a mapping"
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        problem = "it is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")
    except (yaml.YAMLError, ValueError, LookupError):  # the last two come from a tag such as !!int
        problem = "it is neither YAML nor JSON"
    except RecursionError:
        problem = "it is nested too deeply"
    raise KubeconfigError(problem)


def _tree(content: bytes) -> object:
    with suppress(ValueError):
        return json.loads(content)  # YAML would refuse its tabs
    loader = _Loader(content)
    root = loader.get_node() if loader.check_node() else None
    if root is None:
        return {}
    waiting, count = [root], 0
    while waiting:
        node = waiting.pop()
        if isinstance(node, yaml.CollectionNode):
            count += len(node.value)
            waiting += chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        if count > MOST_VALUES:
            raise KubeconfigError("its aliases make it too large")
    return loader.construct_document(root) or {}


def choose(documents: Sequence[Document], context: str | None) -> Selection:
    """The first document that sets the current context wins, as does the first to define each name."""
    contexts = _first_wins((e.name, e.context) for each in documents for e in each.contexts)
    clusters = _first_wins((e.name, e.cluster) for each in documents for e in each.clusters)
    users = _first_wins((e.name, e.user) for each in documents for e in each.users)
    name = context or next((each.current_context for each in documents if each.current_context), "")
    name = name if name in contexts else name.strip()
    if not name or name not in contexts:
        missing = f"it has no context {name!r}" if name else "it has no current context"
        raise KubeconfigError(f"{missing} (it has {some(contexts) or 'none'})")
    wanted = contexts[name]
    if wanted.cluster not in clusters:
        raise KubeconfigError(
            f"the context {name!r} names the cluster {wanted.cluster!r}, which is not defined"
        )
    cluster = clusters[wanted.cluster]
    server = _server(cluster)
    if wanted.user and wanted.user not in users and server.startswith("https:"):
        raise KubeconfigError(f"the context {name!r} names the user {wanted.user!r}, which is not defined")
    user = users.get(wanted.user) or User.model_construct()
    if problem := _contradiction(cluster.given() | user.given()):
        raise KubeconfigError(f"the context {name!r} has {problem}")
    return Selection(name, server, cluster, user, wanted.namespace)


def _first_wins(entries: Iterable[tuple[str, T]]) -> dict[str, T]:
    found: dict[str, T] = {}
    for name, entry in entries:
        found.setdefault(name, entry)
    return found


def _server(cluster: Cluster) -> str:
    text = cluster.server.strip()
    schemeless = "://" not in text
    if text and schemeless and (cluster.certificate_authority or cluster.certificate_authority_data):
        raise KubeconfigError("its server lacks https://, and so means plain HTTP with no credentials")
    with suppress(ValueError):
        url = urlsplit(f"http://{text}" if schemeless else text)
        path = url.path.rstrip("/")
        plain = text.isprintable() and " " not in text and "@" not in text.removesuffix(url.path)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and plain:
            return f"{url.scheme}://{url.netloc}{path}"
    raise KubeconfigError("its server is not of the form https://HOST[:PORT][/PATH]")


_EITHER = (
    ("certificate-authority", "certificate-authority-data"),
    ("certificate-authority", "insecure-skip-tls-verify"),
    ("certificate-authority-data", "insecure-skip-tls-verify"),
    ("client-certificate", "client-certificate-data"),
    ("client-key", "client-key-data"),
    ("token", "username"),
    ("token", "password"),
    ("tokenFile", "username"),
    ("exec", "auth-provider"),
)
_NEEDS = {
    "client-certificate": ("client-key", "client-key-data"),
    "client-certificate-data": ("client-key-data", "client-key"),
    "as-uid": ("as",),
    "as-groups": ("as",),
    "as-user-extra": ("as",),
}


def _contradiction(given: set[str]) -> str | None:
    both = (f"both {one} and {other}" for one, other in _EITHER if {one, other} <= given)
    lacking = (
        f"{key} but no {any_of[0]}"
        for key, any_of in _NEEDS.items()
        if key in given and given.isdisjoint(any_of)
    )
    return next(both, None) or next(lacking, None)
