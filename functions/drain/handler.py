"""Cordons a node at its notice, hands its pods over, and evicts by the deadline."""

from spotkeeper.capacity.context import LambdaContext, invocation
from spotkeeper.jobs.drain import drain


def handler(event: object, lambda_context: LambdaContext) -> object:
    with invocation(lambda_context) as context:
        match event:
            case {"action": "check"}:
                from spotkeeper.checks.clusters import check_clusters

                return check_clusters(context, event)
        drain(context, event)
    return None
