import pytest
from hypothesis import HealthCheck, settings

import arraydb
from serving import serving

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


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("served_too") and "db" in metafunc.fixturenames:
        metafunc.parametrize("db", ["embedded", "served"], indirect=True)


@pytest.fixture(scope="session")
def common_server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("served") / "test.adb", "--threads", 8) as server:
        yield server


@pytest.fixture
def db(request, tmp_path):
    """An empty database."""
    if getattr(request, "param", "embedded") == "embedded":
        connection = arraydb.connect(tmp_path / "test.adb")
    else:
        server = request.getfixturevalue("common_server")
        connection = arraydb.connect(server.url, token=server.token, threads=2)
        for name in connection:
            del connection[name]
    with connection:
        yield connection
