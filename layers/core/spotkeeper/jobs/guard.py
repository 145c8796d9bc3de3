"""The guard function's work: an API server's call about an eviction. Whatever goes wrong, it passes."""

from functools import partial

from spotkeeper.aws.session import Aws
from spotkeeper.capacity.context import Context
from spotkeeper.checks import trial
from spotkeeper.checks.findings import Permission
from spotkeeper.checks.webhooks import check_access
from spotkeeper.errors import SpotkeeperError
from spotkeeper.guard.model import allow, put_off, read_eviction
from spotkeeper.guard.review import Review
from spotkeeper.jobs import webhooks
from spotkeeper.kube.election import LEASE
from spotkeeper.metrics import Metric
from spotkeeper.names import GUARD_GROUP
from spotkeeper.nodes.clusters import Clusters, explain
from spotkeeper.nodes.coverage import Coverage
from spotkeeper.telemetry import log, measure
from spotkeeper.values import Json

CLUSTER_SECONDS = 2.5  # for one call, within the function's timeout
PUT_OFF = "spotkeeper is starting this pod's successor first, and will then stop it"
FAILED = "spotkeeper's guard failed, and let the eviction pass; see its log"
RIGHTS = (
    *(Permission(verb=verb, resource=kind) for kind in ("nodes", "pods") for verb in ("get", "patch")),
    Permission(verb="get", group="coordination.k8s.io", resource="leases", name=LEASE),
)


class Guard:
    def __init__(self, aws: Aws, secret_arn: str) -> None:
        self._secret_arn, self._clusters, self._coverage = secret_arn, Clusters(aws, GUARD_GROUP), Coverage()
        # The clients are built as the process starts, not while a drainer waits. This opens no connection.
        aws.client("dynamodb", 2)
        aws.client("autoscaling", 1)
        for service in ("secretsmanager", "eks", "sts", "lambda"):
            aws.client(service)

    def answer(self, context: Context, event: Json) -> Json:
        return webhooks.answer(context.aws, self._secret_arn, event, partial(self._review, context))

    def check(self, event: object) -> Json:
        return check_access(self._clusters, RIGHTS, "put evictions off", event)

    def _review(self, context: Context, cluster: str, body: str | bytes) -> Json:
        eviction = read_eviction(body)
        if trial.is_trial(eviction):
            return put_off(eviction, trial.ANSWER)
        if eviction.passes_unread:
            return allow(eviction)
        covers = partial(self._coverage.covers, context, cluster)
        try:
            api = self._clusters.enter(cluster).within(CLUSTER_SECONDS)
            review = Review(api, eviction, context.clock.now(), covers, partial(context.wake_drain, cluster))
            return put_off(eviction, PUT_OFF) if review.puts_off() else allow(eviction)
        except SpotkeeperError as error:
            pod = f"{eviction.namespace}/{eviction.name}"
            log.error("guard_failed", cluster=cluster, pod=pod, reason=explain(cluster, error))
            measure({Metric.GUARD_ERRORS: 1})
            return allow(eviction, FAILED)  # its users have no need of our account's details
