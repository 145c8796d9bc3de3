"""Buys the replacement, spot or else on-demand, and swaps it into the group."""

from spotkeeper.workflows.compensate import compensate
from spotkeeper.workflows.context import LambdaContext, invocation


def handler(event: object, lambda_context: LambdaContext) -> None:
    with invocation(lambda_context) as context:
        compensate(context, event)
