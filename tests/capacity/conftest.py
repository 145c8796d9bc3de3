import time

import pytest

from spotkeeper_sandbox.cloud import VirtualClock
from spotkeeper_sandbox.sandbox import Sandbox
from tests.capacity.harness import World


@pytest.fixture
def world(cluster, monkeypatch):
    with Sandbox(cluster, functions=False, boot=5, clock=VirtualClock(time.time())) as sandbox:
        world = World(sandbox, monkeypatch)
        try:
            yield world
        finally:
            world.close()
        assert [
            call.denial for call in sandbox.cloud.calls if call.denial and not world.expects_denials
        ] == []
