"""Many clients of one server, each checking every answer. `CROWD_SECONDS` says for how long."""

import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np

import arraydb

from .arrays import Planted
from .measure import scratch_folder, table
from .servers import TOKEN, peak_resident, served

RANK = 4


def planted(side):
    return Planted((side,) * 3, RANK, noise=0).whole()


class Client:
    """Each method is one kind of work, and asserts what must be true of its result."""

    def __init__(self, url, number, data):
        self.db, self.number, self.data = arraydb.connect(url, token=TOKEN), number, data
        self.random, self.increments = np.random.default_rng(number), 0

    def point(self):
        at = tuple(self.random.integers(len(self.data), size=3).tolist())
        assert self.db.sql("SELECT v FROM x WHERE d0 = ? AND d1 = ? AND d2 = ?", at).fetchall() == [(self.data[at],)]

    def box(self):
        low = self.random.integers(len(self.data))
        assert (self.db["x"][:, low : low + 20] == self.data[:, low : low + 20]).all()

    def aggregate(self):
        assert np.allclose(self.db.sql("SELECT d1, sum(v) FROM x GROUP BY d1"), self.data.sum((0, 2)))

    def top(self):
        at = self.random.integers(len(self.data)).item()
        found = self.db.sql("SELECT v FROM x[?] ORDER BY v DESC LIMIT 3", [at]).to_numpy()["v"]
        assert (found == np.sort(self.data[at], None)[:-4:-1]).all()

    def increment(self):
        self.db.sql("UPDATE counter SET v = v + 1")
        self.increments += 1

    def snapshot(self):
        """Every write changes all cells alike, and each lies in its own chunk."""
        ((low, high),) = self.db.sql("SELECT min(v), max(v) FROM counter").fetchall()
        assert low == high >= self.increments

    def upload(self):
        name, values = f"own{self.number}", self.random.random((60, 60, 60))
        self.db[name] = values
        self.db.sql(f"VACUUM {name} KEEP 1")
        assert (self.db[name][:] == values).all()

    def cp(self):
        model = self.db.sql(f"CREATE OR REPLACE MODEL cp{self.number} AS CP(x, rank => {RANK})").to_model()
        assert model.fit > 1 - 1e-5

    def tucker(self):
        assert arraydb.tucker(self.db["x"], RANK, method="hooi", init="random", tol=0, max_iter=3).fit > 1 - 1e-5


MIX = {
    "point": 30, "box": 10, "aggregate": 4, "top": 6, "snapshot": 15,
    "increment": 15, "upload": 8, "cp": 2, "tucker": 2,
}  # fmt: skip


def _clients(url, numbers, side, seconds):
    def work(number):
        client, done = Client(url, number, data), []
        with client.db:
            while (began := time.time()) < until:
                kind = client.random.choice(list(MIX), p=np.array(list(MIX.values())) / sum(MIX.values()))
                getattr(client, kind)()
                done.append((str(kind), began, time.time()))
        return done

    data = planted(side)
    until = time.time() + seconds  # From now, however long this process took to start.
    with ThreadPoolExecutor(len(numbers)) as threads:
        return [each for done in threads.map(work, numbers) for each in done]


def crowd(url, clients, side, seconds, processes):
    """What was done, and from when to when. It fails on any wrong result or lost write."""
    with arraydb.connect(url, token=TOKEN) as db:
        db["x"] = planted(side)
        db.create("counter", np.zeros(4, int), chunks=[1])
        with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
            groups = [pool.submit(_clients, url, range(n, clients, processes), side, seconds) for n in range(processes)]
            done = [each for group in groups for each in group.result()]
        assert db["counter"][:].tolist() == [sum(kind == "increment" for kind, *_ in done)] * 4
    return done


def main():
    seconds = float(os.environ.get("CROWD_SECONDS", 300))
    with scratch_folder(2) as folder, served(folder / "crowd.adb", "256MB") as (url, server):
        done = crowd(url, 32, 330, seconds, 4)
        title = f"32 clients for {seconds:.0f} s, 287 MB under 256MB; peak RSS {peak_resident(server) / 1e6:.0f} MB"
    fits = np.array([span for kind, *span in done if kind in ("cp", "tucker")])
    inside = Counter(kind for kind, began, ended in done if ((fits[:, 0] < began) & (ended < fits[:, 1])).any())
    row = table(title, "Work", "Times", "Within a decomposition", "Median (s)", "Slowest (s)")
    for name in MIX:
        times = [ended - began for kind, began, ended in done if kind == name]
        row(name, len(times), inside[name], float(np.median(times)), max(times))
