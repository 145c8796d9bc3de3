"""From samples and departures to what is shown."""

import random
import re
from dataclasses import replace
from html import unescape

import pytest
from rich.cells import cell_len

from spotkeeper.capacity.model.departures import Cause
from spotkeeper.cli.report_text import lines
from spotkeeper.history.model import SAMPLE_SECONDS, Day, Sample, Usage
from spotkeeper.history.policy import day_of
from spotkeeper.report.model import Period
from spotkeeper.report.page import page
from spotkeeper.report.plots import plots
from spotkeeper.report.policy.summary import report_of
from spotkeeper.report.tables import headlines, tables
from spotkeeper.values import DAY
from tests.core.files import ROOT
from tests.report.histories import EKS_NAME, HOUR_ON_SPOT, TODAY, departure, drawn_days, outage, whole_day

START = TODAY * DAY


def report(*days, length=1):
    return report_of("spotkeeper", "us-east-1", Period(start=START, end=START + length * DAY), days)


def values(found):
    return {name: figure["value"] for name, figure in found.figures.dump().items()}


@pytest.mark.parametrize("seed", range(20))
def test_repeats_and_order_change_no_figure_and_the_parts_add_up(seed):
    draw = random.Random(seed)
    minutes = draw.sample(range(3 * 1440), draw.randrange(1, 200))
    samples = [Sample(at=START + 60 * each, pools={"web": HOUR_ON_SPOT}) for each in minutes]
    closed = [
        departure(START + draw.uniform(0, 3 * DAY), f"i-{n}", *[outage(10)] * (n % 2), drill=n % 5 == 0)
        for n in range(draw.randrange(40))
    ]

    def folded(samples, closed):
        on = {n: [each for each in closed if each.closed_at // DAY == n] for n in range(TODAY, TODAY + 5)}
        return report(*(day_of(n, samples, own) for n, own in on.items()), length=3)

    once = folded(samples, closed)
    again = [replace(each, closed_at=each.closed_at + draw.choice((1, DAY))) for each in closed]
    assert folded(draw.sample(samples * 2, 2 * len(samples)), again + closed) == once
    covered = {m for each in minutes for m in range(each, min(each + SAMPLE_SECONDS // 60, 3 * 1440))}
    assert once.covered == pytest.approx(len(covered) / (3 * 1440), abs=1e-5)
    assert values(once)["spot_saved"] == pytest.approx(2 * len(covered) / 60, abs=1e-3)
    assert once.interruptions.nodes + once.drills.nodes == len(closed)
    assert sum(day.interruptions.nodes for day in once.days if day.interruptions) == once.interruptions.nodes
    assert sum(day.seconds_down or 0 for day in once.days) == values(once)["seconds_down"]


def test_with_no_history_every_figure_is_unknown():
    found = report(Day(number=TODAY))
    assert set(values(found).values()) == {None} and "covers none" in found.notes[0]
    assert "<svg" not in page(found) and "node-hours" not in found.figures.fallback_hours.how


def test_a_quiet_day_is_0_and_a_day_that_history_lacks_is_not():
    found = report(whole_day(TODAY + 1), length=2)
    assert [day.seconds_down for day in found.days] == [None, 0]
    assert "covers 50% of this period (24.0 h), beginning on 2027-01-05" in found.notes[0]


def test_a_dry_run_earns_nothing():
    found = report(whole_day(TODAY, web=Usage(hours=1, dry_run_hours=1, saved_in_dry_run=1)))
    assert {name for name, value in values(found).items() if value is not None} == {"stack_cost"}
    assert (found.pools[0].protected_hours, found.pools[0].interruptions) == (0, None)
    assert "$24.00" in found.notes[0]


def test_a_missing_price_makes_money_unknown_or_a_floor():
    unpriced = Usage(hours=1, unpriced_hours=1)
    assert values(report(whole_day(TODAY, web=unpriced)))["spot_saved"] is None
    saved = report(whole_day(TODAY, web=unpriced, api=HOUR_ON_SPOT)).figures.spot_saved
    assert (saved.value, saved.at_least) == (48, True)
    figures = report(replace(whole_day(TODAY), all_nodes=True)).figures
    assert figures.spot_saved.at_least and figures.headroom_cost.value is None


def test_an_interruption_whose_pods_nobody_saw_is_not_harmless():
    found = report(whole_day(TODAY, departure(START, node="", drained_at=None)))
    assert (found.interruptions.harmless, found.interruptions.unknown) == (0, 1)
    assert values(found)["seconds_down"] is values(found)["outages_avoided"] is None


def test_drills_and_moves_are_counted_apart():
    drill = departure(START, "i-1", outage(9), drill=True, spared=2)
    found = report(whole_day(TODAY, drill, departure(START, "i-2", outage(9), cause=Cause.RATIO)))
    assert [values(found)[key] for key in ("interruptions", "seconds_down", "outages_avoided")] == [0, 0, 0]
    assert (found.drills.outages_avoided, found.other_departures.outages) == (2, 1)


def test_one_outage_under_two_nodes_is_timed_once():
    closed = [departure(START + at, f"i-{at}", outage(30)) for at in (0, 5, 900)]
    (row,) = report(whole_day(TODAY, *closed)).workloads
    assert (row.times, row.seconds_down, row.replica_seconds) == (2, 60, 90)


def test_the_stacks_cost_is_that_of_the_docs_for_their_example():
    closed = [departure(START + 3600 * n, f"i-{n}") for n in range(200)]
    month = replace(day_of(TODAY, [], closed), hours=730, pools=dict.fromkeys("abc", Usage(hours=730)))
    total = re.search(r"Total.*\*\*([\d.]+)\*\*", (ROOT / "docs" / "deploying.md").read_text())[1]
    assert values(report(month, length=31))["stack_cost"] == pytest.approx(float(total), abs=0.02)


def test_the_table_fits_80_columns_and_cuts_no_name():
    named = departure(START, "i-1", outage(9, "w" * 253, "n" * 63), pool="池" * 60)
    days = [whole_day(TODAY, named), *drawn_days(range(TODAY + 1, TODAY + 4), 5, 3)]
    shown = list(lines(report(*days, length=4)))
    assert max(map(cell_len, shown)) <= 80 and "    production-general-purpose-spot" in "\n".join(shown)
    assert "w" * 253 in "".join(map(str.strip, shown))


def test_a_pool_goes_by_the_name_that_its_owner_knows():
    namesakes = [f"eks-spot-{id}-5e6f-7a8b-9c0d-1e2f3a4b5c6d" for id in ("aaaaaaaa", "bbbbbbbb")]
    pools = dict.fromkeys([EKS_NAME, "eks-by-hand", *namesakes], HOUR_ON_SPOT)
    found = report(whole_day(TODAY, departure(START, pool="prod:other-nodes"), **pools))
    *_, of_pools, latest = tables(found, 10)
    assert sorted(row.name for row in of_pools.rows) == [
        "eks-by-hand",
        "nodes of no pool in prod",
        "production-general-purpose-spot",
        "spot (aaaaaaaa)",
        "spot (bbbbbbbb)",
    ]
    assert [row.detail for row in latest.rows] == ["nodes of no pool in prod"]


def test_the_plots_begin_when_history_does_and_keep_later_gaps():
    drawn = plots(report(whole_day(TODAY + 27), whole_day(TODAY + 29), length=30))
    assert [plot.dates for plot in drawn] == [["2027-01-31", "2027-02-02"]] * 4
    assert [box.tip for box in drawn[0].boxes] == ["2027-02-01: unknown"]
    assert plots(report(length=30)) == []


def test_a_floor_of_under_a_cent_reads_as_0_or_more():
    found = report(whole_day(TODAY, web=Usage(hours=1, saved=1e-4), other=Usage(hours=1, unpriced_hours=1)))
    assert {each.title: each.value for each in headlines(found)}["Spot saved"] == "$0+"


def test_names_stay_text_and_the_page_loads_nothing():
    name = '<img src=x>"{{7*7}}[red]é\x1b[2J'
    closed = departure(START, "i-1", outage(9, name, name), pool=name, cluster=name)
    found = report(whole_day(TODAY, closed, **{name: Usage(hours=1, dry_run_hours=1)}))
    html, text = page(found), "".join(lines(found))
    assert "<img" not in html and name[:-4] in unescape(html) and html.isascii()
    assert not re.search(r"<script|<link|href=|url\(|@import|https?:", html)
    assert name[:-4] in text and "\x1b" not in text + html
