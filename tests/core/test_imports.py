import subprocess
import sys

import pytest

from spotkeeper import kube
from spotkeeper.capacity import reconciler
from spotkeeper.drain import run
from tests.core.files import ROOT

NEVER = {"kubernetes", "typer", "rich", "polars", "numpy", "moto", "spotkeeper_sandbox"}


def imported(code, folder=ROOT):
    script = f"{code}\nimport sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True).split())


@pytest.mark.parametrize(
    ("function", "more"),
    [("drain", {reconciler.__name__, run.__name__}), ("compensate", {kube.__name__}), ("reconcile", set())],
)
def test_a_function_imports_only_what_it_uses(function, more):
    assert imported("import handler", ROOT / "functions" / function) & (NEVER | more) == set()


def test_help_imports_no_heavy_library():
    assert (
        imported("import spotkeeper.cli.main") & {"botocore", "pydantic", "kubernetes", "polars", "rich"}
        == set()
    )
