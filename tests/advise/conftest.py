import json
from datetime import UTC, datetime

import pytest
import typer
from typer.testing import CliRunner

from spotkeeper.cli.advise import advise

END = 1_750_000_000
APP = typer.Typer()
APP.command()(advise)


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def run():
    def invoke(*arguments):
        result = CliRunner().invoke(APP, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return invoke


@pytest.fixture
def ask(run):
    return lambda *arguments: json.loads(run(*arguments, "--output", "json").stdout)


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def history(save):
    """Rows of type, zone letter, price and hours before the end."""

    def write(*rows):
        records = [
            {
                "AvailabilityZone": f"us-east-1{zone}",
                "InstanceType": name,
                "ProductDescription": "Linux/UNIX",
                "SpotPrice": f"{price:.6f}",
                "Timestamp": datetime.fromtimestamp(END - hours * 3600, UTC).isoformat(),
            }
            for name, zone, price, hours in rows
        ]
        return save("prices.json", {"SpotPriceHistory": records})

    return write


@pytest.fixture
def catalogue(save):
    """Rows of type, vCPUs and GiB."""
    return lambda *rows: save(
        "types.csv", "type,vcpus,memory\n" + "".join("{},{},{}\n".format(*r) for r in rows)
    )
