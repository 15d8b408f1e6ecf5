"""Workers that come, go, lack memory or differ, and a scheduler that is not there."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

import arraydb
from arraydb_operators.cluster.shard_sizes import FAN_IN
from clusters import BLIND, cluster
from serving import serving

X = np.random.default_rng(0).random((90, 100, 110))
ALS = {"rank": 5, "method": "als", "tol": 0, "max_iter": 8}


@pytest.fixture
def path(tmp_path):
    with arraydb.connect(tmp_path / "test.adb") as db:
        db["x"] = X
    return tmp_path / "test.adb"


def at_sweeps(monkeypatch, actions):
    """Call each action once, when its sweep is reported."""

    @contextmanager
    def acting(wanted):
        yield lambda stage, done, total, note: stage == "ALS" and actions.pop(done, int)()

    monkeypatch.setattr("arraydb.runtime.engine.progress_bar", acting)


def wait_until_idle(workers):
    scheduler = workers.client.cluster.scheduler
    for _ in range(200):
        busy = workers.client.run(lambda dask_worker: len(dask_worker.active_keys) + len(dask_worker.data))
        if not scheduler.tasks and not any(busy.values()):
            return
        time.sleep(0.05)
    raise AssertionError(f"the workers still have {list(scheduler.tasks)}")


@pytest.mark.parametrize("prelude", ["", BLIND], ids=["reading", "blind"])
def test_a_lost_worker_costs_its_share_and_a_new_one_takes_some(path, monkeypatch, prelude):
    with (
        cluster(2, prelude=prelude) as workers,
        arraydb.connect(path, cluster=workers.client, distribute="always") as db,
    ):
        calm, held = arraydb.cp(db["x"], **ALS), []

        def join():
            workers.add(prelude=prelude)
            time.sleep(0.6)  # The list of workers is not asked for more often.

        def look():
            held.extend(map(len, workers.client.has_what().values()))

        at_sweeps(monkeypatch, {2: workers.processes[0].kill, 4: join, 7: look})
        shaken = arraydb.cp(db["x"], **ALS)
        assert all(map(np.array_equal, shaken.factors, calm.factors)) and shaken.history == calm.history
        assert len(held) == 2 and min(held) >= 2
        # Half of the array went again after the loss, and half to the newcomer.
        again = shaken.stats["bytes_moved"] - calm.stats["bytes_moved"]
        assert again < (1.1 if prelude else 0.1) * X.nbytes
        wait_until_idle(workers)


def test_a_sweep_moves_only_factors_and_sums_in_a_tree(path):
    with cluster(1, prelude=BLIND) as workers, arraydb.connect(path, cluster=workers.client, distribute="always") as db:
        db.sql("SET memory_limit = '3MB'")  # So that the shards are many.
        short, long = (arraydb.cp(db["x"], **ALS | {"max_iter": sweeps}) for sweeps in (1, 2))
        assert X.nbytes < short.stats["bytes_moved"] < 1.1 * X.nbytes
        assert long.stats["bytes_moved"] - short.stats["bytes_moved"] < 0.06 * X.nbytes
        assert long.stats["tasks"] - short.stats["tasks"] > 3 * FAN_IN
        db.sql("SET distribute = 'never'")
        assert long.fit == pytest.approx(arraydb.cp(db["x"], **ALS | {"max_iter": 2}).fit, abs=1e-12)


@pytest.mark.parametrize("prelude", ["", BLIND], ids=["reading", "blind"])
def test_an_array_larger_than_the_cluster(tmp_path, prelude):
    with cluster(1, memory="400MB", prelude=prelude) as workers:
        with arraydb.connect(tmp_path / "test.adb", cluster=workers.client, distribute="always") as db:
            db.sql("CREATE ARRAY x AS build(<v: double> [i=1:400; j=1:400; k=1:400], i * j * k)")
            assert arraydb.cp(db["x"], 1, method="als", tol=0, max_iter=1).fit > 1 - 1e-9
        with open(f"/proc/{workers.processes[0].pid}/status") as status:
            peak = next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
        assert psutil.pid_exists(workers.processes[0].pid) and peak < 400e6


def test_cancelling_frees_the_workers_and_stores_nothing(path):
    slow = "CREATE MODEL m AS CP(x, rank => 80, method => '2pcp', blocks => [2, 1, 1])"
    with cluster(1) as workers, arraydb.connect(path, cluster=workers.client, distribute="always") as db:
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(db.sql, slow)
            while not any("block_fit" in key for keys in workers.client.processing().values() for key in keys):
                assert not running.done()
            db.interrupt()
        with pytest.raises(arraydb.CancelledError):
            running.result()
        wait_until_idle(workers)
        assert list(db) == ["x"]


def test_an_unreachable_scheduler(tmp_path, monkeypatch):
    monkeypatch.setattr("arraydb_operators.cluster.roster.CONNECT_SECONDS", 0.3)
    with socket.socket() as silent, pytest.raises(arraydb.ConnectionLostError, match="cannot reach the scheduler"):
        silent.bind(("127.0.0.1", 0))
        arraydb.connect(tmp_path / "new.adb", cluster=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
    assert not (tmp_path / "new.adb").exists()


def test_a_lost_scheduler_stores_nothing(path, monkeypatch):
    with cluster(1) as workers, arraydb.connect(path, cluster=workers.address, distribute="always") as db:
        at_sweeps(monkeypatch, {2: workers.client.cluster.close})
        with pytest.raises(arraydb.ConnectionLostError, match="scheduler"):
            db.sql("CREATE MODEL m AS CP(x, rank => 2, method => 'als', tol => 0)")
        assert list(db) == ["x"]


def test_a_worker_with_another_version(path, tmp_path):
    (tmp_path / "arraydb").mkdir()
    (tmp_path / "arraydb/__init__.py").write_text("# another version")
    with cluster(0) as workers, arraydb.connect(path, cluster=workers.client, distribute="always") as db:
        workers.add(prelude=f"import sys; sys.path.insert(0, {str(tmp_path)!r})")
        with pytest.raises(arraydb.DataError, match="another version of arraydb"):
            db.sql("CREATE MODEL m AS CP(x, rank => 2)")
        with pytest.raises(arraydb.DataError, match="another version of arraydb"):
            arraydb.connect(path, cluster=workers.address)
        assert list(db) == ["x"]


def test_damage_is_found_by_the_worker_that_reads_it(path):
    (segment,) = path.glob("arrays/*/*.seg")
    with segment.open("r+b") as file:
        file.seek(100_000)
        file.write(b"damage")
    with cluster(1) as workers, arraydb.connect(path, cluster=workers.client, distribute="always") as db:
        for statement in ("FROM CP(x, rank => 2)", "SELECT sum(v) FROM x"):
            with pytest.raises(arraydb.CorruptionError, match="checksum"):
                db.sql(statement).fetchall()


def test_a_server_lends_its_cluster_to_its_clients(path):
    with (
        cluster(1) as workers,
        serving(path, "--cluster", workers.address) as server,
        arraydb.connect(server.url, token=server.token, distribute="always") as db,
    ):
        model = arraydb.cp(db["x"], **ALS)
        assert model.stats["tasks"] > 0 and model.fit == pytest.approx(arraydb.cp(X, **ALS).fit, abs=1e-9)
