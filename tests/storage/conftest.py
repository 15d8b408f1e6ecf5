import pytest

from arraydb_storage import BufferPool, Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "db")


@pytest.fixture
def reservation():
    return BufferPool(32_000_000).reserve()
