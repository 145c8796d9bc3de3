"""An API server's call, through an HTTP API. Any status but 200 lets its request pass unchanged."""

import hmac
import json
from base64 import b64decode
from collections.abc import Callable

from spotkeeper.aws.secrets import read_secret
from spotkeeper.aws.session import Aws
from spotkeeper.errors import BadReview
from spotkeeper.kube.model.registrations import secret_path
from spotkeeper.telemetry import log
from spotkeeper.values import Json

SECRET_SECONDS = 300

Review = Callable[[str, str | bytes], Json]  # of a cluster's name and the body


def answer(aws: Aws, secret_arn: str, event: Json, review: Review) -> Json:
    """Powertools' class for the event comes with those of all other events, which slows a cold start."""
    cluster, given = event["pathParameters"]["cluster"], event["pathParameters"]["secret"]
    if not _is_path_of(cluster, given, read_secret(aws, secret_arn, SECRET_SECONDS)):
        return _reply(404, {"message": "Not Found"})  # not logged: strangers must not run up the bill
    try:
        return _reply(200, review(cluster, _body(event)))
    except BadReview as error:
        log.warning("bad_review", extra={"cluster": cluster, "reason": str(error)})
        return _reply(400, {"message": str(error)})


def _is_path_of(cluster: str, given: str, secret: str) -> bool:
    try:
        expected = secret_path("", secret, cluster).rpartition("/")[2]
        return hmac.compare_digest(expected.encode(), given.encode())
    except UnicodeEncodeError:
        return False


def _body(event: Json) -> str | bytes:
    body: str = event.get("body") or ""
    try:
        return b64decode(body) if event.get("isBase64Encoded") else body
    except ValueError:
        raise BadReview("the body is not the base64 that it is said to be") from None


def _reply(status: int, body: Json) -> Json:
    return {"statusCode": status, "headers": {"content-type": "application/json"}, "body": json.dumps(body)}
