"""What the topics share."""

import os
from functools import partial

import pytest

from bench import _side_by_side, drainers
from bench._drainers import SCENES


@pytest.fixture
def side_by_side(monkeypatch):
    monkeypatch.setattr(_side_by_side, "MOST_GLANCES", 0)
    monkeypatch.setattr(_side_by_side, "FREE_MEMORY", 0)
    return _side_by_side.side_by_side


def test_each_run_of_a_scene_has_a_process_of_its_own(side_by_side):
    outcomes = side_by_side({"pid": os.getpid, "sum": partial(sum, [1, 2])}, 2)
    assert len({os.getpid(), *outcomes["pid"]}) == 3 and outcomes["sum"] == [3, 3]


def test_a_scene_that_fails_fails_its_topic(side_by_side):
    with pytest.raises(ValueError, match="many"):
        side_by_side({"broken": partial(int, "many")}, 1)


def test_the_drainers_that_are_measured_have_scenes():
    assert set(drainers.MEASURED) <= set(SCENES)
