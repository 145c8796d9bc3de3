"""Every command of the README and of the first hour, as printed, in a shell and in a copy of the checkout.

CloudFormation is a stand-in, and the stack that runs is the sandbox's. Packages come from `make slow-tests`.
"""

import json
import os
import pty
import re
import shutil
import subprocess
import sys
import time
from fnmatch import fnmatch

import pytest
import yaml

from spotkeeper.capacity.store import DEPARTURE
from spotkeeper_sandbox.cloud import Timings
from spotkeeper_sandbox.cloud.permissions import ACTIONS
from spotkeeper_sandbox.cloud.values import ACCOUNT
from spotkeeper_sandbox.sandbox import Sandbox
from spotkeeper_sandbox.waiting import until
from tests.iac.workspace import ROOT, SAM
from tests.manual.change_sets import ChangeSets
from tests.operate.site import Site

WHEELS = ROOT / ".tools" / "wheels"
pytestmark = [
    pytest.mark.skipif(not WHEELS.is_dir(), reason="needs `make build wheels`"),
    pytest.mark.timeout(900),
]


def commands(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    return [line.partition(" #")[0].strip() for block in blocks for line in block.splitlines()]


def expected_output(page):
    """Each block of commands that the page shows output for, with that output's lines."""
    pairs = re.findall(r"^```sh\n([^`]*)```\n\n```text\n([^`]*)```", (ROOT / page).read_text(), re.MULTILINE)
    return [(typed.splitlines(), shown.splitlines()) for typed, shown in pairs]


def steady(text):
    """Without the spacing, times and generated names, which differ from run to run."""
    return " ".join(re.sub(r"\+[\d.]+ s|\bi-\w+|\bip-\S+|\bweb-\S+|\bpool-\d+", "_", text).split())


def rights(command):
    """As the manual lists them."""
    page = (ROOT / "docs/security.md").read_text()
    rows = "".join(re.findall(rf"^\| `{command}\b.*?\|(.*?)\|", page, re.MULTILINE))
    rows += page.partition("## Drills")[2] if "(#drills)" in rows else ""
    inherited = (each for other in re.findall(r"those of `(\w+)`", rows) for each in rights(other))
    return {*re.findall(r"`(\w+:[\w*]+)`", rows), *inherited}


def unlisted(calls, command):
    made = {ACTIONS.get(call.name, call.name) for call in calls if call.principal == "admin"}
    listed = {*rights(command), "sts:GetCallerIdentity"}  # which needs no right
    return {action for action in made if not any(fnmatch(action, each) for each in listed)}


class Shell:
    """At a terminal, with someone who says yes."""

    def __init__(self, site, home):
        self.folder, self.home, self.names = home / "spotkeeper", home, {}
        for name in filter(None, run(["git", "ls-files", "-z"]).split("\0")):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, self.folder / name)
        (self.folder / ".tools").symlink_to(ROOT / ".tools")
        (home / ".aws-sam").mkdir()  # or it would ask PyPI for its latest version
        (home / ".aws-sam/metadata.json").write_text(json.dumps({"lastVersionCheck": time.time()}))
        (home / "bin").mkdir()
        (home / "bin/sam").symlink_to(SAM)
        others = (each for each in os.environ["PATH"].split(os.pathsep) if not each.startswith(sys.prefix))
        self._env = site.sandbox.env() | {
            "PATH": os.pathsep.join([str(home / "bin"), *others]),
            "HOME": str(home),
            "SAM_CLI_TELEMETRY": "0",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(WHEELS),
            "UV_OFFLINE": "1",
            "UV_CACHE_DIR": run([ROOT / ".tools/bootstrap/bin/uv", "cache", "dir"]).strip(),
        }
        self._env |= {key: value for key, value in os.environ.items() if re.match("UV_.*INDEX", key)}

    def __call__(self, command):
        typed = re.sub(r"MY-[A-Z-]+|111122223333", lambda found: self.names[found[0]], command)
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"y\n" * 10)
        activate = "if [ -d ~/.spotkeeper ]; then . ~/.spotkeeper/bin/activate; fi"
        try:
            return run(["bash", "-c", f"{activate}; {typed}"], self.folder, env=self._env, stdin=terminal)
        finally:
            os.close(keyboard)
            os.close(terminal)


def run(command, folder=ROOT, **options):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture
def site(cluster, monkeypatch, capsys):
    with Sandbox(cluster, connected=False, schedule=5, timings=Timings(reaction=0.5, health_check=1)) as made:
        yield Site(made, monkeypatch, capsys)


@pytest.fixture
def shell(site, tmp_path):
    old, _ = site.group(managed=False)
    site.serve(2)
    shell = Shell(site, tmp_path)
    shell.names = {"MY-CLUSTER": "demo", "MY-GROUP": site.name, "MY-NODE": site.node_of(old)}
    shell.names |= {"111122223333": ACCOUNT, "MY-NODE-ROLE": "node", "MY-EMAIL": "ops@example.com"}
    return shell


def test_the_readme(site, shell):
    demo, test, *rest = commands("README.md")
    assert test in (ROOT / ".ci/run").read_text().splitlines()  # it would not end, were it run from here
    assert "replica-seconds lost" in run(demo.split())
    cloudformation = ChangeSets(site.cloud)

    said = {command: shell(command) for command in rest}

    assert "The drill passed" in said["spotkeeper drill MY-NODE"]
    (request,) = cloudformation.executed
    assert {"ParameterKey": "NodeRoleArns", "ParameterValue": f"arn:aws:iam::{ACCOUNT}:role/node"} in request[
        "Parameters"
    ]
    assert request["Capabilities"] == ["CAPABILITY_IAM"]
    resources = yaml.safe_load(cloudformation.template)["Resources"]
    assert resources["CoreLayer"]["Properties"]["ContentUri"].startswith("s3://")
    installed = (each for each in (shell.home / ".spotkeeper").rglob("*") if not each.is_symlink())
    assert sum(each.stat().st_size for each in installed) < 100e6


def departing(site):
    items = site.aws("dynamodb").scan(TableName=site.outputs["TableName"])["Items"]
    return [each for each in items if each["pk"]["S"] == DEPARTURE]


def test_the_first_hour(site, shell):
    cloudformation = ChangeSets(site.cloud)

    said = {}
    for command in commands("docs/first-hour.md"):
        if command == "spotkeeper report":  # the guide says to wait for this
            until(lambda: not departing(site), "the drill's node to be gone", 120)
        site.cloud.clear_calls()
        said[command] = shell(command)
        print(f"$ {command}\n{said[command]}")
        if used := re.match(r"spotkeeper (\w+)", command):
            assert unlisted(site.cloud.calls, used[1]) == set(), command

    blocks = expected_output("docs/first-hour.md")
    assert len(blocks) == (ROOT / "docs/first-hour.md").read_text().count("```text")
    for typed, shown in blocks:
        printed = steady(" ".join(said[command] for command in typed))
        assert [line for line in shown if steady(line) not in printed] == [], typed
    assert "Outages avoided" in (shell.folder / "report.html").read_text()
    assert (site.entries(), site.hooks(), cloudformation.deleted) == ([], [], True)
