"""Buys the replacement, spot or else on-demand, and swaps it into the group."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from spotkeeper.aws.session import from_environment
from spotkeeper.jobs.compensate import compensate
from spotkeeper.jobs.invocation import invocation

aws = from_environment()


def handler(event: object, lambda_context: LambdaContext) -> object:
    with invocation(aws, lambda_context) as context:
        match event:
            case {"action": "check"}:
                from spotkeeper.checks.launches import check_launches

                return check_launches(context, event)
        compensate(context, event)
    return None
