"""The validating admission webhook on evictions, behind an HTTP API."""

import os

from spotkeeper.jobs.startup import cold_start

with cold_start():
    from aws_lambda_powertools.utilities.typing import LambdaContext

    from spotkeeper.aws.session import from_environment
    from spotkeeper.jobs.guard import Guard
    from spotkeeper.jobs.invocation import invocation
    from spotkeeper.values import Json

    aws = from_environment()
    guard = Guard(aws, os.environ["GUARD_SECRET_ARN"])


def handler(event: Json, lambda_context: LambdaContext) -> object:
    if event.get("action") == "check":  # no request through the API has this key
        return guard.check(event)
    with invocation(aws, lambda_context) as context:
        return guard.answer(context, event)
