"""CP of 50 million non-zeros on one and on two workers of one thread, on this machine."""

from statistics import median

import numpy as np
import pyarrow as pa

import arraydb

from .cluster import workers
from .measure import scratch_folder, table, timed

SHAPE, NONZEROS, RANK, SWEEPS = (12_000, 9_000, 29_000), 50_000_000, 16, 10


def fit(db):
    return timed(lambda: arraydb.cp(db["a"], RANK, method="als", init="random", starts=1, tol=0, max_iter=SWEEPS))


def main():
    random = np.random.default_rng(0)
    cells = np.unravel_index(np.cumsum(random.integers(1, 2 * np.prod(SHAPE) // NONZEROS - 100, NONZEROS)), SHAPE)
    with scratch_folder(4) as folder:
        with arraydb.connect(folder / "a.adb", memory_limit="8GB") as db:
            rows = pa.table({**dict(zip("ijk", cells, strict=True)), "v": random.random(NONZEROS)})
            db.create("a", rows, dims=list("ijk"), default=0)
            del rows, cells
            local_seconds, local = fit(db)
        row = table(f"{SWEEPS} sweeps at rank {RANK}", "Where", "Seconds", "Largest difference of a factor")
        row("here, on two threads", local_seconds, 0.0)
        for count in 1, 2:
            settings = {"distribute": "always", "memory_limit": "8GB"}
            with workers(count, "16GB") as client, arraydb.connect(folder / "a.adb", cluster=client, **settings) as db:
                times, models = zip(*(fit(db) for _ in range(3)), strict=True)
            difference = max(np.abs(a - b).max() for a, b in zip(local.factors, models[0].factors, strict=True))
            row(f"{count} worker(s)", median(times), float(difference))
