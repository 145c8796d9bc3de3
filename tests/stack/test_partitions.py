"""The stack in GovCloud and China, by each region's own schemas and endpoints."""

import json
import re
from base64 import urlsafe_b64decode
from urllib.parse import parse_qs, urlsplit

import cfnlint.api
import pytest

from scripts.build_layer import ROOT
from spotkeeper.aws import eks, prices
from spotkeeper.aws.session import Aws
from tests.stack.resolved import CHINA, GOVCLOUD, PATH, REGIONS, SESSION, template_in, url_suffix


@pytest.fixture
def aws_in(monkeypatch):
    """With AWS's own endpoints. Nothing can be sent to them."""

    def refuse(request, **_):
        pytest.fail(f"called {request.url}")

    def log_in(region):
        monkeypatch.setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")
        aws = Aws()
        aws.session.set_config_variable("region", region)
        aws.session.set_credentials("key", "secret")
        aws.session.register("before-send", refuse)
        return aws

    return log_in


@pytest.mark.parametrize("path", [PATH, ROOT / "examples/dns/template.yaml"], ids=["stack", "example"])
def test_each_region_has_the_templates_resource_types_and_properties(path):
    config = cfnlint.api.ManualArgs(regions=[*GOVCLOUD, *CHINA])
    assert cfnlint.api.lint(path.read_text(), config=config) == []


@pytest.mark.parametrize("region", REGIONS)
def test_every_arn_and_address_is_of_the_stacks_own_partition(region):
    template = template_in(region)
    written = json.dumps([[template.properties(name) for name in template.types], template.outputs()])
    assert set(re.findall(r"arn:([\w-]+):", written)) == {SESSION.get_partition_for_region(region)}
    assert set(re.findall(r"\b[a-z]{2}(?:-gov)?-[a-z]+-\d\b", written)) == {region}
    assert set(re.findall(r"https://([\w.-]+)", written)) == {
        f"{'a' * 10}.execute-api.{region}.{url_suffix(region)}"
    }


@pytest.mark.parametrize("region", REGIONS)
def test_loop_detection_is_turned_off_only_where_lambda_has_it(region):
    """The schemas of GovCloud and China have the property, but their guides list the feature as missing."""
    for function in ("DrainFunction", "ReconcileFunction"):
        loop = template_in(region).properties(function).get("RecursiveLoop")
        assert loop == (None if region in GOVCLOUD + CHINA else "Allow")


@pytest.mark.parametrize("region", REGIONS)
def test_the_drill_has_a_role_where_there_is_a_fault_injection_service(region):
    template = template_in(region)
    assert ("DrillRole" in template.types) == ("DrillRoleArn" in template.outputs()) == (region not in CHINA)


@pytest.mark.parametrize("region", REGIONS)
def test_a_token_for_eks_is_signed_for_the_regions_own_sts(aws_in, region):
    token = eks.mint_token(aws_in(region), "prod").removeprefix("k8s-aws-v1.")
    url = urlsplit(urlsafe_b64decode(token + "==").decode())
    assert url.hostname == f"sts.{region}.{url_suffix(region)}"
    assert parse_qs(url.query)["X-Amz-Credential"][0].endswith(f"/{region}/sts/aws4_request")


@pytest.mark.parametrize("partition", ["aws", "aws-us-gov", "aws-cn", "aws-eusc"])
def test_prices_are_asked_of_a_region_of_the_same_partition_that_serves_them(partition):
    asked = set(map(prices.price_list_region, SESSION.get_available_regions("ec2", partition)))
    assert asked == set(SESSION.get_available_regions("pricing", partition) or [None])


def test_govcloud_has_no_price_list_so_no_call_leaves_it(aws_in):
    assert prices.on_demand_price(aws_in(GOVCLOUD[0]), "m5.large") is None
