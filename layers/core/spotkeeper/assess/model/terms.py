"""What the user says about an assessment, in place of what it would measure or assume."""

from collections.abc import Mapping
from dataclasses import field
from enum import StrEnum

from spotkeeper.values import NOTICE_SECONDS, Value


class Scope(StrEnum):
    NODE = "node"
    ZONE = "zone"  # all spot nodes of one instance type in one zone


class Given(Value):
    """Seconds for every workload, and for some by `namespace/name`."""

    for_all: float | None = None
    by_name: Mapping[str, float] = field(default_factory=dict)

    def of(self, namespace: str, name: str) -> float | None:
        return self.by_name.get(f"{namespace}/{name}", self.for_all)


class AssessmentTerms(Value):
    boot: float | None = None
    start: Given = Given()
    stop: Given = Given()
    notice: float = NOTICE_SECONDS
    scope: Scope = Scope.NODE  # the loss that a workload's verdict is about
    all_spot: bool = False  # every node counts as spot
    node: str | None = None  # the only one to lose, whatever its market
    namespaces: tuple[str, ...] = ()  # the only ones to report on
    # With no spotkeeper, from a machine's death until Kubernetes gives up its pods.
    forget_seconds: float = 60
