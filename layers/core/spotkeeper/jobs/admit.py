"""The admit function's work: an API server's call about a new pod. Any status but 200 admits it unchanged."""

import hmac
import json
from base64 import b64decode

from aws_lambda_powertools.utilities.data_classes import APIGatewayProxyEventV2

from spotkeeper.aws.secrets import read_secret
from spotkeeper.aws.session import Aws
from spotkeeper.aws.table import Table
from spotkeeper.clock import Clock
from spotkeeper.nodes.clusters import Clusters, explain
from spotkeeper.shares.admit import admit
from spotkeeper.shares.api.webhook import webhook_path
from spotkeeper.shares.policy.admission import BadReview, read_request
from spotkeeper.telemetry import log
from spotkeeper.values import Json

SECRET_SECONDS = 300


class Webhook:
    def __init__(self, aws: Aws, clock: Clock, table_name: str, secret_arn: str) -> None:
        self._aws, self._clock, self._secret_arn = aws, clock, secret_arn
        self._clusters = Clusters(aws)
        # One try: a write whose reply was lost would take a second turn, and a pod is waiting.
        self._table = Table(aws, table_name, tries=1)
        # The clients are built as the process starts, not while a pod waits. This opens no connection.
        aws.client("dynamodb", self._table.tries)
        for service in ("secretsmanager", "eks", "sts"):
            aws.client(service)

    def answer(self, event: APIGatewayProxyEventV2) -> Json:
        cluster, given = event.path_parameters["cluster"], event.path_parameters["secret"]
        path = webhook_path(read_secret(self._aws, self._secret_arn, SECRET_SECONDS), cluster)
        if not hmac.compare_digest(path.rpartition("/")[2].encode(), given.encode()):
            return _reply(404, {"message": "Not Found"})  # not logged: strangers must not run up the bill
        body = event.body or ""
        try:
            request = read_request(b64decode(body) if event.is_base64_encoded else body)
        except BadReview as error:
            log.warning("bad_review", extra={"cluster": cluster, "reason": str(error)})
            return _reply(400, {"message": str(error)})
        return _reply(200, admit(self._clusters.enter, self._table, self._clock, cluster, request, explain))


def _reply(status: int, body: Json) -> Json:
    return {"statusCode": status, "headers": {"content-type": "application/json"}, "body": json.dumps(body)}
