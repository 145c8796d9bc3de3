"""The admit function's work: an API server's call about a new pod."""

from spotkeeper.aws.session import Aws
from spotkeeper.aws.table import Table
from spotkeeper.checks.findings import Permission
from spotkeeper.checks.webhooks import check_access
from spotkeeper.clock import Clock
from spotkeeper.jobs import webhooks
from spotkeeper.names import ADMIT_GROUP
from spotkeeper.nodes.clusters import Clusters, explain
from spotkeeper.shares.admit import admit
from spotkeeper.shares.policy.admission import read_request
from spotkeeper.values import Json

RIGHTS = (
    Permission(verb="list", resource="pods"),
    *(Permission(verb="get", group="apps", resource=kind) for kind in ("replicasets", "statefulsets")),
)


class Admit:
    def __init__(self, aws: Aws, clock: Clock, table_name: str, secret_arn: str) -> None:
        self._aws, self._clock, self._secret_arn = aws, clock, secret_arn
        self._clusters = Clusters(aws, ADMIT_GROUP)
        # One try: a write whose reply was lost would take a second turn, and a pod is waiting.
        self._table = Table(aws, table_name, tries=1)
        # The clients are built as the process starts, not while a pod waits. This opens no connection.
        aws.client("dynamodb", self._table.tries)
        for service in ("secretsmanager", "eks", "sts"):
            aws.client(service)

    def answer(self, event: Json) -> Json:
        return webhooks.answer(self._aws, self._secret_arn, event, self._review)

    def check(self, event: object) -> Json:
        return check_access(self._clusters, RIGHTS, "count a workload's pods", event)

    def _review(self, cluster: str, body: str | bytes) -> Json:
        return admit(self._clusters.enter, self._table, self._clock, cluster, read_request(body), explain)
