import pytest
from hypothesis import HealthCheck, settings

import arraydb

settings.register_profile(
    "quick", max_examples=60, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture
def pyplot():
    """Without a display, and with no figure left open."""
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    pyplot.close("all")
    yield pyplot
    pyplot.close("all")


@pytest.fixture
def db(tmp_path):
    with arraydb.connect(tmp_path / "test.adb") as connection:
        yield connection
