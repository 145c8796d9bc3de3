"""Buys the replacement, spot or else on-demand, and swaps it into the group."""

from spotkeeper.workflows.compensate import compensate
from spotkeeper.workflows.context import LambdaContext, invocation


def handler(event: object, lambda_context: LambdaContext) -> object:
    with invocation(lambda_context) as context:
        match event:
            case {"action": "check"}:
                from spotkeeper.workflows.checks import check_compensation

                return check_compensation(context, event)
        compensate(context, event)
    return None
