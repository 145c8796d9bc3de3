"""Where template.yaml, functions/ and cluster/ are: beside this file in a wheel, else in the checkout."""

from pathlib import Path

_PACKAGED = Path(__file__).parent / "project"
ROOT = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2]
