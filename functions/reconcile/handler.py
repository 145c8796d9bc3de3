"""Holds each pool's ratio, and finishes whatever was left half done."""

from spotkeeper.workflows.context import LambdaContext, invocation
from spotkeeper.workflows.reconcile import reconcile


def handler(event: object, lambda_context: LambdaContext) -> None:
    with invocation(lambda_context) as context:
        reconcile(context)
