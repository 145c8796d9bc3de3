"""The reply that CloudFormation waits for."""

import json

import urllib3

from spotkeeper.errors import SpotkeeperError
from spotkeeper.values import Json

REASON_CHARACTERS = 600  # a whole reply may have 4,096 bytes, and JSON can spend six on a character
RETRIES = urllib3.Retry(total=4, backoff_factor=0.5, status_forcelist=(500, 502, 503, 504))


def reply(request: Json, failure: str = "") -> None:
    body = {key: request[key] for key in ("StackId", "RequestId", "LogicalResourceId")} | {
        "Status": "FAILED" if failure else "SUCCESS",
        "Reason": failure[:REASON_CHARACTERS],
        # It never changes: a new id would make CloudFormation delete the old one in an update.
        "PhysicalResourceId": request.get("PhysicalResourceId", request["LogicalResourceId"]),
    }
    try:
        # The URL is signed for a request with no content type.
        problem: object = urllib3.request(
            "PUT",
            request["ResponseURL"],
            body=json.dumps(body),
            headers={"Content-Type": ""},
            timeout=4,
            retries=RETRIES,
        ).status
    except urllib3.exceptions.HTTPError as error:
        problem = type(error).__name__  # its message holds the signed URL
    if problem != 200:
        raise SpotkeeperError(
            f"CloudFormation did not get the reply ({problem}); the functions must reach S3"
        )
