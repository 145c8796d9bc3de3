"""What the model takes Kubernetes to do, against what the control plane does."""

from spotkeeper.kube.client import ClusterError
from spotkeeper.kube.model.objects import condition
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.scheduling import Node
from spotkeeper.kube.model.workloads import Budget
from spotkeeper.names import INSTANCE_ID_ANNOTATION
from spotkeeper_sandbox.cluster.objects import budget, pod, template
from spotkeeper_sandbox.waiting import until

PODS = "/api/v1/namespaces/default/pods"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"


def test_a_budget_keeps_the_unready_pods_that_the_api_server_keeps(cluster):
    cluster.add_node("only")
    cases = [(healthy, needed) for healthy in (0, 1) for needed in (0, 1, 2)]
    for healthy, needed in cases:
        name = f"has-{healthy}-needs-{needed}"
        ready = [pod(f"{name}-ready", template(name))] * healthy
        cluster.apply(
            pod(name, readinessGates=[{"conditionType": "example.com/never"}]),
            *ready,
            budget(name, minAvailable=needed),
        )

    def keeps(healthy, needed):
        name = f"has-{healthy}-needs-{needed}"

        def counted():
            found = Budget.parse(cluster.api.get(f"{BUDGETS}/{name}"))
            return (found.expected, found.healthy) == (healthy + 1, healthy) and found

        until(lambda: Pod.parse(cluster.api.get(f"{PODS}/{name}")).started)
        foreseen = until(counted).keeps_unready(Pod.parse(cluster.api.get(f"{PODS}/{name}")))
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        try:
            cluster.api.create(f"{PODS}/{name}/eviction", eviction, dryRun="All")
        except ClusterError as error:
            return foreseen, error.status == 429
        return foreseen, False

    answers = {case: keeps(*case) for case in cases}
    assert answers == {case: (case not in ((1, 0), (1, 1)),) * 2 for case in cases}


def test_a_hard_spread_with_no_selector_still_needs_its_key_on_the_node(cluster):
    cluster.add_node("only", labels={"rack": "a"})
    node = Node.parse(cluster.node("only"))

    def fits(key):
        spread = {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        made = cluster.api.create(PODS, pod(key, topologySpreadConstraints=[spread]))
        scheduled = until(lambda: condition(cluster.api.get(f"{PODS}/{key}"), "PodScheduled"))
        return Pod.parse(made).constraints.admits(node), scheduled["status"] == "True"

    assert (fits("rack"), fits("row")) == ((True, True), (False, False))


def test_a_node_with_no_provider_id_is_the_instance_that_our_annotation_names():
    meta = {"name": "a", "creationTimestamp": "2026-01-01T00:00:00Z"}

    def instance(provider_id, **annotations):
        raw = {"metadata": meta | {"annotations": annotations}, "spec": {"providerID": provider_id}}
        return Node.parse(raw).instance_id

    assert instance("aws:///us-east-1a/i-0123") == "i-0123"
    assert instance("", **{INSTANCE_ID_ANNOTATION: "i-0456"}) == "i-0456"
    assert instance("aws:///us-east-1a/9f0e/fargate-ip-10-0-0-1.ec2.internal") == ""
