import pytest

from tests.chaos.wiring import Installation


@pytest.fixture(scope="module")
def stack():
    """template.yaml, deployed: its table, its roles and its rules."""
    with Installation() as installation:
        yield installation
