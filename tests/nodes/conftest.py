from tests.capacity.conftest import world
from tests.drain.conftest import rbac, site

__all__ = ["rbac", "site", "world"]
