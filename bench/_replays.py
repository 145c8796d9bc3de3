"""`spotkeeper replay` on the recorded traces, which are kept outside the repository."""

import json
from pathlib import Path

from bench._command import timed
from spotkeeper.values import Json

RECORDED = Path(__file__).parents[2] / "shared" / "data" / "traces"
NAMES = ("gpu-16-nodes", "gpu-us-east-1", "r5-us-east-1")


def recorded() -> list[Path]:
    folders = [RECORDED / name for name in NAMES]
    if absent := [str(each) for each in folders if not each.is_dir()]:
        raise FileNotFoundError(f"{', '.join(absent)}: docs/replay.md#results says where to get these")
    return folders


def replay(trace: Path, *options: str) -> Json:
    report: Json = json.loads(timed("replay", trace, *options, "--output", "json")[2])
    return report


def title(trace: Path, az_rebalance: bool) -> str:
    return f"{trace.name}, {'on' if az_rebalance else 'suspended'}"
