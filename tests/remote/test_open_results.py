"""Half-read results share a part of the server's memory limit."""

import tracemalloc

import numpy as np

from arraydb.remote.server.shared_database import SharedDatabase
from arraydb.runtime.settings import Settings


def test_many_half_read_results_take_little_memory(tmp_path):
    served = SharedDatabase(tmp_path, Settings.of({"memory_limit": "256MB"}), None)
    db = served.connect("a test")
    db["x"] = np.arange(600_000.0)
    db.sql("FROM x").to_arrow()
    before = served.pool.used
    tracemalloc.start()
    try:
        readers = [db.sql("FROM x WHERE v >= 0 LIMIT 999999").column_batches() for _ in range(40)]
        firsts = [len(next(each)[1].values) for each in readers]
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 256e6 / 16 + 40 * 2**17
    assert 256e6 / 20 < served.pool.used - before <= 256e6 / 16
    for first, reader in (firsts[0], readers[0]), (firsts[-1], readers[-1]):
        assert np.array_equal(np.concatenate([each[1].values for each in reader]), np.arange(first, 600_000))
    for reader in readers:
        reader.close()
    assert served.pool.used == before
