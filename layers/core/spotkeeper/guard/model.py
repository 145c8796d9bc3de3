"""An API server's review of an eviction, and the answers to it."""

from typing import Annotated, Literal

from pydantic import AliasPath, Field, StringConstraints

from spotkeeper.kube.model.reviews import Wire, answer, read_review
from spotkeeper.names import OWN_EVICTION_ANNOTATION
from spotkeeper.values import Json

MOST_BYTES = 2**20  # a review takes about 1 KB, and a user's groups some more

# They become part of a path.
Name = Annotated[str, StringConstraints(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]


def _option(*path: str) -> AliasPath:
    return AliasPath("object", "deleteOptions", *path)


class Eviction(Wire):
    uid: Annotated[str, StringConstraints(max_length=128)]
    namespace: Name
    name: Name
    sub_resource: Literal["eviction"]
    dry_run: bool = False
    user: str = Field("", validation_alias=AliasPath("userInfo", "username"))
    annotations: dict[str, str] = Field({}, validation_alias=AliasPath("object", "metadata", "annotations"))
    dry_run_stages: list[str] = Field([], validation_alias=_option("dryRun"))
    grace: int | None = Field(None, validation_alias=_option("gracePeriodSeconds"))
    pod_uid: str = Field("", validation_alias=_option("preconditions", "uid"))

    @property
    def passes_unread(self) -> bool:
        """The registration keeps these from us, where the cluster knows `matchConditions`."""
        return self.dry_run or bool(self.dry_run_stages) or OWN_EVICTION_ANNOTATION in self.annotations


class _Review(Wire):
    api_version: Literal["admission.k8s.io/v1"]
    kind: Literal["AdmissionReview"]
    request: Eviction


def read_eviction(body: str | bytes) -> Eviction:
    return read_review(_Review, body, MOST_BYTES, "an eviction").request


def allow(eviction: Eviction, warning: str | None = None) -> Json:
    return answer(eviction.uid, allowed=True, **({"warnings": [warning]} if warning else {}))


def put_off(eviction: Eviction, why: str) -> Json:
    """As a budget refuses. With a Retry-After, each refusal would tie up one of the drainer's workers."""
    status = {"code": 429, "reason": "TooManyRequests", "message": why}
    return answer(eviction.uid, allowed=False, status=status)
