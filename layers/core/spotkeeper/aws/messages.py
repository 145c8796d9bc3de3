"""Words to the outside: EventBridge events, SNS, and other functions."""

import json

from spotkeeper.aws.session import Aws, AwsError, translated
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


def start_function(aws: Aws, name: str, payload: Json) -> None:
    aws.call("lambda", "invoke", FunctionName=name, InvocationType="Event", Payload=json.dumps(payload))


def run_function(aws: Aws, name: str, payload: Json, seconds: float) -> Json | None:
    reply = aws.call(
        "lambda", "invoke", tries=1, read_seconds=seconds, FunctionName=name, Payload=json.dumps(payload)
    )
    with translated("lambda", "invoke"):  # the body is read only now
        answer: Json | None = json.load(reply["Payload"])
    if "FunctionError" in reply:
        raise AwsError(f"the function {name} failed: {(answer or {}).get('errorMessage')}")
    return answer
