import pytest

from httpx_liveness._network.pool import OriginRecord


@pytest.fixture
def known_to_keep(monkeypatch):
    """As if every origin had already left a drained connection open through its trial."""
    monkeypatch.setattr(OriginRecord, "has_left_one_open", True)
