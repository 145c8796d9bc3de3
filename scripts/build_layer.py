"""Build the Lambda layer on any host. Run it with the runtime's Python: build_layer.py UV FOLDER."""

import compileall
import gzip
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Set
from modulefinder import ModuleFinder
from pathlib import Path
from py_compile import PycInvalidationMode
from typing import Any, get_args

from spotkeeper.aws.services import FunctionServiceName

ROOT = Path(__file__).parents[1]
SOURCES = ROOT / "layers" / "core"
PLATFORM = "x86_64-manylinux_2_34"  # Amazon Linux 2023
MOUNT = "/opt/python"
MOST_BYTES = 250 * 2**20  # Lambda's limit for a function and its layers, unzipped


def install_libraries(uv: str | Path, target: Path) -> None:
    export = [uv, "export", "--quiet", "--frozen", "--only-group", "layer", "--python", sys.executable]
    locked = subprocess.run(export, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    install = [uv, "pip", "install", "--quiet", "--requirements", "-", "--require-hashes", "--no-deps"]
    install += ["--python", sys.executable, "--python-platform", PLATFORM, "--only-binary", ":all:"]
    # Copies, since files are rewritten below and a link would take the change into uv's cache.
    subprocess.run([*install, "--link-mode", "copy", "--target", target], input=locked, check=True)


def copy_package(target: Path) -> None:
    """Only the modules that a handler imports, at once or later: the commands stay out."""
    finder = ModuleFinder([str(SOURCES)])
    for handler in ROOT.glob("functions/*/handler.py"):
        finder.run_script(str(handler))
    for source in (Path(vars(module)["__file__"] or "") for module in finder.modules.values()):
        if source.is_relative_to(SOURCES):
            copy = target / source.relative_to(SOURCES)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copy)


def words_in(package: Path) -> set[str]:
    """Among them is the name of each call to AWS, since none is put together at run time."""
    return {word for source in package.rglob("*.py") for word in re.findall(r"\w+", source.read_text())}


def trim_service_models(data: Path, words: Set[str]) -> None:
    """To make a client, botocore lists all 400 services and parses one's model.

    That is mostly prose, and operations that `words` do not name.
    """
    named = get_args(FunctionServiceName)
    for service in [path for path in data.iterdir() if path.is_dir() and path.name not in named]:
        shutil.rmtree(service)
    prefixes = set()
    for packed in list(data.glob("*/*/service-2.json.gz")):
        model = json.loads(gzip.decompress(packed.read_bytes()), object_hook=_without_prose)
        prefixes.add(model["metadata"]["endpointPrefix"])
        _write(packed.with_suffix(""), _only_operations(model, words))
        packed.unlink()
    endpoints = json.loads((data / "endpoints.json").read_bytes())
    for partition in endpoints["partitions"]:
        partition["services"] = {key: each for key, each in partition["services"].items() if key in prefixes}
    _write(data / "endpoints.json", endpoints)


def _without_prose(node: dict[str, Any]) -> dict[str, Any]:
    if isinstance(node.get("documentation"), str):  # a shape may have a member of that name
        del node["documentation"]
    return node


def _only_operations(model: dict[str, Any], words: Set[str]) -> dict[str, Any]:
    named = {word.replace("_", "") for word in words}  # create_fleet names CreateFleet
    operations = {name: each for name, each in model["operations"].items() if name.lower() in named}
    shapes: dict[str, Any] = {}
    waiting = [operations]
    while waiting:
        for name in set(re.findall(r'"shape": "([^"]+)"', json.dumps(waiting.pop()))) - shapes.keys():
            shapes[name] = model["shapes"][name]
            waiting.append(shapes[name])
    return model | {"operations": operations, "shapes": dict(sorted(shapes.items()))}


def _write(path: Path, document: object) -> None:
    path.write_text(json.dumps(document, separators=(",", ":")))


def compile_bytecode(target: Path) -> None:
    """Lambda cannot write bytecode, and ignores any that is checked against a date: zip files round them."""
    mode = PycInvalidationMode.UNCHECKED_HASH
    if not compileall.compile_dir(target, ddir=MOUNT, quiet=1, workers=0, invalidation_mode=mode):
        sys.exit("the layer does not compile")


def build(uv: str | Path, target: Path) -> None:
    install_libraries(uv, target)
    shutil.rmtree(target / "bin")  # scripts, which name this machine's Python
    copy_package(target)
    trim_service_models(target / "botocore" / "data", words_in(target / "spotkeeper"))
    compile_bytecode(target)
    if (size := sum(path.stat().st_size for path in target.rglob("*") if path.is_file())) > MOST_BYTES:
        sys.exit(f"the layer has {size >> 20} MB, and Lambda takes {MOST_BYTES >> 20}")


if __name__ == "__main__":
    build(sys.argv[1], Path(sys.argv[2]))
