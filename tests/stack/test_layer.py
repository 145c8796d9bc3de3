"""What the layer leaves out, no function misses."""

import shutil
from pathlib import Path

import botocore.session
import pytest

from scripts.build_layer import COMMAND_LINE_ONLY, ROOT, trim_service_models
from tests.stack.reach import aws_words, modules_of

FUNCTIONS = sorted(path.parent.name for path in ROOT.glob("functions/*/handler.py"))
SERVICES = set(botocore.session.get_session().get_available_services())


@pytest.mark.parametrize("function", FUNCTIONS)
def test_no_function_imports_a_part_that_only_the_command_line_has(function):
    assert {module.split(".")[1] for module in modules_of(function)}.isdisjoint(COMMAND_LINE_ONLY)


def test_trimmed_service_models_still_make_every_client_with_the_same_endpoint(tmp_path):
    used = SERVICES & set().union(*map(aws_words, FUNCTIONS))
    unused = shutil.ignore_patterns(*SERVICES - used - {"s3"})
    trim_service_models(
        shutil.copytree(Path(botocore.__file__).with_name("data"), tmp_path / "data", ignore=unused)
    )
    whole, trimmed = botocore.session.get_session(), botocore.session.get_session()
    trimmed.get_component("data_loader").search_paths[:] = [str(tmp_path / "data")]

    assert set(trimmed.get_available_services()) == used
    for service in used:
        for region in ("us-east-1", "cn-north-1", "us-gov-west-1"):
            ours, theirs = (session.create_client(service, region).meta for session in (trimmed, whole))
            assert ours.endpoint_url == theirs.endpoint_url
            assert ours.method_to_api_mapping == theirs.method_to_api_mapping
