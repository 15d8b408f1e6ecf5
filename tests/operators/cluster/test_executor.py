"""The executor, at moments that a timer would seldom hit."""

import signal
import threading
import time

import numpy as np
import pytest

import arraydb
from arraydb_operators.cluster.executor import Cluster
from clusters import cluster


def test_a_worker_that_is_lost_while_tasks_are_submitted(tmp_path, monkeypatch):
    query, start, calls = "FROM CP(x, rank => 2, method => 'als', tol => 0, max_iter => 2)", Cluster.start, []

    def start_and_lose(self, tasks, run):
        """Each round starts its tasks, and starts them again just before it waits."""
        calls.append(tasks)
        if len(calls) == 3:
            workers.processes[0].send_signal(signal.SIGSTOP)
        start(self, tasks, run)
        if len(calls) == 4:
            workers.processes[0].kill()
            while len(self.roster.workers(fresh=True)) > 1:
                time.sleep(0.01)

    with cluster(2) as workers, arraydb.connect(tmp_path / "test.adb", cluster=workers.client) as db:
        db["x"] = np.random.default_rng(0).random((20, 30, 40))
        expected = db.sql(query).to_model().fit
        db.sql("SET distribute = 'always'")
        monkeypatch.setattr(Cluster, "start", start_and_lose)
        (watchdog := threading.Timer(20, db.interrupt)).start()
        try:
            assert db.sql(query).to_model().fit == pytest.approx(expected, abs=1e-9)
        finally:
            watchdog.cancel()
