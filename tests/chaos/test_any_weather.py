"""Everything goes wrong, in an order that Hypothesis picks. Then it stops, and the pool must come right.

CHAOS_EXAMPLES=500 runs that many random examples for each kind of group, in place of a few seeded ones.
"""

import itertools
import os
from functools import partial

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from spotkeeper_sandbox.cloud import AwsError, Dropped
from tests.chaos.world import ROLE, World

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
GROUPS = {
    "ordinary": {"size": 4, "on_demand_percent": 25},
    "at its maximum": {"size": 3, "max_size": 3, "on_demand_percent": 0},
    "min equals max": {"size": 3, "min_size": 3, "max_size": 3, "on_demand_percent": 0},
    "behind a load balancer": {"size": 3, "on_demand_percent": 0, "LoadBalancerNames": ["web"]},
    "with pods": {"size": 3, "min_size": 3, "on_demand_percent": 0, "pods": True},
}
DELIVERIES = {
    "prompt": lambda turn: [0.2],
    "lost": lambda turn: [],
    "doubled": lambda turn: [0.2, 0.2 + turn % 3 * 20],
    "reordered": lambda turn: [turn * 37 % 150],
}
CACHE_SECONDS = 60
LONGEST_RECOVERY = 1800

pauses = st.sampled_from([0, 1, 6, 25, 70])
# An owner acts at once, or just after one of our next writes: chance alone would seldom hit those gaps.
moments = st.none() | st.integers(1, 20) | st.sampled_from(["AttachInstances", "DetachInstances"])


class Weather(RuleBasedStateMachine):
    def __init__(self, make_world):
        super().__init__()
        self.world = world = make_world()
        self.trouble = None
        self.turns = itertools.count()
        world.enter_context(world.cloud.intercept(self._before_call, self._after_call))
        world.every(CACHE_SECONDS, lambda: setattr(self, "cached", world.sizes()["DesiredCapacity"]))
        world.clock.sleep(10)

    def _strikes(self, call, kind):
        return call.principal == ROLE and self.trouble == kind and next(self.turns) % 3 == 0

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
    def no_healthy_node_has_ended_undrained(self):
        self.world.verify(self.world.wrongs)

    def teardown(self):
        with self.world as world:
            self._calm()
            calm_at = world.clock.now()
            # Each purchase starts a job of its own, such as the return to spot, which has its own three runs.
            while world.unrest() or world.clock.now() < calm_at + 130:
                since = max(calm_at, world.bought_at)
                if world.clock.now() >= min(world.after_runs(3, since), calm_at + LONGEST_RECOVERY):
                    break
                world.sleep_through_runs(0, world.clock.now() + 1)
            world.verify(world.unrest())

    def _calm(self):
        world = self.world
        self.aws_has_trouble(None)
        self.reads_lag(0, 0)
        world.kill_after, world.ambushes, world.delays = None, {}, lambda event: [0.2]
        for market in ("spot", "on-demand"):
            world.cloud.set_capacity(market, True)


@pytest.mark.timeout(0 if MANY else 240)
@pytest.mark.parametrize("group", GROUPS)
def test_the_pool_comes_right_after_any_mix_of_troubles(table, cluster, group):
    run_state_machine_as_test(
        lambda: Weather(partial(World, table, cluster, **GROUPS[group])), settings=SETTINGS
    )
