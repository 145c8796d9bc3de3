"""Holds each pool's ratio, and finishes whatever was left half done."""

from spotkeeper.capacity.context import LambdaContext, invocation
from spotkeeper.jobs.reconcile import reconcile, resume


def handler(event: object, lambda_context: LambdaContext) -> object:
    with invocation(lambda_context) as context:
        match event:
            case {"action": "resume", "pool": str(pool)}:
                resume(context, pool)
            case {"action": "check"}:
                from spotkeeper.checks.clusters import check_clusters

                return check_clusters(context, event)
            case {"action": "audit"}:
                from spotkeeper.jobs.audit import audit

                audit(context)
            case {"action": "wind-down"}:
                from spotkeeper.jobs.uninstall import uninstall

                return uninstall(context, event)
            case dict({"ResponseURL": _}):
                from spotkeeper.jobs.uninstall import answer_cloudformation

                answer_cloudformation(context, event)
            case _:
                reconcile(context)
    return None
