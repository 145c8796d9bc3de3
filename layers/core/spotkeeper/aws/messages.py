"""Words to the outside: EventBridge events, SNS, a Slack-compatible webhook, and other functions."""

import html
import json

import urllib3

from spotkeeper.aws.secrets import read_secret
from spotkeeper.aws.session import Aws, AwsError
from spotkeeper.errors import SpotkeeperError
from spotkeeper.values import Json

SOURCE = "spotkeeper"
MOST_EVENTS = 10  # in one call


def put_events(aws: Aws, events: list[tuple[str, Json]]) -> None:
    entries = [
        {"Source": SOURCE, "DetailType": kind, "Detail": json.dumps(detail)} for kind, detail in events
    ]
    reply = aws.call("events", "put_events", Entries=entries)
    if reply.get("FailedEntryCount"):
        codes = {entry["ErrorCode"] for entry in reply["Entries"] if "ErrorCode" in entry}
        raise AwsError(f"events:PutEvents: {reply['FailedEntryCount']} failed: {', '.join(sorted(codes))}")


def publish(aws: Aws, topic: str, subject: str, message: Json) -> None:
    aws.call("sns", "publish", TopicArn=topic, Subject=subject[:99], Message=json.dumps(message, indent=1))


def post_to_slack(aws: Aws, secret_id: str, text: str) -> None:
    # Slack would read <...> in a group's name as a link or a mention.
    body = {"text": html.escape(text, quote=False), "mrkdwn": False}
    url = read_secret(aws, secret_id).strip()
    try:
        # With no retries, urllib3 logs no warning that quotes the URL.
        problem: object = urllib3.request("POST", url, json=body, timeout=3, retries=False).status
    except (urllib3.exceptions.HTTPError, ValueError) as error:
        problem = type(error).__name__  # its message may hold the URL
    if problem not in range(200, 300):
        raise SpotkeeperError(f"the webhook in the secret {secret_id} failed: {problem}")


def start_function(aws: Aws, name: str, payload: Json) -> None:
    aws.call("lambda", "invoke", FunctionName=name, InvocationType="Event", Payload=json.dumps(payload))


def run_function(aws: Aws, name: str, payload: Json, seconds: float) -> Json | None:
    reply = aws.call(
        "lambda", "invoke", tries=1, read_seconds=seconds, FunctionName=name, Payload=json.dumps(payload)
    )
    answer: Json | None = json.load(reply["Payload"])
    if "FunctionError" in reply:
        raise AwsError(f"the function {name} failed: {(answer or {}).get('errorMessage')}")
    return answer
