"""What the audit keeps, under reconcile's own role and on a virtual clock."""

import random
from dataclasses import replace

import pytest

from spotkeeper.history.archive import Archive
from spotkeeper.history.model import Day
from spotkeeper.history.policy import entry_of
from spotkeeper.jobs.history import keep_history
from spotkeeper.report.policy.period import period_of
from spotkeeper.report.run import read_report
from spotkeeper.values import DAY, HOUR
from spotkeeper_sandbox.cloud.calls import AwsError
from tests.capacity.slow_fallback_group import lose
from tests.capacity.slow_twin import add_pair
from tests.report.histories import departure


def audit(world, then=900):
    keep_history(world.context(60))
    world.wait(then)


def report(world, since="30d"):
    now = world.clock.now()
    return read_report(world.store, "spotkeeper", period_of(since, None, now), now)


def latest_sample(world):
    return Archive(world.store).samples(int(world.clock.now() // DAY))[-1]


def close(world, closed):
    world.store.amend(closed.pool, closed.instance_id, lambda _: closed)
    assert world.store.close(closed, closed)


def test_figures_outlast_the_weeks_records_and_a_repeated_audit_changes_none(world):
    world.add()
    world.reconcile()
    close(world, departure(world.clock.now(), pool="pool"))
    audit(world, then=0)
    audit(world, then=2 * DAY)
    before = report(world)
    audit(world, then=0)
    written = len(world.writes())
    audit(world, then=0)
    assert world.writes()[written:] == ["PutItem"]

    table, name = world.cloud.client("dynamodb"), world.environment.table_name
    for item in table.scan(TableName=name)["Items"]:
        if float(item.get("expires", {"N": "inf"})["N"]) < world.clock.now() + 366 * DAY:
            table.delete_item(TableName=name, Key={key: item[key] for key in ("pk", "sk")})
    after = report(world)
    assert (after.figures, after.departures) == (before.figures, before.departures)
    assert after.interruptions.nodes == 1 and after.figures.spot_saved.value > 0
    assert not world.calls("Scan")


def test_pools_on_fallback_with_headroom_and_in_dry_run(world):
    old, *_ = world.add("short")
    world.add("plain", 4)
    world.add("roomy", 4, settings={"headroom": "1"})
    world.add("dry", settings={"dry-run": "true"})
    world.reconcile()
    world.cloud.set_capacity("spot", False)
    world.interrupt(old)
    world.wait(130)
    audit(world)
    rows = {row.name: row for row in report(world).pools}
    assert {name: row.fallback_hours for name, row in rows.items()} == {
        "short": 0.25,
        "plain": 0,
        "roomy": 0,
        "dry": None,
    }
    assert rows["roomy"].spot_saved == pytest.approx(0.75 * rows["plain"].spot_saved, rel=0.1)
    assert rows["roomy"].headroom_cost > 0 == rows["plain"].headroom_cost
    assert (rows["dry"].spot_saved, rows["dry"].protected_hours) == (None, 0)


def test_a_node_in_a_twin_counts_as_its_pools_fallback_and_only_once(world):
    old, *_ = add_pair(world)
    world.reconcile()
    lose(world, old)
    audit(world)
    hours = {row.name: row.fallback_hours for row in report(world).pools}
    assert hours == {"pool": 0.25, "eks-pool-on-demand": 0}


def test_the_nodes_that_a_spotpool_adds_are_its_headroom_and_no_fallback(world, declare):
    world.add(size=3)
    declare(size=3, headroom=1)
    world.reconcile_until(lambda: len(world.members()) == 4)
    world.settle()
    audit(world)
    (row,) = report(world).pools
    assert row.fallback_hours == 0 < row.headroom_cost < row.spot_saved


def test_a_large_day_is_split_and_one_left_half_written_is_written_again(world):
    archive, draw, number = Archive(world.store), random.Random(0), int(world.clock.now() // DAY)
    entry = entry_of(closed := departure(number * DAY + HOUR))
    entries = tuple(replace(entry, instance_id=draw.randbytes(100).hex()) for _ in range(5000))
    archive.save_day(large := Day(number=number, entries=entries))
    assert archive.days(number, number) == {number: large}

    world.store.table.delete("day", f"{number * DAY:011}/001")
    close(world, closed)
    world.wait(2 * DAY)
    audit(world)
    assert archive.days(number, number)[number].entries == (entry,)


def test_with_prices_down_money_is_unknown_and_with_the_table_down_the_audit_goes_on(world):
    world.add()
    down = {"DescribeSpotPriceHistory"}

    def refuse(call):
        if call.operation in down:
            raise AwsError("ValidationException", "not now", 400)

    with world.cloud.intercept(before=refuse):
        audit(world)
        down.add("PutItem")
        audit(world)
    assert (report(world).figures.spot_saved.value, report(world).figures.interruptions.value) == (None, 0)
    assert world.said("history_not_kept")


def test_a_weighted_node_that_overshoots_the_on_demand_base_is_no_fallback(world):
    weights = {"m5.large": 4, "m5a.large": 4}
    world.add(size=12, max_size=24, types=weights, on_demand_base=1)
    world.add("fallen", 12, max_size=24, types=weights, on_demand_percent=100)
    world.tag("fallen", on_demand_percent="0", on_demand_base="1")
    assert world.markets() == {"on-demand": 1, "spot": 2}
    audit(world)
    assert {row.name: row.fallback_hours for row in report(world).pools} == {"pool": 0, "fallen": 0.25}
    assert sum(each.fallback_node_hours for each in latest_sample(world).pools.values()) == 2


def test_a_pool_that_cannot_be_read_costs_the_others_no_history(world):
    world.add("plain")
    world.add("unread", settings={"headroom": "1"})

    def refuse(call):
        if call.operation == "DescribeLifecycleHooks" and call.params["AutoScalingGroupName"] == "unread":
            raise AwsError("AccessDenied", "by a policy of the organization", 403)

    with world.cloud.intercept(before=refuse):
        audit(world)
    found = report(world)
    rows = {row.name: row for row in found.pools}
    assert rows["plain"].spot_saved > 0 and rows["unread"].spot_saved is None
    assert rows["unread"].protected_hours == 0.25 and found.figures.spot_saved.at_least
