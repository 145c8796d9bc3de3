"""Each assumption about AWS is judged by what a drill saw, and only then called held."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from spotkeeper.capacity.model.groups import Group, Instance, Member
from spotkeeper.operate.drill.assumptions import ASSUMPTIONS, Result, trials
from spotkeeper.operate.drill.evidence import Activity, Evidence, Look, Repeat
from spotkeeper.operate.drill.findings import timing
from spotkeeper.values import Market

DOCS = Path(__file__).parents[2] / "docs"
HELD, BROKEN, NOT = Result
OLD = Instance(id="i-01", instance_type="m5.large", zone="a", market=Market.SPOT)
NEW = replace(OLD, id="i-02", market=Market.ON_DEMAND)
ZONES = "an instance was launched to aid in balancing the group's zones"


def look(at, *members, protected=(), **group):
    """A member is its id and its zone, as in `i-01a`."""
    found = {x[:-1]: Member(id=x[:-1], zone=x[-1], protected=x[:-1] in protected) for x in members}
    return Look(at=at, group=Group(name="g", zones=("a", "b"), members=found, on_demand_percent=0, **group))


def did(verb, id, began, **more):
    return Activity(description=f"{verb} EC2 instance: {id}", began=began, ended=began + 1, **more)


ATTACH, DETACH = did("Attaching", "i-02", 5), did("Detaching", "i-01", 6)
SWAPPED = [look(0, "i-01a"), look(8, "i-02a")]
GONE = [*SWAPPED, look(90)]
EVENED = [did("Terminating", "i-03", 30, cause=ZONES)]
REBALANCED = [look(0, "i-01a", capacity_rebalance=True), look(90, "i-02a", capacity_rebalance=True)]
EARLY = did("Launching", "i-02", 2)
CASES = [
    ("market", HELD, {"activities": [ATTACH]}),
    ("market", NOT, {"activities": [ATTACH], "new": replace(NEW, market=Market.SPOT)}),
    ("market", BROKEN, {"activities": [ATTACH], "looks": GONE}),
    (
        "market",
        NOT,
        {"activities": [did("Terminating", "i-02", 80, cause="a user request"), ATTACH], "looks": GONE},
    ),
    ("swap", HELD, {"activities": [DETACH, ATTACH]}),
    ("swap", BROKEN, {"activities": [replace(DETACH, status="Failed"), ATTACH]}),
    ("swap", NOT, {"activities": [replace(DETACH, began=60), ATTACH]}),
    ("swap", NOT, {"activities": [ATTACH]}),
    ("reads", HELD, {"attached_at": 5}),
    ("reads", BROKEN, {"attached_at": 5, "looks": [look(0), look(21), look(23, "i-02a")]}),
    ("reads", NOT, {"attached_at": 5, "looks": [look(0), look(40, "i-02a")]}),
    ("token", HELD, {"repeat": Repeat(seconds=586, fleets=("f", "f"))}),
    ("token", NOT, {"repeat": Repeat(seconds=130, fleets=("f", "f"))}),
    ("token", BROKEN, {"repeat": Repeat(seconds=130, fleets=("f", "g"))}),
    ("token", NOT, {"repeat": Repeat(seconds=700, fleets=("f", "g"))}),
    ("zones", HELD, {"looks": [look(0, "i-01a"), look(70, "i-02a")]}),
    ("zones", NOT, {"looks": [look(0, "i-01a", suspended={"AZRebalance"}), look(70, "i-02a")]}),
    ("zones", NOT, {}),
    ("zones", BROKEN, {"activities": EVENED}),
    ("zones", NOT, {"activities": EVENED, "looks": [look(0, "i-01a", "i-03a")]}),
    ("protection", HELD, {"activities": EVENED, "looks": [look(0, "i-01a", "i-03a", protected=["i-01"])]}),
    ("protection", BROKEN, {"activities": EVENED, "looks": [look(0, "i-01a", "i-03a", protected=["i-03"])]}),
    ("protection", NOT, {"activities": EVENED}),
    ("successor", HELD, {"activities": [DETACH, EARLY], "looks": REBALANCED}),
    ("successor", BROKEN, {"activities": [did("Launching", "i-04", 30), DETACH, EARLY], "looks": REBALANCED}),
    ("successor", NOT, {"activities": [replace(EARLY, began=9), DETACH], "looks": REBALANCED}),
    ("throttle", HELD, {"throttled_status": 429}),
    ("throttle", BROKEN, {"throttled_status": 404}),
    ("throttle", NOT, {"throttled_status": "none is zero"}),
]


@pytest.mark.parametrize(("check", "result", "seen"), CASES)
def test_a_verdict_follows_the_evidence(check, result, seen):
    found = trials(Evidence(**{"old": OLD, "new": NEW, "looks": SWAPPED} | seen))
    (trial,) = (each for each in found if each.check == check)
    assert trial.result is result and trial.why


def test_each_assumption_has_a_case_for_each_verdict():
    assert {case[:2] for case in CASES} == {(each.check, result) for each in ASSUMPTIONS for result in Result}


def test_the_manual_lists_the_assumptions_that_a_drill_judges_and_says_how():
    section = (DOCS / "limits.md").read_text().partition("## Assumptions about AWS")[2].partition("\n## ")[0]
    listed = re.findall(r"^\| `(\w+)` \| (.+?) \| .+ \|$", section, re.M)
    assert listed == [(each.check, each.words) for each in ASSUMPTIONS]


def test_a_late_replacement_is_blamed_on_its_boot_only_if_its_group_heard_of_the_drill():
    assert timing(68, 50, heard=True).fix == "make nodes boot sooner, or keep spare room"
    assert (timing(68, 50, heard=False).level, timing(68, 50, heard=False).fix) == ("note", "")
