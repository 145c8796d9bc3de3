from pathlib import Path

from cfnlint.decode import cfn_yaml

ROOT = Path(__file__).parents[2]


def template():
    return cfn_yaml.load(ROOT / "template.yaml")
