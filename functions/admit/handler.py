"""The mutating admission webhook, behind an HTTP API. Any status but 200 admits the pod unchanged."""

import json
import os
from base64 import b64decode

from spotkeeper.shares.admit import admit, is_authentic, prepare
from spotkeeper.shares.policy.admission import BadReview, read_request
from spotkeeper.telemetry import log
from spotkeeper.values import Json

prepare()


def handler(event: Json, context: object) -> Json:
    cluster, secret = event["pathParameters"]["cluster"], event["pathParameters"]["secret"]
    if not is_authentic(os.environ["WEBHOOK_SECRET_ARN"], cluster, secret):
        return _reply(404, {"message": "Not Found"})  # not logged: strangers must not run up the bill
    body = event.get("body", "")
    try:
        request = read_request(b64decode(body) if event.get("isBase64Encoded") else body)
    except BadReview as error:
        log.warning("bad_review", extra={"cluster": cluster, "reason": str(error)})
        return _reply(400, {"message": str(error)})
    return _reply(200, admit(cluster, request))


def _reply(status: int, body: Json) -> Json:
    return {"statusCode": status, "headers": {"content-type": "application/json"}, "body": json.dumps(body)}
