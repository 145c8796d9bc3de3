from pathlib import Path

import pytest

from spotkeeper.kube.client import ClusterError
from spotkeeper_sandbox.waiting import until
from tests.drain.site import Site


@pytest.fixture(scope="session")
def rbac(control_plane):
    def granted():
        try:
            return control_plane.member_api.get("/api/v1/nodes")
        except ClusterError:
            return False

    control_plane.kubectl("apply", "-f", Path(__file__).parents[2] / "cluster" / "rbac.yaml")
    until(granted, "the role to take effect")


@pytest.fixture
def site(cluster, rbac):
    return Site(cluster)
