import pytest
from hypothesis import HealthCheck, settings

import arraydb

settings.register_profile(
    "quick", max_examples=60, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture
def db(tmp_path):
    with arraydb.connect(tmp_path / "test.adb") as connection:
        yield connection
