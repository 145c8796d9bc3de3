"""`spotkeeper assess` against a real control plane, as a user runs it."""

import io
import json
import socket
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from rich.cells import cell_len

from spotkeeper.cli.main import main
from spotkeeper.kube.client import Patch
from spotkeeper_sandbox.cluster.objects import (
    budget,
    daemon_set,
    deployment,
    job,
    pod,
    service,
    stateful_set,
    template,
)
from spotkeeper_sandbox.waiting import until
from tests.core.files import ROOT
from tests.operate.site import Result

NODE = "ip-192-168-113-217.ap-southeast-2.compute.internal"
MARKET, RBAC = "eks.amazonaws.com/capacityType", "rbac.authorization.k8s.io"
SPOT = {MARKET: "SPOT", "node.kubernetes.io/instance-type": "m6i.large", "topology.kubernetes.io/zone": "a"}
SLOW = ("--boot", 150, "--start", 40)


@pytest.fixture
def assess(cluster, monkeypatch, capsys):
    def run(*arguments, kubeconfig=cluster.kubeconfig):
        words = ["spotkeeper", "assess", "--kubeconfig", kubeconfig, *arguments]
        monkeypatch.setattr("sys.argv", [*map(str, words)])
        monkeypatch.setattr("sys.stdin", io.StringIO())
        monkeypatch.setenv("COLUMNS", "80")
        with pytest.raises(SystemExit) as end:
            main()
        return Result(end.value.code, *capsys.readouterr())

    return run


def fill(cluster, *items, labels=SPOT):
    cluster.add_node(NODE, labels=labels)
    cluster.apply(*items)
    cluster.settle()
    until(lambda: len(cluster.serving()) == len(cluster.pods()))


def by_name(result):
    assert result.code == 0, result.err
    return {each["name"]: each for each in result.json["workloads"]}


def as_reader(cluster, folder, name, rules, namespace=None):
    """A kubeconfig with only these rights."""
    kind, metadata = "Role" if namespace else "ClusterRole", {"name": name}
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
        "subjects": [{"apiGroup": RBAC, "kind": "User", "name": name}],
    }
    cluster.apply(
        {"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": metadata, "rules": rules},
        {"apiVersion": f"{RBAC}/v1", "kind": f"{kind}Binding", "metadata": metadata, **binding},
        namespace=namespace or "default",
    )
    asked = {"verb": "list", "resource": rules[0]["resources"][0], "namespace": namespace}
    review = {"spec": {"user": name, "resourceAttributes": asked}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    until(lambda: cluster.api.create(path, review)["status"]["allowed"])
    config = json.loads(cluster.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = name
    (folder / name).write_text(json.dumps(config))
    return folder / name


def rights(*less):
    rules = yaml.safe_load((ROOT / "examples" / "assess" / "rbac.yaml").read_text())["rules"]
    kept = (each | {"resources": [r for r in each["resources"] if r not in less]} for each in rules)
    return [each for each in kept if each["resources"]]


def test_a_slow_boot_is_an_outage_that_headroom_ends(cluster, assess):
    fill(cluster, deployment("web"), service("web"), daemon_set("logs"))

    assert by_name(assess("-o", "json", "--boot", 70, "--start", 20))["web"]["verdict"] == "safe"
    result = assess("-o", "json", *SLOW)
    [web] = by_name(result).values()
    # Stopped at its last call of 87 s. A plain drain stops it at once.
    assert (web["verdict"], web["fix"]) == ("outage", "set headroom=1")
    assert web["seconds"] == pytest.approx(150 + 40 - 87, abs=2)
    assert web["node"]["without"]["seconds"] == pytest.approx(150 + 40, abs=2)
    advised = [(each["setting"], each["nodes"]) for each in result.json["recommendations"]]
    assert advised == [("headroom=1", 1), ("on-rebalance=replace", 1), ("headroom=auto", 1)]
    assert assess("--strict", *SLOW).code == 1

    cluster.add_node("spare", cpu=1, labels={MARKET: "ON_DEMAND"})
    low = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "low"}}
    holding = {"priorityClassName": "low", "nodeSelector": {MARKET: "ON_DEMAND"}}
    cluster.apply(low | {"value": -10})
    cluster.apply(deployment("placeholder", 1, template("placeholder", cpu="990m", grace=0, spec=holding)))
    cluster.settle()
    found = by_name(assess("-o", "json", "--strict", *SLOW))
    assert {name: each["verdict"] for name, each in found.items()} == {"web": "safe"}


def test_each_kind_of_loss_has_its_cause_and_its_cheapest_fix_and_the_worst_come_first(cluster, assess):
    fill(
        cluster,
        *(
            pod("bare"),
            job("batch"),
            deployment("web"),
            stateful_set("db", 3),
            budget("db", maxUnavailable=1),
        ),
        deployment("single", strategy={"type": "Recreate"}),
        deployment("worker", 1, template("worker", grace=300)),
        deployment("shy", 1, template("shy", annotations={"spotkeeper.io/hand-over": "false"})),
    )
    cluster.add_node("spare", labels={MARKET: "ON_DEMAND"})
    versions = [each["metadata"]["resourceVersion"] for each in (cluster.node(NODE), *cluster.serving())]

    found = by_name(assess("-o", "json", "--start", 10, "--start", "default/single=20", "--stop", 0))

    for (name, each), (named, verdict, seconds, reason, fix) in zip(
        found.items(),
        [
            ("bare", "outage", None, "no controller", "in a Deployment"),
            ("single", "outage", 21, "allows no surge", "maxSurge: 1"),
            ("shy", "outage", 11, "hand-over=false", "remove its annotation"),
            ("worker", "outage", 11, "grace of 300 s", "grace-seconds"),
            ("db", "degraded", 33, "StatefulSet", "on-demand"),
            ("batch", "degraded", 21, "Job", "checkpoint"),
            ("web", "safe", 0, "have room", ""),
        ],
        strict=True,
    ):
        assert (name, each["verdict"], each["seconds"]) == (named, verdict, seconds)
        assert reason in each["reason"] and fix in each["fix"]
    assert versions == [e["metadata"]["resourceVersion"] for e in (cluster.node(NODE), *cluster.serving())]


@pytest.mark.parametrize(("rivals", "seconds"), [(0, range(6, 11)), (1, range(70, 85))])
def test_on_karpenter_a_workload_counts_on_the_room_that_no_other_can_take(cluster, assess, rivals, seconds):
    shy = template("shy", annotations={"spotkeeper.io/hand-over": "false"})
    workloads = deployment("shy", 2, shy), budget("shy", maxUnavailable=1), deployment("rival", rivals)
    fill(cluster, *workloads, labels=SPOT | {"karpenter.sh/nodepool": "default"})
    cluster.add_node("spare", pods=1, labels={MARKET: "ON_DEMAND"})

    assert by_name(assess("-o", "json", "--boot", 70, "--start", 3))["shy"]["seconds"] in seconds


def test_a_job_with_no_retry_left_is_lost_for_good(cluster, assess):
    def policy(*actions):
        return {"rules": [{"action": a, "onPodConditions": [{"type": "DisruptionTarget"}]} for a in actions]}

    fill(
        cluster,
        job("once", backoffLimit=0),
        job("forgiving", backoffLimit=0, podFailurePolicy=policy("Ignore")),
        job("counting", backoffLimit=0, podFailurePolicy=policy("Count", "Ignore")),
        job("strict", podFailurePolicy=policy("FailJob")),
        job("indexed", completionMode="Indexed", completions=1, backoffLimitPerIndex=0),
    )

    found = by_name(assess("-o", "json"))

    assert found.pop("forgiving")["seconds"] > 0
    assert {name: each["seconds"] for name, each in found.items()} == dict.fromkeys(
        ("once", "counting", "strict", "indexed")
    )
    assert "backoffLimit" in found["once"]["fix"]


def test_room_in_the_same_type_and_zone_does_not_insure_against_losing_it(cluster, assess):
    fill(cluster, deployment("web"))
    cluster.add_node("sibling", labels=SPOT)

    result = assess("-o", "json", "--strict", *SLOW)
    web = by_name(result)["web"]
    assert (web["verdict"], web["zone"]["verdict"], web["zone"]["lost"]) == (
        "safe",
        "outage",
        "m6i.large in a",
    )
    assert [(each["setting"], each["nodes"]) for each in result.json["recommendations"]] == [
        ("headroom=auto", 2)
    ]
    assert assess("--strict", "--lose", "zone", *SLOW).code == 1


def test_times_come_from_the_conditions_and_a_guess_is_marked(cluster, assess):
    fill(cluster, deployment("web"))
    [web], node = cluster.pods(), cluster.node(NODE)

    def ready_after(path, since, seconds):
        at = datetime.fromisoformat(since).astimezone(UTC) + timedelta(seconds=seconds)
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": at.strftime("%Y-%m-%dT%H:%M:%SZ")}
        cluster.api.patch(f"{path}/status", {"status": {"conditions": [ready]}}, Patch.STRATEGIC)

    scheduled = next(each for each in web["status"]["conditions"] if each["type"] == "PodScheduled")
    path = f"/api/v1/namespaces/default/pods/{web['metadata']['name']}"
    ready_after(path, scheduled["lastTransitionTime"], 42)
    ready_after(f"/api/v1/nodes/{NODE}", node["metadata"]["creationTimestamp"], 60)
    report = assess("-o", "json").json

    assert report["boot"] == {"seconds": 55 + 60, "source": "guessed"}
    assert report["workloads"][0]["start"] == {"seconds": 42, "source": "measured"}
    assert "guessed: a boot of 115 s" in assess().out

    # Its container has restarted, and took 42 s again.
    [container] = web["status"]["containerStatuses"]
    again = {"restartCount": 1, "state": {"running": {"startedAt": scheduled["lastTransitionTime"]}}}
    cluster.api.patch(f"{path}/status", {"status": {"containerStatuses": [container | again]}})
    assert assess("-o", "json").json["workloads"][0]["start"] == {"seconds": 42, "source": "guessed"}
    assert "1 safe workload, 1 of them by a guess" in assess("--boot", 10).out


def test_it_reads_at_80_columns_and_users_text_stays_text(cluster, assess):
    name = "kube-prometheus-stack-kube-state-metrics-for-the-platform"
    wish = {"spotkeeper.io/hand-over": "[red]\x1b2J " + "二つの複製を同時に動かさない " * 3 + "禁" * 45}
    fill(cluster, deployment(name, 1, template(name, annotations=wish)))

    out = assess(*SLOW).out

    assert max(map(cell_len, out.splitlines())) <= 80 and out.count("禁") == 45
    assert name in out and NODE in out and "[red]" in out and "\x1b" not in out


def test_nodes_on_demand_are_lost_only_when_asked_and_those_of_no_known_market_always(cluster, assess):
    fill(cluster, deployment("web"), labels={MARKET: "ON_DEMAND"})
    assert by_name(assess("-o", "json", *SLOW))["web"]["verdict"] == "safe"
    assert "--all-spot" in assess(*SLOW).out
    assert by_name(assess("-o", "json", "--all-spot", *SLOW))["web"]["verdict"] == "outage"

    cluster.api.patch(f"/api/v1/nodes/{NODE}", {"metadata": {"labels": {MARKET: None}}})
    result = assess("-o", "json", *SLOW)
    assert by_name(result)["web"]["verdict"] == "outage" and "market of 1 node" in result.json["notes"][0]


def test_with_too_few_rights_it_names_them_and_gives_what_it_can(cluster, assess, tmp_path):
    fill(cluster, deployment("web"), deployment("single", strategy={"type": "Recreate"}), stateful_set("db"))

    def told(name, rules, *arguments, namespace=None):
        result = assess(
            "-o", "json", *arguments, kubeconfig=as_reader(cluster, tmp_path, name, rules, namespace)
        )
        return result.json["missing_rights"], [
            by_name(result)[each]["verdict"] for each in ("web", "single", "db")
        ]

    assert told("whole", rights(), *SLOW) == ([], ["outage"] * 3)
    assert told("no-sets", rights("statefulsets"), *SLOW) == (
        ["list statefulsets.apps"],
        ["outage", "outage", "unknown"],
    )
    assert told("no-nodes", rights("nodes"), *SLOW) == (["list nodes"], ["unknown", "outage", "outage"])
    missing, verdicts = told("tenant", rights(), "--boot", 30, "-n", "default", namespace="default")
    assert (missing, verdicts) == (
        ["list namespaces", "list nodes", "list pods"],
        ["unknown", "outage", "outage"],
    )
    blind = assess(kubeconfig=as_reader(cluster, tmp_path, "no-pods", rights("pods")))
    assert blind.code == 1 and "you may not list pods" in blind.err


def test_a_user_of_one_namespace_is_told_of_the_one_that_the_context_names(cluster, assess, tmp_path):
    cluster.apply(deployment("theirs"))
    team = cluster.add_namespace("team")
    cluster.apply(deployment("ours"), namespace=team)
    fill(cluster)

    def in_team(kubeconfig):
        config = json.loads(kubeconfig.read_text())
        config["contexts"][0]["context"]["namespace"] = team
        (tmp_path / "in-team").write_text(json.dumps(config))
        return assess("-o", "json", kubeconfig=tmp_path / "in-team")

    confined = in_team(as_reader(cluster, tmp_path, "tenant", rights(), team))
    assert list(by_name(confined)) == ["ours"] and "any namespace but team" in confined.json["notes"][-1]
    assert by_name(in_team(cluster.kubeconfig)).keys() == {"ours", "theirs"}


def test_no_missing_right_hides_a_loss_or_passes_strict(cluster, assess, tmp_path):
    cluster.apply(
        deployment("aaa", 1, template("aaa", cpu="1500m")), namespace=cluster.add_namespace("other")
    )
    fill(cluster, deployment("web", 1, template("web", cpu="1500m")))
    cluster.add_node("spare", cpu=2, labels={MARKET: "ON_DEMAND"})

    def told(kubeconfig, *arguments):
        result = assess("-o", "json", "--strict", *SLOW, *arguments, kubeconfig=kubeconfig)
        return result.code, {each["name"]: each["verdict"] for each in result.json["workloads"]}, result

    assert told(cluster.kubeconfig, "-n", "other")[:2] == (0, {"aaa": "safe"})
    for kind in ("namespaces", "poddisruptionbudgets", "resourcequotas", "services", "networkpolicies"):
        code, verdicts, result = told(as_reader(cluster, tmp_path, kind, rights(kind)), "-n", "other")
        assert (code, verdicts) == (1, {"aaa": "unknown"}) and "1 unknown workload" in result.err
        assert f"looks safe, but you may not list {kind}" in result.json["workloads"][0]["reason"]
    # It has no volume.
    no_storage = as_reader(cluster, tmp_path, "no-storage", rights("persistentvolumeclaims", "csinodes"))
    assert told(no_storage, "-n", "other")[:2] == (0, {"aaa": "safe"})

    # The other namespace's pod takes the room, though its account cannot be seen.
    as_reader(cluster, tmp_path, "half", rights("serviceaccounts"))
    accounts = [{"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["list"]}]
    half = as_reader(cluster, tmp_path, "half", accounts, "default")
    assert told(half, "-n", "default")[1] == {"web": "outage"}

    lodger = as_reader(cluster, tmp_path, "lodger", rights(), "default")
    code, verdicts, result = told(lodger, "-n", "default", "-n", "other")
    assert (code, result.json["complete"]) == (1, False) and "pods in other" in result.json["notes"][-1]
    assert "With none: outage" in result.json["workloads"][0]["reason"]


def test_without_credentials_neither_ec2_nor_the_metadata_service_is_asked(cluster, assess, monkeypatch):
    labels = SPOT | {"topology.kubernetes.io/region": "us-east-1"}
    cluster.add_node(NODE, labels=labels, provider_id="aws:///us-east-1a/i-0123456789abcdef0")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for name in ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{listener.getsockname()[1]}")
        assert assess("--no-aws").code == 0
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
            monkeypatch.delenv(name)
        assert assess("-o", "json").json["notes"] == []
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    result = assess("--profile", "nobody")
    assert result.code == 0 and "EC2 gave no markets" in result.out


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (("--boot", "nan"), 2, "expected seconds"),
        (("--start", "default/web=-1"), 2, "expected seconds"),
        (("--stop", "web=3"), 1, "no running workload web"),
        (("-n", "nowhere"), 1, "no namespace nowhere"),
        (("--context", "other"), 1, "other"),
    ],
)
def test_bad_input_is_named(assess, arguments, code, cause):
    result = assess(*arguments)
    assert result.code == code and cause in result.err
