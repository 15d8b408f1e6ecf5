import pytest

from campaigns import calls, concurrency, faults, kills, power

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(scope="module")
def preloaded(tmp_path_factory):
    if not calls.AVAILABLE:
        pytest.skip("needs Linux with glibc, and a C compiler")
    with calls.preloaded(tmp_path_factory.mktemp("calls")) as executor:
        yield lambda *call, **options: executor.submit(*call, **options).result()


def test_kills(tmp_path):
    outcomes = kills.run(6, 0, tmp_path)
    assert outcomes.total() - outcomes["of which committed"] == 6


def test_concurrency(tmp_path):
    assert concurrency.run(1, 0, tmp_path)["refused after a fork"] == 6


def test_power_losses(preloaded, tmp_path):
    outcomes = preloaded(power.lose_power, 20, 0, tmp_path)
    assert outcomes.total() - outcomes["of which committed"] == 20


@pytest.mark.parametrize("sync", power.SYNCS)
def test_a_missing_sync_is_caught(preloaded, sync, tmp_path):
    with pytest.raises(AssertionError, match=r"seed \d+: (CorruptionError|AssertionError: the versions are)"):
        preloaded(power.lose_power, 200, 0, tmp_path, omitted=sync)


def test_faults(preloaded, tmp_path):
    outcomes = preloaded(faults.inject, 15, 0, tmp_path, only={"creation", "update", "drop", "export.npy"})
    assert outcomes["refused"] + outcomes["succeeded"] == 15 > outcomes["succeeded"]


@pytest.mark.parametrize("kind", ["update", "import", "transaction"])
def test_a_survivor_builds_on_a_writer_that_died_at_any_write(preloaded, kind, tmp_path):
    landings = preloaded(kills.kill_at_each_call, 0, tmp_path, kind)
    assert landings == sorted(landings) and set(landings) == {0, 1}
