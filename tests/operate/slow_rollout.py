"""Observing a group, making it live beside the old handler, and the way back."""

import json
import sys

import pytest

from spotkeeper.aws.session import Aws
from spotkeeper.aws.table import Table
from spotkeeper.capacity.store import Store
from spotkeeper.drain.api import marks
from spotkeeper.names import CAPACITY_TYPE_LABEL, MANAGED_TAG
from spotkeeper.nodes.spotpools import SPOTPOOLS
from spotkeeper.operate.connecting import Choices, Connection
from spotkeeper.operate.disconnecting import Disconnection
from spotkeeper.operate.login import Login
from spotkeeper.operate.stack import find_stack
from spotkeeper_sandbox.cluster.objects import daemon_set, deployment, stateful_set, template
from spotkeeper_sandbox.waiting import until
from tests.operate.test_connect import installed

HANDLER = {"name": "nth", "image": "public.ecr.aws/aws-ec2/aws-node-termination-handler:v1.25.0"}
DRY_RUN = "spotkeeper.io/dry-run"


def narrow(site):
    for name, value in {"COLUMNS": "80", "TTY_COMPATIBLE": "1", "TERM": "dumb"}.items():
        site.monkeypatch.setenv(name, value)


def test_an_observed_group_is_left_alone_and_each_pod_of_its_notice_is_on_record(site):
    (old,) = site.group(1, managed=False)
    site.cluster.apply(
        deployment("web"),
        deployment("large", 1, template("large", cpu="1200m")),
        stateful_set("db"),
        daemon_set("nth", template("nth", spec={"containers": [HANDLER]})),
    )
    site.cluster.settle()
    site.cluster.add_node("other", cpu=1)
    node = site.node_of(old)
    assert "only observed" in site.run("connect", "demo", "--group", site.name, "--observe", "--yes").err
    assert (site.tags()[DRY_RUN], site.tags()[MANAGED_TAG], site.hooks()) == ("true", "true", [])
    site.cloud.clear_calls()

    site.cloud.interrupt([old.id])
    (seen,) = until(lambda: site.run("status", "-o", "json").json["pools"][0]["observed"], every=0.5)
    site.sandbox.lambdas.wait_idle()

    assert (seen["instance_id"], seen["node"]) == (old.id, node)
    assert {call.partition(":")[0] for call in site.writes()} == {"dynamodb"}
    assert not site.cluster.node(node)["spec"].get("unschedulable") and len(site.cluster.pods(node=node)) == 4
    overview, doctor = site.run("status").out, site.run("doctor").out
    assert "DryRun" in overview and "unprotected" in overview and "$" not in overview
    assert "keep it until every pool is live" in doctor and "uninstall" not in doctor
    assert "Ready for an interruption" not in doctor and "node selector" not in doctor

    site.cloud.crash([old.id])
    site.cluster.kubectl("delete", "node", node, "--ignore-not-found")
    (seen,) = site.run("status", node, "-o", "json").json["observed"]
    pods = {each["name"].partition("-")[0]: each for each in seen["pods"]}
    verdicts = {name: each["verdict"] for name, each in pods.items()}
    assert verdicts == {"web": "handed over", "large": "handed over", "db": "evicted", "nth": "left"}
    assert "no node has room" in pods["large"]["reason"] and "another node has" in pods["web"]["reason"]
    assert "is on record" not in site.run("status", node).out


def test_groups_go_live_one_at_a_time_and_back(site):
    site.group(tags={" Spotkeeper.io/Dry-Run": "yes"})
    site.group(suffix="-other", managed=False)
    site.run("connect", "demo", "--group", f"{site.name}-other", "--observe")

    def states():
        return [pool["reason"] == "DryRun" for pool in site.run("status", "-o", "json").json["pools"]]

    site.run("connect", "demo", "--group", site.name)
    assert (states(), site.hooks()) == ([True, True], [])
    site.run("connect", "demo", "--group", site.name, "--no-observe")
    assert (states(), site.hooks()) == ([False, True], ["spotkeeper-drain"])
    site.run("connect", "demo", "--group", site.name, "--observe")
    assert (states(), site.hooks()) == ([True, True], [])
    assert site.run("doctor").code == 0


def test_undo_gives_back_the_headroom_that_no_autoscaler_would_remove(site):
    site.group()
    spotpool = {"apiVersion": "spotkeeper.io/v1alpha1", "kind": "SpotPool", "metadata": {"name": site.name}}
    until(lambda: site.cluster.api.find(SPOTPOOLS))
    site.cluster.api.create(SPOTPOOLS, spotpool | {"spec": {"size": 2, "headroom": 1}})
    site.sandbox.lambdas.send("reconcile", {})
    until(lambda: len(site.cloud.instances(site.name)) == 3)

    undone = site.run("connect", "demo", "--undo", "--group", site.name)

    assert undone.code == 0 and f"their headroom: {site.name}." in undone.err and "kept" not in undone.out
    assert site.cloud.group(site.name)["DesiredCapacity"] == 2 and MANAGED_TAG not in site.tags()


def test_observing_is_refused_where_a_spotpool_would_keep_the_group_live(site):
    site.group()
    spotpool = {"apiVersion": "spotkeeper.io/v1alpha1", "kind": "SpotPool", "metadata": {"name": site.name}}
    until(lambda: site.cluster.api.find(SPOTPOOLS))
    site.cluster.api.create(SPOTPOOLS, spotpool | {"spec": {"dryRun": False}})
    site.sandbox.run_schedule()

    result = site.run("connect", "demo", "--group", site.name, "--observe")

    assert result.code == 1 and "sets dryRun" in result.err and DRY_RUN not in site.tags()


def test_undo_names_what_requires_our_labels_and_asks(site):
    site.group()
    wish = {"matchExpressions": [{"key": CAPACITY_TYPE_LABEL, "operator": "In", "values": ["on-demand"]}]}
    soft = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": wish}]}
    site.cluster.apply(
        deployment("pinned", 2, template("pinned", spec={"nodeSelector": {CAPACITY_TYPE_LABEL: "spot"}})),
        deployment("soft", 1, template("soft", spec={"affinity": {"nodeAffinity": soft}})),
    )
    until(lambda: len(site.cluster.pods()) == 3)

    declined = site.run("connect", "demo", "--undo", typed="n\n")

    assert declined.code == 1 and "Pending: default/pinned." in declined.err
    assert MANAGED_TAG in site.tags() and len(site.entries()) == 4
    assert site.run("connect", "demo", "--undo", typed="y\n").code == 0 and MANAGED_TAG not in site.tags()
    until(lambda: not installed(site))


def test_an_undo_that_is_stopped_after_each_change_is_finished_by_the_next(site):
    site.group()
    login = Login(None, None, None, None)
    connection = Connection(login, "demo", [site.name])
    stack, decline = find_stack(login, "spotkeeper"), lambda _: False
    list(connection.connect(stack, Choices(all_nodes=True), decline, decline))

    def undo():
        return Disconnection(login, "demo", []).undo("spotkeeper", lambda _: True, print, lambda _: None)

    made = []
    while edit := next((each for each in undo() if each not in made), None):
        made.append(edit)
    until(lambda: not installed(site))

    store = Store(Table(Aws(), site.outputs["TableName"]))
    assert len(made) > 10 and (store.enrolments(), store.whole_clusters()) == ({}, [])
    assert (site.entries(), site.hooks()) == ([], []) and MANAGED_TAG not in site.tags()


@pytest.mark.parametrize("command", ["status", "doctor"])
def test_an_eks_group_name_costs_no_column_at_80(site, command):
    site.name = f"eks-{'general-purpose-spot-workers-2027':-<31}-{command:0<8}-1c2d-4e5f-8a9b-0c1d2e3f4a5b"
    site.group(3)
    narrow(site)

    lines = site.run(command).out.splitlines()

    assert len(site.name) >= 72 and max(map(len, lines)) <= 80 and not any("…" in line for line in lines)
    assert any(site.name in line for line in lines)
    if command == "status":
        assert lines[3].split()[:4] == ["demo", "3/3", "0/0", "3/3"] and lines[3].endswith("AtTarget")


def test_a_managed_node_group_goes_by_its_own_name_and_questions_fit_the_terminal(site):
    name = "general-purpose-spot-20261104093512345600000012"
    site.name = f"eks-{name}-9f81625b-651d-1236-73d9-012913117c98"
    member, _ = site.group(nodegroup=name, managed=False)
    narrow(site)
    commands = [
        ("connect", "demo", "--group", name, "--observe"),
        ("status",),
        ("status", member.id),
        ("doctor",),
        ("drill", member.id),
        ("connect", "demo", "--group", name, "--no-observe"),
        ("connect", "demo", "--group", name, "--undo"),
    ]

    for command in commands:
        site.monkeypatch.setattr(type(sys.stderr), "isatty", lambda _: True)
        result = site.run(*command, typed="n\n" * 3)
        # No terminal ends a question's line here, so its last space would begin the next.
        said = (result.out + result.err).replace("\n ", "\n").replace("[y/N]:", "[y/N]:\n")

        assert name in said and "9f81625b" not in said and [x for x in said.splitlines() if x[80:]] == []


def test_doctor_gives_an_observed_pool_only_fixes_that_work(site):
    theirs = {"LifecycleHookName": "nth", "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"}
    site.group(managed=False, LifecycleHookSpecificationList=[theirs])
    site.group(suffix="-eks", nodegroup="workers", managed=False)
    connected = site.run("connect", "demo", "--group", site.name, "--group", "workers", "--observe")

    fixes = {each["check"]: each["fix"] for each in site.run("doctor", "-o", "json").json["findings"]}

    assert "comes with --no-observe" in connected.out and "undrained" not in connected.out
    assert "other-hook" not in fixes and not fixes["hook"]
    assert fixes["fallback"].startswith("run `spotkeeper connect demo --group workers --no-observe`")


def test_status_stops_telling_of_waiting_evictions_once_the_node_is_empty(site):
    old, _ = site.group()
    node = site.node_of(old)
    site.serve(2, start=2, grace=1)
    site.cloud.interrupt([old.id])
    site.cluster.kubectl("drain", node)
    until(lambda: site.sandbox.logs.lines("drained", instance_id=old.id), "the drain")

    assert marks.deferral_of(site.cluster.node(node))
    assert "evictions wait" not in site.run("status").out


def test_the_first_releases_stack_is_asked_and_given_only_what_it_understands(site):
    site.group(nodegroup="workers")
    site.group(suffix="-zones", zones=3)
    site.monkeypatch.delitem(site.outputs, "Version")
    site.cloud.clear_calls()

    connected = site.run("connect", "demo", "--group", "workers", "--group", f"{site.name}-zones", "--yes")
    site.run("doctor")

    asked = [json.loads(call.params["Payload"]) for call in site.cloud.calls if call.name == "lambda:Invoke"]
    rights = [each for event in asked for each in event.get("permissions", ())]
    assert connected.code == 0 and rights and not any(each.get("namespace") for each in rights)
    tags = {each["Key"] for each in site.aws("autoscaling").describe_tags()["Tags"]}
    assert {key for key in tags if key.startswith("spotkeeper.io/")} == {MANAGED_TAG}
    for option in ("--observe", "--all-nodes", "--twin", "--follow-spot"):
        assert "deploy this release" in site.run("connect", "demo", "--group", "workers", option).err


def test_connect_says_to_opt_nodes_in_only_while_none_is(site):
    assert "opt nodes in" in site.run("connect", "demo").out
    site.group()
    assert "Next, run `spotkeeper doctor`." in site.run("connect", "demo").out
