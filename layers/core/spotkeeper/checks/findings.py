"""What a check is asked, and what it finds."""

from collections.abc import Iterable
from dataclasses import field
from enum import StrEnum

from spotkeeper.values import Json, Value

NAMES_SHOWN = 5


class Level(StrEnum):
    FAILURE = "failure"  # an interruption would not be handled as promised
    WARNING = "warning"
    NOTE = "note"
    OK = "ok"


class Finding(Value):
    """It concerns a pool, else a cluster, else the stack."""

    level: Level
    check: str
    message: str
    fix: str = ""
    pool: str = ""
    cluster: str = ""
    function: str = ""  # the one that found it of itself


def failure(check: str, message: str, fix: str) -> Finding:
    return Finding(level=Level.FAILURE, check=check, message=message, fix=fix)


def warning(check: str, message: str, fix: str) -> Finding:
    return Finding(level=Level.WARNING, check=check, message=message, fix=fix)


def fine(check: str, message: str) -> Finding:
    return Finding(level=Level.OK, check=check, message=message)


def some(names: Iterable[str]) -> str:
    """The first few, so that a message stays readable in a large cluster."""
    listed = list(dict.fromkeys(names))
    more = f" and {len(listed) - NAMES_SHOWN} more" if len(listed) > NAMES_SHOWN else ""
    return ", ".join(listed[:NAMES_SHOWN]) + more


class Permission(Value):
    """In the words of a Kubernetes access review."""

    verb: str
    group: str = ""
    resource: str
    subresource: str = ""
    name: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {'/'.join(filter(None, (self.resource, self.subresource)))}"


class Checklist(Value):
    """What a function is to try, under its own role and from its own network."""

    clusters: tuple[str, ...] = ()
    permissions: tuple[Permission, ...] = ()  # by default, those that no drain can do without
    pools: tuple[str, ...] = ()
    spot_instances: dict[str, tuple[str, ...]] = field(
        default_factory=dict
    )  # by cluster: whose pods to judge
    members: dict[str, dict[str, tuple[str, ...]]] = field(
        default_factory=dict
    )  # by cluster and pool: whose Nodes to look for
    webhooks: dict[str, str] = field(
        default_factory=dict
    )  # by cluster: the SHA-256 of the URL that it should call, or ""

    def as_event(self) -> Json:
        return {"action": "check", **self.dump(exclude_defaults=True)}


class Findings(Value):
    findings: tuple[Finding, ...]
