"""What a check is asked, and what it finds."""

from collections.abc import Callable, Iterator
from dataclasses import field, replace
from enum import StrEnum
from hashlib import sha256
from typing import Annotated

from pydantic import Field

from spotkeeper.errors import SpotkeeperError
from spotkeeper.values import Value


class Level(StrEnum):
    FAILURE = "failure"  # an interruption would not be handled as promised
    WARNING = "warning"
    NOTE = "note"
    OK = "ok"


class Check(StrEnum):
    """The names of those checks that other code looks for."""

    CLUSTER = "cluster"
    DRY_RUN = "dry-run"
    GUARD = "guard"
    LOGIN = "login"
    NODE_ROLE = "node-role"
    OUTAGE = "outage"
    OWN_LOGIN = "own-login"
    RBAC = "rbac"
    SECOND_HANDLER = "second-handler"
    UNASSESSED = "unassessed"


class Finding(Value):
    """It concerns a pool, else a cluster, else the stack."""

    level: Level
    check: str
    message: str
    fix: str = ""
    pool: str = ""
    cluster: str = ""
    function: str = ""  # the one that found it of itself
    # IAM refused a launch, and another finding may name the cause. For the doctor only: it is never printed.
    denied: Annotated[bool, Field(exclude_if=lambda denied: not denied)] = False


def failure(check: str, message: str, fix: str) -> Finding:
    return Finding(level=Level.FAILURE, check=check, message=message, fix=fix)


def warning(check: str, message: str, fix: str) -> Finding:
    return Finding(level=Level.WARNING, check=check, message=message, fix=fix)


def fine(check: str, message: str) -> Finding:
    return Finding(level=Level.OK, check=check, message=message)


def guarded(
    check: Iterator[Finding], explain: Callable[[SpotkeeperError], Finding], cluster: str = "", pool: str = ""
) -> Iterator[Finding]:
    """The findings of a check of that cluster or pool. An error that cuts it short is the last of them."""
    try:
        yield from (replace(each, cluster=cluster, pool=pool or each.pool) for each in check)
    except SpotkeeperError as error:
        yield replace(explain(error), cluster=cluster, pool=pool)


class Permission(Value):
    """In the words of a Kubernetes access review."""

    verb: str
    group: str = ""
    resource: str
    subresource: str = ""
    name: str = ""
    namespace: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {'/'.join(filter(None, (self.resource, self.subresource)))}"


def digest(url: str) -> str:
    """Stands for a webhook's URL, which is a secret."""
    return sha256(url.encode()).hexdigest()


class Cover(Value):
    """Which of a cluster's nodes the guard is meant to cover."""

    guard: str  # the digest of its URL, or "" while it is off
    all_nodes: bool = False
    pooled: tuple[str, ...] = ()  # instances
    observed: bool = False  # a pool of the cluster is a dry run


class Checklist(Value):
    """What a function is to try, under its own role and from its own network."""

    clusters: tuple[str, ...] = ()
    permissions: tuple[Permission, ...] = ()  # by default, those that no drain can do without
    pools: tuple[str, ...] = ()
    # By cluster: whose pods to judge; whose Nodes to look for, by pool; and the webhook URL's SHA-256, or "".
    spot_instances: dict[str, tuple[str, ...]] = field(default_factory=dict)
    members: dict[str, dict[str, tuple[str, ...]]] = field(default_factory=dict)
    webhooks: dict[str, str] = field(default_factory=dict)
    covers: dict[str, Cover] = field(default_factory=dict)
    guarded: bool = False  # without a cover: whether each cluster must have some guard registered


class Findings(Value):
    findings: tuple[Finding, ...]
