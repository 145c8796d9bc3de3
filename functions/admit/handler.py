"""The mutating admission webhook, behind an HTTP API."""

import os

from aws_lambda_powertools.utilities.data_classes import APIGatewayProxyEventV2

from spotkeeper.aws.session import Aws
from spotkeeper.clock import Clock
from spotkeeper.jobs.admit import Webhook
from spotkeeper.values import Json

webhook = Webhook(Aws(), Clock(), os.environ["TABLE_NAME"], os.environ["WEBHOOK_SECRET_ARN"])


def handler(event: Json, context: object) -> Json:
    return webhook.answer(APIGatewayProxyEventV2(event))
