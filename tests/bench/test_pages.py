"""The benchmarks write their own tables in the manual, and nothing else."""

import re
import shutil
import subprocess
import sys

import pytest

from bench._pages import END, HEADLINES, PAGES, marker, page_of, publish
from bench._topics import ROOT, TOPICS, turns
from bench.rows import Row

WORKS = "from bench.rows import Row\ndef run(repeats):\n    yield Row('new', 's', [7] * repeats)\n"


def block(name, text):
    return f"{marker(name)}\n\n{text}\n\n{END}\n"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / PAGES[0]).write_text(f"Before\n{block('a', 'old a')}Between\n{block('b', 'old b')}After\n")
    (tmp_path / PAGES[1]).write_text(block("c", "old c"))
    table = "| | ours | theirs |\n|---|---|---|\n| 1 <!-- a --> |\n| 2 <!-- a --> |\n| 3 <!-- b --> |"
    (tmp_path / "README.md").write_text(block(HEADLINES, table))
    return tmp_path


def bench(root, topics, *arguments):
    shutil.copytree(ROOT / "bench", root / "bench", ignore=lambda *_: [f"{each}.py" for each in TOPICS])
    for name, code in topics.items():
        (root / "bench" / f"{name}.py").write_text(code)
    command = [sys.executable, "-m", "bench", *arguments]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


def test_the_manual_has_one_place_for_each_topic_and_none_for_any_other():
    assert {page_of(ROOT, topic) for topic in TOPICS} == {ROOT / page for page in PAGES}
    text = "".join((ROOT / page).read_text() for page in PAGES)
    assert sorted(re.findall(marker(r"(\w+)"), text)) == sorted(TOPICS)


def test_each_figure_in_the_readme_belongs_to_a_topic():
    table = (ROOT / "README.md").read_text().split(marker(HEADLINES))[1].split(END)[0]
    owners = [re.findall(r"<!-- (\w+) -->", each) for each in table.strip().splitlines()[2:]]
    assert owners and all(len(each) == 1 and each[0] in TOPICS for each in owners)


def test_a_topic_rewrites_only_its_own_table_and_headlines(root):
    rows = [Row(r"a\1|b", "s", [1, 3], [8, 8], "peer", headline="Time"), Row("minor", "s", [1, 1])]
    for _ in range(2):
        publish(root, "a", rows, "today")
    before, own, rest = re.split(f"{marker('a')}|{END}", (root / PAGES[0]).read_text(), maxsplit=2)
    assert (before, rest) == ("Before\n", f"\nBetween\n{block('b', 'old b')}After\n")
    assert r"| a\1\|b | 2 s (1 to 3) | 8 s | 0.25x |" in own and "old" not in own
    table = "| | ours | theirs |\n|---|---|---|\n| Time <!-- a --> | 2 s | 8 s |\n| 3 <!-- b --> |"
    assert (root / "README.md").read_text() == block(HEADLINES, table)


def test_a_topics_first_headline_goes_last(root):
    publish(root, "c", [Row("", "s", [1], headline="New")], "today")
    assert "| 3 <!-- b --> |\n| New <!-- c --> | 1 s |  |\n" in (root / "README.md").read_text()


def test_a_lost_end_marker_costs_no_other_table(root):
    page = root / PAGES[0]
    page.write_text(damaged := page.read_text().replace(END, "", 1))
    with pytest.raises(LookupError):
        publish(root, "a", [Row("", "s", [1])], "today")
    assert page.read_text() == damaged


@pytest.mark.parametrize(
    "broken",
    [WORKS + "    raise OSError\n", "def run(repeats):\n    return []\n", "import os\nos._exit(9)\n"],
    ids=["half way", "with no rows", "by a crash"],
)
def test_a_topic_that_fails_is_named_and_keeps_its_table_while_the_others_run(root, broken):
    done = bench(root, {"a": broken, "b": WORKS}, "--repeats", "2")
    assert done.returncode == 1 and done.stderr.endswith("tables: a\n")
    page = (root / PAGES[0]).read_text()
    assert "old a" in page and "old b" not in page
    assert re.search(r"\| new \| 7 s \|\n\n\*2 runs each, \d{4}-\d\d-\d\d, on \d+ cores of \S", page)


def test_only_topics_that_time_nothing_run_together():
    asked = ["storm", "headroom", "drain", "balancers", "storm"]
    assert turns(asked) == [["storm"], ["headroom", "balancers"], ["drain"]]


def test_a_trial_only_prints(root):
    done = bench(root, {"a": WORKS}, "a", "--no-write")
    assert done.returncode == 0 and "| new | 7 s |" in done.stdout
    assert "old a" in (root / PAGES[0]).read_text()
