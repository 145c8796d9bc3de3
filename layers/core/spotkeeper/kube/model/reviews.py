"""The AdmissionReview that an API server sends to a webhook, and the one that it gets back."""

from typing import TypeVar

from pydantic import ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from spotkeeper.errors import BadReview
from spotkeeper.values import Json, Parsed

Review = TypeVar("Review", bound=Parsed)


class Wire(Parsed):
    """A part of a review, as Kubernetes spells it."""

    model_config = ConfigDict(alias_generator=to_camel, strict=True)


def read_review(model: type[Review], body: str | bytes, most_bytes: int, subject: str) -> Review:
    if len(body) > most_bytes:
        raise BadReview(f"the body is larger than {most_bytes >> 20} MiB")
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
    # The parser's full message quotes the object, as may a longer path, so neither is shown or chained.
    where = ".".join(map(str, first["loc"][:2])) or "the body"
    raise BadReview(f"the request is no AdmissionReview of {subject}: {where}: {first['msg']}")


def answer(uid: str, **response: object) -> Json:
    return {
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": {"uid": uid, **response},
    }
