"""How rows read."""

import math

import pytest

from bench._tables import figure, number, tables
from bench.rows import Row


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0, "0"),
        (0.0314, "0.031"),
        (0.2, "0.2"),
        (0.999, "1"),
        (-0.25, "-0.25"),
        (4.26, "4.3"),
        (9.99, "10"),
        (99.97, "100"),
        (122_345.6, "122,346"),
        (math.inf, "never"),
    ],
)
def test_rounding(value, text):
    assert number(value) == text


@pytest.mark.parametrize(
    ("row", "text"),
    [
        (Row("", "s", [5.41, 4.2, 5.3]), "5.3 s (4.2 to 5.4)"),
        (Row("", "s", [5.31, 5.29]), "5.3 s"),
        (Row("", "s", [1, math.inf, math.inf]), "never (1 to never)"),
        (Row("", "x", [1.0294], decimals=3), "1.029x"),
        (Row("", "failed", [0, 1200, 3], out_of=(37_150, 9)), "1,203 of 37,150 failed (0 to 1,200 a run)"),
    ],
)
def test_a_figure_is_a_median_or_a_sum_with_its_range(row, text):
    assert figure(row) == text


def test_a_column_that_no_row_fills_is_left_out():
    assert tables([Row("help", "s", [1, 2, 3])], "today").splitlines() == [
        "| measure | spotkeeper |",
        "|---|---|",
        "| help | 2 s (1 to 3) |",
        "",
        "*3 runs each, today.*",
    ]


def test_one_peer_heads_its_column_and_a_miss_stands_out():
    rows = [
        Row("time", "s", [5, 5], [20, 20], "kubectl", "a fifth", False),
        Row("lost", "pods", [0, 0], [7, 9], "kubectl", "0", True),
    ]
    assert tables(rows, "today").splitlines()[:4] == [
        "| measure | spotkeeper | kubectl | ratio | target | met |",
        "|---|---|---|---|---|---|",
        "| time | 5 s | 20 s | 0.25x | a fifth | **no** |",
        "| lost | 0 pods | 8 pods (7 to 9) |  | 0 | yes |",
    ]


def test_peers_and_runs_that_differ_are_given_in_each_row():
    text = tables([Row("a", "s", [1, 1], [2], "EKS"), Row("b", "s", [1, 1, 1], [0], "Karpenter")], "today")
    assert "| a | 2 | 1 s | EKS: 2 s | 0.5x |\n| b | 3 | 1 s | Karpenter: 0 s |  |" in text
    assert text.endswith("*2 to 3 runs each, today.*")


def test_a_grid_has_a_line_for_each_measure_which_any_miss_fails():
    rows = [
        Row("alb", "", [0], target="0", met=True, table="failed", column="notice"),
        Row("other", "s", [1]),
        Row("alb", "", [4], target="0", met=False, table="failed", column="hook"),
        Row("nlb", "", [2], table="failed", column="hook"),
    ]
    grid, rest, _ = tables(rows, "today").split("\n\n")
    assert grid.splitlines() == [
        "| failed | notice | hook | target | met |",
        "|---|---|---|---|---|",
        "| alb | 0 | 4 | 0 | **no** |",
        "| nlb |  | 2 |  |  |",
    ]
    assert rest.endswith("| other | 1 s |")
