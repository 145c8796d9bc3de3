"""What the layer leaves out, no function misses."""

import shutil
from pathlib import Path

import botocore.session
from botocore.loaders import Loader

from scripts.build_layer import ROOT, SOURCES, copy_package, trim_service_models, words_in
from spotkeeper import advise, agent, cli, operate, replay
from tests.stack.reach import aws_words, modules_of

FUNCTIONS = sorted(path.parent.name for path in ROOT.glob("functions/*/handler.py"))
SERVICES = set(botocore.session.get_session().get_available_services())


def test_the_layer_has_all_that_a_function_imports_and_no_part_that_only_the_command_line_has(tmp_path):
    copy_package(tmp_path)
    shipped = {".".join(path.relative_to(tmp_path).with_suffix("").parts) for path in tmp_path.rglob("*.py")}
    needed = {
        module for function in FUNCTIONS for module in modules_of(function) if module.startswith("spotkeeper")
    }
    assert needed <= {module.removesuffix(".__init__") for module in shipped}
    commands = (advise, agent, cli, operate, replay)
    assert not [module for module in shipped if module.startswith(tuple(each.__name__ for each in commands))]


def test_a_cached_build_sees_all_that_the_layer_is_built_from():
    """SAM takes a checksum of the files in the layer's folder, and reads through links."""
    inputs = {ROOT / "uv.lock", ROOT / "scripts/build_layer.py", *ROOT.glob("functions/*/handler.py")}
    assert {link.resolve() for link in (SOURCES / "inputs").iterdir()} == {each.resolve() for each in inputs}


def outline(shape, within=()):
    """All that can be sent or received in it."""
    if shape is None or shape.name in within:
        return None
    parts = {key: getattr(shape, key) for key in ("member", "key", "value") if hasattr(shape, key)}
    parts |= getattr(shape, "members", {})
    inner = {name: outline(part, (*within, shape.name)) for name, part in parts.items()}
    return shape.type_name, shape.serialization, inner


def outline_of_call(client, method):
    operation = client.service_model.operation_model(client.method_to_api_mapping[method])
    return [*map(outline, (operation.input_shape, operation.output_shape, *operation.error_shapes))]


def test_trimmed_service_models_still_make_every_call_in_the_same_way(tmp_path):
    words = set().union(*map(aws_words, FUNCTIONS))
    used = SERVICES & words
    unused = shutil.ignore_patterns(*SERVICES - used - {"s3"})
    data = shutil.copytree(Path(botocore.__file__).with_name("data"), tmp_path / "data", ignore=unused)
    trim_service_models(data, words_in(SOURCES))
    whole, trimmed = botocore.session.get_session(), botocore.session.get_session()
    trimmed.register_component("data_loader", Loader([tmp_path / "data"], include_default_search_paths=False))

    assert set(trimmed.get_available_services()) == used
    for service in used:
        for region in ("us-east-1", "cn-north-1", "us-gov-west-1"):
            ours, theirs = (session.create_client(service, region).meta for session in (trimmed, whole))
            assert ours.endpoint_url == theirs.endpoint_url
        for method in words & theirs.method_to_api_mapping.keys():
            assert outline_of_call(ours, method) == outline_of_call(theirs, method)
        assert len(ours.method_to_api_mapping) < len(theirs.method_to_api_mapping)
