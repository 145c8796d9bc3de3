"""What a notice costs in calls. On virtual time each takes as long as the next, so time counts them."""

from collections import Counter

import pytest

from spotkeeper.aws.table import Table
from spotkeeper.capacity.store import Store
from spotkeeper.errors import LeaseHeld
from spotkeeper_sandbox.cloud import AwsError
from tests.chaos.judge import POOL
from tests.chaos.wiring import LATENCY, VirtualAws
from tests.chaos.world import World


@pytest.fixture
def world(stack, cluster):
    """A pool that the schedule has seen. `calls` has compensate's, and when each was answered."""
    with World(stack, cluster, size=3, on_demand_percent=0) as world:
        world.clock.sleep(10)
        send, world.calls = world.send, []

        def noted(service, method, request):
            if world.clock.process.name == "compensate":
                world.calls.append((method, world.clock.now()))
            return send(service, method, request)

        world.send = noted
        yield world


def interrupt(world, seconds):
    """A member that we did not buy."""
    world.calls.clear()
    old = next(each for each in world.spot_members() if each.launched_by in ("admin", "autoscaling"))
    world.cloud.interrupt([old.id])
    world.clock.sleep(seconds)


def first(world, method):
    return next(at for each, at in world.calls if each == method)


def before_the_fleet_request(world):
    return round((first(world, "create_fleet") - world.calls[0][1]) / LATENCY)


def test_four_calls_in_sequence_come_before_the_fleet_request(world):
    for _ in range(2):  # the second has the first's departure and replacement to read too
        interrupt(world, 47)
        assert before_the_fleet_request(world) == 4


def test_a_boot_is_awaited_with_no_call_to_auto_scaling_and_no_write(world):
    world.cloud.timings.pending = 20
    interrupt(world, 25)
    bought = first(world, "create_fleet")
    waiting = Counter(method for method, at in world.calls if bought + 2 < at < bought + 20)
    assert waiting.keys() == {"describe_instances", "query"}
    assert waiting.total() < 30
    assert first(world, "detach_instances") < bought + 20 + 2.5


def test_a_notice_during_a_boot_does_not_wait_for_the_function_that_awaits_it(world):
    world.cloud.timings.pending = 20
    interrupt(world, 8)
    world.calls.clear()
    heard = world.clock.now() + 0.2
    world.cloud.interrupt([next(each.id for each in world.spot_members() if not each.reclaim_at)])
    world.sleep_through_runs(3, since=heard)
    assert round((first(world, "create_fleet") - heard) / LATENCY) == 4 + 1
    world.verify(world.unrest())
    assert len(world.cloud.instances()) == 3 + 2


def test_a_read_that_began_before_another_function_gave_up_the_lease_does_not_count(world, stack):
    store = Store(Table(VirtualAws(world), stack.table_name))
    since = world.clock.now()
    world.invoke("reconcile", {"action": "resume", "pool": POOL})
    world.clock.sleep(1)
    world.clock.process.name = "reconcile"  # for its role
    assert store.idle_state(POOL, since) is None
    with pytest.raises(LeaseHeld):
        store.acquire_idle(POOL, "late", since)
    assert store.acquire_idle(POOL, "in time", world.clock.now()) == store.state(POOL)
    world.clock.process.name = "test"


def test_a_lease_that_was_taken_with_no_answer_is_not_mistaken_for_another_functions(world):
    lost = []

    def lose_answers(send, writes):
        reply = send()
        if "holder" in reply.get("Attributes", {}) and len(lost) < 4:
            lost.append(reply)
            raise AwsError("InternalServerError", status=500)
        return reply

    world.around_table = lose_answers
    interrupt(world, 10)
    assert (len(lost), len(world.cloud.instances())) == (4, 3 + 1)
