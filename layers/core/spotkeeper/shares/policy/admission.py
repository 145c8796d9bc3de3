"""An admission request, and the answer to it."""

from base64 import b64encode
from typing import Literal

from pydantic import AliasPath, ConfigDict, Field
from pydantic_core import to_json

from spotkeeper.kube.model.reviews import Wire, answer, read_review
from spotkeeper.kube.model.scheduling import PREFERRED
from spotkeeper.values import Json

MOST_BYTES = 4 * 2**20  # the API server itself takes no object above 3 MiB


class OwnerReference(Wire):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False


class _PodMetadata(Wire):
    name: str = ""
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    owner_references: tuple[OwnerReference, ...] = ()


class _Preference(Wire):
    weight: int
    preference: dict[str, list[Json] | None] = Field(default_factory=dict)  # of a node affinity


def _preferences(kind: str) -> tuple[_Preference, ...]:
    return Field((), validation_alias=AliasPath("affinity", kind, PREFERRED))


class _Spread(Wire):
    topology_key: str
    when_unsatisfiable: str


class _Spec(Wire):
    node_name: str = ""
    affinity: dict[str, Json | None] | None = None
    node_selector: dict[str, str] = Field(default_factory=dict)
    preferred_nodes: tuple[_Preference, ...] = _preferences("nodeAffinity")
    preferred_pods: tuple[_Preference, ...] = _preferences("podAffinity")
    avoided_pods: tuple[_Preference, ...] = _preferences("podAntiAffinity")
    topology_spread_constraints: tuple[_Spread, ...] = ()


class NewPod(Wire):
    """The few fields that we read. Containers, and the secrets in them, are never held."""

    metadata: _PodMetadata
    spec: _Spec

    @property
    def owner(self) -> OwnerReference | None:
        return next((owner for owner in self.metadata.owner_references if owner.controller), None)


class AdmissionRequest(Wire):
    uid: str
    operation: Literal["CREATE"]
    namespace: str
    dry_run: bool = False
    object: NewPod


class _Review(Wire):
    model_config = ConfigDict(defer_build=False)  # every call needs it

    request: AdmissionRequest


def read_request(body: str | bytes) -> AdmissionRequest:
    return read_review(_Review, body, MOST_BYTES, "a new pod").request


def allow(request: AdmissionRequest, patch: list[Json] | None = None, warning: str | None = None) -> Json:
    response: Json = {"allowed": True}
    if patch:
        response |= {"patchType": "JSONPatch", "patch": b64encode(to_json(patch)).decode()}
    if warning:
        response["warnings"] = [warning]
    return answer(request.uid, **response)
