"""The modules under the real tofu, from the first apply to the destroy, beside what `connect` does."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from spotkeeper.aws.session import Aws
from spotkeeper.capacity.providers import groups
from spotkeeper.names import MANAGED_TAG
from spotkeeper.operate import twins
from spotkeeper_sandbox.cloud.api.launch_resources import IMAGE
from spotkeeper_sandbox.sandbox import NODE_ROLE
from tests.iac.workspace import PLUGINS, SAM, TOFU, CloudFormation, Workspace

pytestmark = [
    pytest.mark.skipif(not (TOFU and SAM and PLUGINS), reason="needs tofu, sam and TOFU_PLUGIN_DIR"),
    pytest.mark.timeout(1200),
]
LONG_NAME = "custom-" + "x" * 56


def launch_template(site, name, **data):
    data = {"ImageId": IMAGE, "IamInstanceProfile": {"Name": "node"}, **data}
    made = site.aws("ec2").create_launch_template(LaunchTemplateName=name, LaunchTemplateData=data)
    return made["LaunchTemplate"]["LaunchTemplateId"]


def node_group(site, name):
    return site.aws("eks").describe_nodegroup(clusterName="demo", nodegroupName=name)["nodegroup"]


@pytest.fixture
def workspace(site, tmp_path):
    workspace = Workspace(site.cloud, tmp_path)
    site.aws("s3").create_bucket(Bucket="code")
    workspace.package("code")
    return workspace


def test_mistakes_are_refused_by_the_plan_also_for_a_stack_that_is_deployed_elsewhere(site, workspace):
    site.cloud.serve("cloudformation", "GetTemplate", lambda _: {"TemplateBody": "{}"})
    site.group(1, "-foreign", managed=False, cluster="other")
    site.group(1, "-eks", managed=False, nodegroup="steady", on_demand_percent=100)
    site.group(1, managed=False)
    stack = {"source": "./terraform/stack", "template": "packaged.yaml", "node_role_arns": [NODE_ROLE]}
    cluster = {"source": "./terraform/cluster", "stack": {"name": "spotkeeper"}, "cluster_name": "demo"}
    own = {each: {"name": site.name + each} for each in ("-foreign", "-eks")}
    wrong = {
        "node_groups": {"steady": {"name": "steady"}},
        "autoscaling_groups": own | {"typo": {"name": site.name, "settings": {"dryrun": "true"}}},
    }
    modules = {"stack": stack | {"parameters": {"EnableGaurd": "false"}}, "cluster": cluster | wrong}
    workspace.write("main.tf.json", {"module": modules})
    workspace.init()

    said = " ".join(workspace.tofu("plan", fails=True).split())

    for message in (
        "The template has no parameter EnableGaurd",
        "There is no setting dryrun",
        f"The group {site.name}-foreign is tagged for another cluster",
        f"The group {site.name}-eks is a managed node group's",
        "The node group steady is not on spot",
    ):
        assert message in said
    assert all(site.outputs[f"{name}RoleArn"] in said for name in ("Drain", "Reconcile", "Admit", "Guard"))


def test_node_roles_that_cloudformation_would_refuse_are_refused_by_the_plan(workspace):
    stack = {"source": "./terraform/stack", "template": "packaged.yaml"}
    roles = {"many": [f"{NODE_ROLE}-{number}" for number in range(200)], "named": ["node"]}
    modules = {name: stack | {"node_role_arns": arns} for name, arns in roles.items()}
    workspace.write("main.tf.json", {"module": modules})
    workspace.init()

    said = " ".join(workspace.tofu("plan", fails=True).split())

    assert "Cover more with a pattern" in said and "no role's name" in said


def test_an_apply_leaves_connect_only_the_cluster_and_neither_undoes_the_other(site, workspace):
    assert site.run("connect", "demo", "--undo", "--yes").code == 0
    cloudformation = CloudFormation(site.cloud)
    variables = {
        "subnets": [each["SubnetId"] for each in site.aws("ec2").describe_subnets()["Subnets"]][:2],
        "templates": {
            "plain": launch_template(site, "plain", InstanceType="m5.large"),
            "metadata_tags": launch_template(
                site, "tags", MetadataOptions={"InstanceMetadataTags": "enabled"}
            ),
        },
        "long_name": LONG_NAME,
        "parameters": {"EnableWebhook": "true"},
    }
    workspace.write("terraform.tfvars.json", variables)
    shutil.copy(Path(__file__).with_name("estate.tf"), workspace.folder)
    workspace.init()

    workspace.apply()

    assert cloudformation.template == (workspace.folder / "packaged.yaml").read_text()
    assert set(cloudformation.request["Capabilities"]) == {"CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"}
    given = {each["ParameterKey"]: each["ParameterValue"] for each in cloudformation.request["Parameters"]}
    assert given == {"EnableWebhook": "true", "NodeRoleArns": NODE_ROLE}
    check_twins(site)
    state = (workspace.folder / "terraform.tfstate").read_text()
    check_connect(site, shlex.split(json.loads(state)["outputs"]["connect_command"]["value"]))
    for name in ("GuardSecretArn", "WebhookSecretArn"):
        secret = site.aws("secretsmanager").get_secret_value(SecretId=site.outputs[name])["SecretString"]
        assert secret not in state

    check_upgrade(site, workspace, cloudformation)
    check_refusals(workspace)

    assert site.run("connect", "demo", "--undo", "--yes").code == 0
    workspace.tofu("destroy", "-auto-approve", "-target=module.cluster", "-target=module.stack")
    left = site.aws("eks").list_nodegroups(clusterName="demo")["nodegroups"]
    assert not [name for name in left if name.endswith(twins.SUFFIX)]
    assert not [tag for tag in site.aws("autoscaling").describe_tags()["Tags"] if "spotkeeper" in tag["Key"]]
    assert (site.entries(), cloudformation.status) == ([], "")


def check_refusals(workspace):
    said = " ".join(workspace.tofu("plan", "-var=observe_web=true", fails=True).split())
    assert "would delete its twin" in said
    others = '-var=parameters={EnableWebhook="true",Clusters="far, near"}'
    assert "serves far, near, not demo" in " ".join(workspace.tofu("plan", others, fails=True).split())


def check_twins(site):
    assert groups.find_group(Aws(), "watch" + twins.SUFFIX, "demo") is None
    for name, propagated in (("web", True), (LONG_NAME, False)):
        group = groups.find_group(Aws(), name, "demo")
        wanted = twins.nodegroup_request(node_group(site, name), twins.name_for(group))
        twin = node_group(site, wanted["nodegroupName"])
        twin.get("launchTemplate", {}).pop("name", None)  # EKS adds it to the id
        assert {key: twin[key] for key in wanted} == wanted
        assert (MANAGED_TAG in group.propagated_tags) == propagated


def check_connect(site, command):
    """Both as Terraform prints it, and with the hook and twins that it would make itself."""
    eager = [each for each in command if each not in ("--no-hook", "--no-twin")]
    site.cloud.clear_calls()
    assert site.run(*command[1:]).code == 0
    assert site.run(*eager[1:], "--twin").code == 0
    writes = [call for call in site.cloud.calls if call.write and call.name != "lambda:Invoke"]
    records = {call.params["Item"]["pk"]["S"] for call in writes if call.name == "dynamodb:PutItem"}
    assert records == {"enrolment"}
    assert {call.name for call in writes} <= {"dynamodb:PutItem", "ec2:CreateTags"}  # of present members
    hooks = {name: [each.name for each in groups.read_hooks(Aws(), name)] for name in ("batch", "trial")}
    assert hooks == {"batch": ["spotkeeper-drain"], "trial": []}


def check_upgrade(site, workspace, cloudformation):
    """It leaves the functions their access, and a twin the nodes that stand in. A twin follows its group."""
    site.cloud.serve("eks", "DescribeUpdate", lambda _: {"update": {"status": "Successful"}})
    [twin] = node_group(site, "web-on-demand")["resources"]["autoScalingGroups"]
    site.aws("autoscaling").set_desired_capacity(AutoScalingGroupName=twin["name"], DesiredCapacity=1)
    labels = {"addOrUpdateLabels": {"team": "shop"}}
    site.aws("eks").update_nodegroup_config(clusterName="demo", nodegroupName="web", labels=labels)
    workspace.write("team.auto.tfvars.json", {"team": "shop"})
    release = cloudformation.template.replace("Timeout: 300", "Timeout: 301")
    (workspace.folder / "packaged.yaml").write_text(release)

    assert workspace.apply() == {
        "module.stack.aws_s3_object.template": "replace",
        "module.stack.aws_cloudformation_stack.this": "update",
        'module.cluster.aws_eks_node_group.twin["web"]': "update",
    }
    assert (cloudformation.status, cloudformation.template) == ("UPDATE_COMPLETE", release)
    twin = node_group(site, "web-on-demand")
    assert (twin["labels"], twin["scalingConfig"]["desiredSize"]) == ({"team": "shop"}, 1)
