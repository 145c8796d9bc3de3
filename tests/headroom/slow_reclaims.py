"""Through the real handlers, with no new node until the doomed ones are empty."""

import math

import pytest

from bench._headroom import ESTATES, NODES, play
from spotkeeper_sandbox.sandbox import Sandbox
from tests.guard.estate import make_guard_patient


@pytest.mark.timeout(400)
@pytest.mark.parametrize("estate", ESTATES)
def test_a_whole_type_and_zone_of_full_nodes_goes_with_no_loss_and_the_room_is_refilled(cluster, estate):
    with Sandbox(cluster) as sandbox:
        make_guard_patient(sandbox)
        outcome = play(sandbox, estate, "auto", boot=math.inf, start=3)
        assert [invocation.error for invocation in sandbox.lambdas.errors] == []
        assert sandbox.logs.total("ReplicaSecondsLost") == 0
    assert (outcome.lost, outcome.killed) == (0, 0)
    assert NODES / 3 <= outcome.spare < NODES
