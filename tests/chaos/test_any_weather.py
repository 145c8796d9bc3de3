"""Everything goes wrong, in an order that Hypothesis picks. Then it stops, and the pool must come right.

CHAOS_EXAMPLES=500 runs that many random examples for each kind of group, in place of a few seeded ones.
"""

import itertools
import os
import random
from functools import partial

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from spotkeeper_sandbox.cloud import AwsError, Dropped
from tests.chaos.world import World

MANY = int(os.environ.get("CHAOS_EXAMPLES", 0))
SETTINGS = settings(
    max_examples=MANY or 5,
    stateful_step_count=12,
    derandomize=not MANY,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # a failure prints its own story, and shrinking would take minutes
    suppress_health_check=list(HealthCheck),
)
WEIGHTS = {"m5.large": 2, "m5a.large": 2}
GROUPS = {
    "ordinary": {"size": 4, "on_demand_percent": 25},
    "at its maximum": {"size": 3, "max_size": 3, "on_demand_percent": 0},
    "min equals max": {"size": 3, "min_size": 3, "max_size": 3, "on_demand_percent": 0},
    "behind a load balancer": {"size": 3, "on_demand_percent": 0, "LoadBalancerNames": ["web"]},
    "with pods": {"size": 3, "min_size": 3, "on_demand_percent": 0, "pods": True},
    "with a terminate hook": {"size": 3, "on_demand_percent": 0, "hook": True, "pods": True},
    "weighted": {"size": 6, "on_demand_percent": 0, "types": WEIGHTS},
    "weighted, with a fallback group": {
        "size": 6,
        "on_demand_percent": 0,
        "types": WEIGHTS,
        "fallback": True,
    },
    "managed by EKS": {
        "size": 3,
        "on_demand_percent": 0,
        "nodegroup": "workers",
        "CapacityRebalance": True,
        "fallback": True,
    },
}
DELIVERIES = {
    "prompt": lambda turn: [0.2],
    "lost": lambda turn: [],
    "doubled": lambda turn: [0.2, 0.2 + turn % 3 * 20],
    "reordered": lambda turn: [turn * 37 % 150],
}
CACHE_SECONDS = 60
LONGEST_RECOVERY = 1800
LONGEST_HOLD_OFF = 1800
TABLE_TIMEOUT = 2

pauses = st.sampled_from([0, 1, 6, 25, 70])
# An owner acts at once, or just after one of our next writes: chance alone would seldom hit those gaps.
moments = st.none() | st.integers(1, 20) | st.sampled_from(["AttachInstances", "DetachInstances"])


class Weather(RuleBasedStateMachine):
    def __init__(self, make_world):
        super().__init__()
        self.world = world = make_world()
        self.trouble = self.table_trouble = None
        self.table_down_until = 0
        self.turns, self.table_turns = itertools.count(), itertools.count()
        world.around_table = self._around_table
        world.enter_context(world.cloud.intercept(self._before_call, self._after_call))
        world.every(CACHE_SECONDS, lambda: setattr(self, "cached", world.sizes()["DesiredCapacity"]))
        world.clock.sleep(10)

    def _strikes(self, call, kind):
        ours = call.principal in self.world.stack.roles and call.service != "dynamodb"
        return ours and self.trouble == kind and next(self.turns) % 3 == 0

    def _before_call(self, call):
        if self._strikes(call, "throttling"):
            raise (
                AwsError("RequestLimitExceeded", status=503)
                if call.service == "ec2"
                else AwsError("Throttling")
            )
        if self._strikes(call, "errors"):
            raise AwsError("InternalFailure", status=500)

    def _after_call(self, call):
        if call.write and self._strikes(call, "lost replies"):
            raise Dropped

    def _around_table(self, send, writes):
        if self.world.clock.now() < self.table_down_until:
            self.world.clock.sleep(TABLE_TIMEOUT)
            raise Dropped
        # A fault that comes alone is mended by the client's retry, and two in a row reach the function.
        counts = self.table_trouble and (writes or self.table_trouble != "lost replies")
        if not counts or next(self.table_turns) % 11 not in (0, 4, 5):
            return send()
        if self.table_trouble == "throttling":
            raise AwsError("ThrottlingException")
        if self.table_trouble == "errors":
            raise AwsError("InternalServerError", status=500)
        send()
        raise Dropped

    def _then(self, told, pause):
        self.world.tell(told)
        self.world.clock.sleep(pause)

    def _write(self, moment):
        return moment if isinstance(moment, str) else len(self.world.writes) + moment

    def _at(self, moment, act):
        if moment is None:
            act()
        else:
            self.world.ambushes[self._write(moment)] = act

    @rule(count=st.integers(1, 3), skip=st.integers(0, 2), pause=pauses)
    def spot_is_reclaimed(self, count, skip, pause):
        live = [each for each in self.world.cloud.instances() if each.market == "spot" and each.alive]
        ids = [each.id for each in live[::-1][skip:][:count]]
        self.world.cloud.interrupt(ids)
        self._then(f"notices for {ids}", pause)

    @rule(delivery=st.sampled_from(list(DELIVERIES)), pause=pauses)
    def a_notice_is_delivered(self, delivery, pause):
        self.world.delays = lambda event: DELIVERIES[delivery](next(self.turns))
        self.world.tell(f"events are {delivery}")
        self.spot_is_reclaimed(1, 0, pause)

    @rule(
        market=st.sampled_from(["spot", "spot", "on-demand"]),
        zone=st.sampled_from([None, "us-east-1a", "us-east-1b"]),
        available=st.booleans(),
        pause=pauses,
    )
    def capacity_comes_and_goes(self, market, zone, available, pause):
        self.world.cloud.set_capacity(market, available, zone=zone)
        self._then(f"{market} in {zone or 'all zones'}: {available}", pause)

    @rule(trouble=st.sampled_from(["throttling", "errors", "lost replies", None]))
    def aws_has_trouble(self, trouble):
        self.trouble = trouble
        self._then(f"AWS has {trouble}", 0)

    @rule(trouble=st.sampled_from(["throttling", "errors", "lost replies", None]))
    def the_table_has_trouble(self, trouble):
        self.table_trouble = trouble
        self._then(f"the table has {trouble}", 0)

    @rule(seconds=st.sampled_from([10, 40, 150]), moment=moments)
    def the_table_is_down(self, seconds, moment):
        def go_down():
            self.table_down_until = self.world.clock.now() + seconds
            self.world.tell(f"the table is down for {seconds} s")

        self._at(moment, go_down)

    @rule(ec2=st.sampled_from([0, 2, 10]), groups=st.sampled_from([0, 2, 10]))
    def reads_lag(self, ec2, groups):
        timings = self.world.cloud.timings
        timings.ec2_lag, timings.group_lag = ec2, groups
        self._then(f"reads lag: EC2 {ec2} s, groups {groups} s", 0)

    @rule(writes=st.integers(1, 20))
    def a_function_is_killed(self, writes):
        self.world.kill_after = self._write(writes)

    @rule(more=st.integers(1, 2), moment=moments, pause=pauses)
    def the_autoscaler_grows_the_group(self, more, moment, pause):
        self._at(moment, lambda: self.world.edit(DesiredCapacity=min(self.cached + more, 7)))
        self.world.clock.sleep(pause)

    @rule(
        key=st.sampled_from(["MinSize", "MaxSize", "DesiredCapacity"]),
        value=st.integers(2, 7),
        moment=moments,
        pause=pauses,
    )
    def the_operator_edits_the_group(self, key, value, moment, pause):
        self._at(moment, partial(self.world.edit, **{key: value}))
        self.world.clock.sleep(pause)

    @rule(percent=st.sampled_from([0, 25, 50]), pause=pauses)
    def the_operator_edits_the_ratio(self, percent, pause):
        self.world.tag("on-demand-percent", percent)
        self.world.clock.sleep(pause)

    @invariant()
    def nothing_has_gone_wrong(self):
        self.world.verify(self.world.wrongs)

    def teardown(self):
        with self.world as world:
            self.comes_right()
            world.verify(world.workload.unrest() if world.workload else [])

    def comes_right(self):
        world = self.world
        self._calm()
        calm_at = world.clock.now()
        self._comes_to_rest(calm_at + 130)
        while world.drift() and world.clock.now() < calm_at + LONGEST_HOLD_OFF + LONGEST_RECOVERY:
            world.sleep_through_runs(0, world.clock.now() + 1)
            world.verify(world.wrongs)
        self._comes_to_rest()
        world.verify(world.drift())

    def _comes_to_rest(self, not_before=0):
        world, calm_at = self.world, self.world.clock.now()
        # Each purchase starts a job of its own, such as the return to spot, which has its own three runs.
        while world.unrest() or world.clock.now() < not_before:
            since = max(calm_at, world.bought_at)
            if world.wrongs or world.clock.now() >= min(
                world.after_runs(3, since), calm_at + LONGEST_RECOVERY
            ):
                break
            world.sleep_through_runs(0, world.clock.now() + 1)
        world.verify(world.unrest())

    def _calm(self):
        world = self.world
        self.aws_has_trouble(None)
        self.the_table_has_trouble(None)
        self.table_down_until = 0
        self.reads_lag(0, 0)
        world.kill_after, world.ambushes, world.delays = None, {}, lambda event: [0.2]
        for market in ("spot", "on-demand"):
            world.cloud.set_capacity(market, True)


@pytest.mark.parametrize("group", GROUPS)
def test_the_pool_comes_right_after_a_drought_and_a_smaller_size(stack, cluster, group):
    """One fixed story, so that a drain, a fallback, a return to spot and a hook do not depend on chance."""
    random.seed(0)  # the functions' back-off has jitter
    weather = Weather(partial(World, stack, cluster, **GROUPS[group]))
    with weather.world as world:
        size = world.sizes()["DesiredCapacity"]
        weather.the_table_has_trouble("lost replies")
        weather.capacity_comes_and_goes("spot", None, available=False, pause=0)
        weather.spot_is_reclaimed(count=1, skip=0, pause=200)
        world.verify(world.wrongs)
        if world.we_buy or len(world.groups) > 1:
            world.verify([] if world.drift() else ["nothing stood in for the lost spot node"])
        weather.the_table_has_trouble("throttling")
        weather.capacity_comes_and_goes("spot", None, available=True, pause=70)
        weather.comes_right()

        weather.the_table_is_down(40, moment=None)
        weather.spot_is_reclaimed(count=1, skip=0, pause=130)
        weather.the_table_has_trouble("errors")
        weather.the_operator_edits_the_group("DesiredCapacity", size - 1, moment=None, pause=70)
        weather.the_operator_edits_the_ratio(50, pause=0)
        weather.comes_right()
        world.verify(world.workload.unrest() if world.workload else [])


@pytest.mark.timeout(0 if MANY else 240)
@pytest.mark.parametrize("group", GROUPS)
def test_the_pool_comes_right_after_any_mix_of_troubles(stack, cluster, group):
    run_state_machine_as_test(
        lambda: Weather(partial(World, stack, cluster, **GROUPS[group])), settings=SETTINGS
    )
