from tests.operate.conftest import deployed, site

__all__ = ["deployed", "site"]
