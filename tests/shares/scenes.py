"""Nodes and workloads for the tests of shares, and where the pods ended up."""

from collections import Counter

from spotkeeper.kube.model.markets import capacity_labels
from spotkeeper.kube.model.scheduling import PREFERRED
from spotkeeper.shares.api.webhook import WEBHOOK
from spotkeeper.shares.model.shares import MIN_ON_DEMAND, SIDE_LABEL, SPOT_PERCENT
from spotkeeper.values import Market
from spotkeeper_sandbox.cluster import objects
from spotkeeper_sandbox.waiting import until

PODS = "/api/v1/namespaces/default/pods"
APPS = "/apis/apps/v1/namespaces/default"


def add_nodes(cluster, market, count=1, first=0, **options):
    """Each is named for its market, so that tests need not trust the product's reading of labels."""
    labels = {key: value for key, value in capacity_labels(Market(market)).items() if value}
    for number in range(first, first + count):
        zone = {"topology.kubernetes.io/zone": f"zone-{number % 3}"}
        cluster.add_node(f"{market}.{number}", labels=labels | zone, **options)


def both_markets(cluster):
    add_nodes(cluster, "spot", 3)
    add_nodes(cluster, "on-demand")


def shared(percent, minimum=None, name="web", annotations=None, **options):
    least = {} if minimum is None else {MIN_ON_DEMAND: str(minimum)}
    return objects.template(
        name, labels={SPOT_PERCENT: str(percent)}, annotations=least | (annotations or {}), **options
    )


def zone_spread(name, when="DoNotSchedule"):
    rule = {"topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1, "whenUnsatisfiable": when}
    return [rule | {"labelSelector": {"matchLabels": {"app": name}}}]


def apart(name):
    """The soft anti-affinity of most charts."""
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": name}}}
    return {"podAntiAffinity": {PREFERRED: [{"weight": 100, "podAffinityTerm": term}]}}


def market(pod):
    return pod["spec"]["nodeName"].partition(".")[0]


def side_label(pod):
    return pod["metadata"]["labels"].get(SIDE_LABEL)


def split(cluster, name="web"):
    """Serving pods on spot, and on on-demand."""
    counts = Counter(map(market, cluster.serving(f"app={name}")))
    return counts["spot"], counts["on-demand"]


def settled(cluster, count, name="web"):
    until(lambda: len(cluster.serving(f"app={name}")) == count, f"{count} pods to serve")
    cluster.settle()
    return split(cluster, name)


def scale(cluster, replicas, kind="deployments"):
    cluster.api.patch(f"{APPS}/{kind}/web", {"spec": {"replicas": replicas}})
    return settled(cluster, replicas)


def dry_run(cluster, pod=None):
    return cluster.api.create(PODS, pod or objects.pod("probe", shared(50)), dryRun="All")


def remove_webhook(cluster):
    cluster.api.delete(WEBHOOK)
    until(lambda: not side_label(dry_run(cluster)), "the API server to forget the webhook")
