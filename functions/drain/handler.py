"""Cordons a node at its notice, hands its pods over, and evicts by the deadline."""

from spotkeeper.workflows.attend import attend
from spotkeeper.workflows.context import LambdaContext, invocation


def handler(event: object, lambda_context: LambdaContext) -> object:
    with invocation(lambda_context) as context:
        match event:
            case {"action": "check"}:
                from spotkeeper.workflows.cluster_checks import check_clusters

                return check_clusters(context, event)
        attend(context, event)
    return None
