"""The same fuzzing of the webhooks, for longer, and with every odd value in every field."""

import pytest

from tests.guard import test_fuzz
from tests.guard.test_fuzz import sandbox

__all__ = ["sandbox"]
EXAMPLES = 600


def test_the_guard_on_an_open_node(sandbox):
    test_fuzz.test_no_request_puts_off_an_eviction_from_an_open_node(sandbox, EXAMPLES, sweep=True)


def test_the_guard_on_a_closed_node(sandbox):
    test_fuzz.test_on_a_closed_node_only_a_real_eviction_of_its_pod_is_put_off(sandbox, EXAMPLES, sweep=True)


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet"])
def test_admit(sandbox, kind):
    test_fuzz.test_every_pod_is_admitted_with_nothing_but_additions(sandbox, kind, EXAMPLES, sweep=True)
