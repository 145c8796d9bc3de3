"""EventBridge: events go to the cloud's subscribers, who play the rules."""

import json

from spotkeeper.values import Json
from spotkeeper_sandbox.cloud.calls import AwsError, Call
from spotkeeper_sandbox.cloud.world import World


def _put(world: World, entry: Json) -> Json:
    if not {"Source", "DetailType", "Detail"} <= entry.keys():
        return {"ErrorCode": "InvalidArgument", "ErrorMessage": "Source, DetailType and Detail are required."}
    if entry["Source"].startswith("aws."):
        return {
            "ErrorCode": "NotAuthorizedForSourceException",
            "ErrorMessage": "Not authorized for the source.",
        }
    try:
        detail = json.loads(entry["Detail"])
    except ValueError:
        detail = None
    if not isinstance(detail, dict):
        return {"ErrorCode": "MalformedDetail", "ErrorMessage": "Detail is malformed."}
    return {
        "EventId": world.publish(entry["Source"], entry["DetailType"], entry.get("Resources", []), detail)[
            "id"
        ]
    }


def put_events(world: World, call: Call) -> Json:
    if not 1 <= len(call.params["Entries"]) <= 10:
        raise AwsError("ValidationException", "Value at 'entries' must have length between 1 and 10")
    results = [_put(world, entry) for entry in call.params["Entries"]]
    return {"FailedEntryCount": sum("ErrorCode" in each for each in results), "Entries": results}
