"""Holds each pool's ratio, and finishes whatever was left half done."""

from spotkeeper.workflows.context import LambdaContext, invocation
from spotkeeper.workflows.reconcile import reconcile, resume


def handler(event: object, lambda_context: LambdaContext) -> object:
    with invocation(lambda_context) as context:
        match event:
            case {"action": "resume", "pool": str(pool)}:
                resume(context, pool)
            case {"action": "check"}:
                from spotkeeper.workflows.cluster_checks import check_clusters

                return check_clusters(context, event)
            case {"action": "audit"}:
                from spotkeeper.workflows.audit import audit

                audit(context)
            case {"action": "wind-down"}:
                from spotkeeper.workflows.wind_down import wind_down

                return wind_down(context, event)
            case dict({"ResponseURL": _}):
                from spotkeeper.workflows.wind_down import answer_cloudformation

                answer_cloudformation(context, event)
            case _:
                reconcile(context)
    return None
