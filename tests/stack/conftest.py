import pytest

from scripts.build_layer import ROOT
from spotkeeper_sandbox.cloud import Cloud
from spotkeeper_sandbox.cluster.reset import reset
from spotkeeper_sandbox.sandbox import NODE_ROLE
from spotkeeper_sandbox.stack.resources import Stack
from tests.stack.story import Story

EVERY_OPTION = {
    "NodeRoleArns": NODE_ROLE,
    "KmsKeyArns": "arn:aws:kms:us-east-1:123456789012:key/volumes",
    "ImageParameterArns": "arn:aws:ssm:us-east-1:123456789012:parameter/images/node",
    "SubnetIds": "subnet-1",
    "SecurityGroupIds": "sg-1",
    "SlackSecretArn": "arn:aws:secretsmanager:us-east-1:123456789012:secret:slack-AbCdEf",
    "PreDrainFunctionArn": "arn:aws:lambda:us-east-1:123456789012:function:pre-drain",
    "EnableWebhook": "true",
}


@pytest.fixture(scope="session")
def story(control_plane):
    reset(control_plane.api)
    control_plane.kubelet.start_seconds = control_plane.kubelet.stop_seconds = 0
    return Story(control_plane)


@pytest.fixture(scope="module")
def cloud(story):
    """After the story, which ends by emptying moto."""
    with Cloud() as running:
        yield running


@pytest.fixture(scope="module")
def stack(cloud):
    """The template's resources and roles, with no function running."""
    made = Stack(cloud, ROOT / "template.yaml", EVERY_OPTION, "https://127.0.0.1")
    yield made
    made.close()
