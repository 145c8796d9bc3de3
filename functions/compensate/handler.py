"""Buys the replacement, spot or else on-demand, and swaps it into the group."""

from spotkeeper.capacity.context import LambdaContext, invocation
from spotkeeper.jobs.compensate import compensate


def handler(event: object, lambda_context: LambdaContext) -> object:
    with invocation(lambda_context) as context:
        match event:
            case {"action": "check"}:
                from spotkeeper.checks.functions import check_compensation

                return check_compensation(context, event)
        compensate(context, event)
    return None
