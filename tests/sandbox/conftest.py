import pytest

from spotkeeper_sandbox.cloud import Cloud, Timings, VirtualClock


@pytest.fixture(scope="session")
def running_cloud():
    with Cloud(VirtualClock()) as cloud:
        yield cloud


@pytest.fixture
def cloud(running_cloud):
    running_cloud.reset()
    vars(running_cloud.timings).update(vars(Timings()))
    return running_cloud
