"""The manual lists every setting, parameter and command, and shows no option that does not exist."""

import re

import pytest

from spotkeeper.cli.main import main
from spotkeeper.settings import TAG_SETTINGS
from tests.iac.workspace import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def first_column(page, heading):
    """The names in code that begin the rows of a section's tables."""
    section = (ROOT / "docs" / page).read_text().partition(f"# {heading}\n")[2].partition("\n#")[0]
    return set(re.findall(r"`([\w-]+)`", " ".join(re.findall(r"^\|(.+?)\|", section, re.MULTILINE))))


@pytest.fixture
def help_of(monkeypatch, capsys):
    def run(*command):
        monkeypatch.setattr("sys.argv", ["spotkeeper", *command, "--help"])
        with pytest.raises(SystemExit) as end:
            main()
        assert end.value.code == 0, command
        return capsys.readouterr().out

    return run


def test_every_setting_is_listed():
    assert first_column("settings.md", "On a pool") == {*TAG_SETTINGS, "managed", "cluster"}


def test_every_parameter_of_the_stack_is_listed():
    section = re.search(r"^Parameters:\n(.*?)^\w", (ROOT / "template.yaml").read_text(), re.S | re.M)[1]
    assert first_column("deploying.md", "Build and deploy") >= set(re.findall(r"^  (\w+):", section, re.M))


def test_every_command_is_listed(help_of):
    commands = re.findall(r"^  (\w+) ", help_of().partition("Commands:")[2], re.MULTILINE)
    assert first_column("commands.md", "Commands") == set(commands)


def test_every_option_in_an_example_exists(help_of):
    pattern = r"(?:^|`|\$ )spotkeeper (sandbox [a-z-]+|[a-z]+)((?: [^`#|\n]*)?--[^`#|\n]*)"
    shown = {
        (command, option)
        for page in PAGES
        for command, rest in re.findall(pattern, page.read_text(), re.MULTILINE)
        for option in re.findall(r"--[a-z-]+", rest)
    }
    offered = {command: re.findall(r"--[a-z-]+", help_of(*command.split())) for command, _ in shown}
    assert len(shown) > 20
    assert {(command, option) for command, option in shown if option not in offered[command]} == set()
