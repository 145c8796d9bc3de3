"""Cordons a node at its notice, hands its pods over, and evicts by the deadline."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from spotkeeper.aws.session import from_environment
from spotkeeper.jobs.drain import drain
from spotkeeper.jobs.invocation import invocation
from spotkeeper.nodes.clusters import Clusters

aws = from_environment()
clusters = Clusters(aws)


def handler(event: object, lambda_context: LambdaContext) -> object:
    with invocation(aws, lambda_context) as context:
        match event:
            case {"action": "check"}:
                from spotkeeper.checks.clusters import check_clusters

                return check_clusters(context, clusters, event)
        drain(context, clusters, event)
    return None
