"""Cordons a node at its notice, hands its pods over, and evicts by the deadline."""

from spotkeeper.workflows.attend import attend
from spotkeeper.workflows.context import LambdaContext, invocation


def handler(event: object, lambda_context: LambdaContext) -> None:
    with invocation(lambda_context) as context:
        attend(context, event)
