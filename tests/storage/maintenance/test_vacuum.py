import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from arraydb_storage import BufferPool, NotFoundError, Schema, Store

VALUES = np.random.default_rng(0).random((10, 10_000))
ROW_BYTES = VALUES[0].nbytes
PRELUDE = """
import os, signal, sys
import numpy as np
from arraydb_storage import BufferPool, Schema, Store
store, values = Store(sys.argv[1]), np.random.default_rng(0).random((10, 10_000))
def fresh(): return BufferPool(10**6).reserve()
def die(*arguments): os.kill(os.getpid(), signal.SIGKILL)
"""


def start(store, script):
    command = [sys.executable, "-u", "-c", PRELUDE + script, str(store.path)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def fresh():
    return BufferPool(10**6).reserve()


def disk(store):
    return sum(path.stat().st_size for path in store.path.rglob("*.seg"))


def read(snapshot):
    return snapshot.column().read(fresh())


def rewrite(store, rows):
    """With the same values, in new chunks."""
    with store.update("x") as writer:
        writer.write(fresh(), VALUES[rows], box=(rows, range(10_000)))


@pytest.fixture
def store(store):
    with store.create("x", Schema.of(VALUES.shape, chunks=(1, 10_000))) as writer:
        writer.write(fresh(), VALUES)
    return store


def test_space_is_returned_from_dead_and_from_half_dead_segments(store):
    for rows in range(0, 10, 2), range(0, 10, 2), range(1, 6, 2), range(7, 10, 2):
        rewrite(store, rows)
        before = disk(store)
        assert (store.vacuum(), len(store.versions("x"))) == (0, 2)
        assert store.vacuum("x", keep=1) == before - disk(store) > (len(rows) - 0.1) * ROW_BYTES
        assert_array_equal(read(Store(store.path).snapshot("x")), VALUES)
    with pytest.raises(NotFoundError, match="version 4 of 'x' was discarded"):
        store.snapshot("x", 4)
    assert disk(store) < 10.1 * ROW_BYTES


def test_a_restored_version_shares_its_chunks_and_keeps_them(store):
    with store.update("x") as writer:
        writer.write(fresh(), -VALUES)
    assert store.restore("x", 1).number == 3 and disk(store) < 20.5 * ROW_BYTES
    assert store.vacuum(keep=1) > 10 * ROW_BYTES
    assert_array_equal(read(Store(store.path).snapshot("x")), VALUES)


def test_a_reader_in_another_process_holds_only_its_own_version(store):
    rewrite(store, range(5))
    script = """
column = store.snapshot("x").column()
print((column.read(fresh(), (range(9, 10), range(10_000))) == values[9]).all())
input()
print((column.read(fresh()) == values).all())
"""
    with start(store, script) as reader:
        assert reader.stdout.readline() == "True\n"
        for _ in range(2):
            with store.update("x") as writer:
                writer.write(fresh(), -VALUES)
        assert 15 * ROW_BYTES < store.vacuum(keep=1) < 16 * ROW_BYTES
        assert reader.communicate("\n")[0] == "True\n"
    assert store.vacuum() > 10 * ROW_BYTES


def test_readers_writers_and_vacuums_run_at_once(store):
    def write(seed):
        own = Store(store.path)
        for step in range(12):
            rewrite(own, range((seed + step) % 3, 10, 2))
            own.vacuum(keep=1)

    with ThreadPoolExecutor(2) as threads:
        writers = [threads.submit(write, seed) for seed in range(2)]
        while not all(each.done() for each in writers):
            assert_array_equal(read(store.snapshot("x")), VALUES)
            assert_array_equal(store.read("x", lambda schema: tuple(map(range, schema.shape)), fresh()), VALUES)
            assert store.versions("x")
    assert [each.result() for each in writers] == [None, None] and store.latest("x").number == 25


PATCHED_MODULES = """
from arraydb_storage.catalog import records
from arraydb_storage.maintenance import vacuum
from arraydb_storage.segments import segment
"""


@pytest.mark.parametrize(
    "step",
    ["records.Transaction.retain", "vacuum._delete", "segment.os.fsync", "segment.sync_folder"],
)
def test_a_killed_vacuum_loses_nothing_and_the_next_finishes(store, step):
    for _ in range(2):
        rewrite(store, range(5))
    with start(store, f"{PATCHED_MODULES}\n{step} = die\nstore.vacuum(keep=1)") as child:
        assert child.wait() == -signal.SIGKILL
    assert_array_equal(read(store.snapshot("x")), VALUES)
    store.vacuum()
    assert disk(store) < 10.1 * ROW_BYTES
    assert_array_equal(read(store.snapshot("x")), VALUES)


@pytest.mark.parametrize("name", ["x", "new"])
def test_what_a_writer_left_when_killed_at_its_commit_is_deleted(store, name):
    before = sorted(store.path.rglob("*.seg")), sorted(store.path.glob("arrays/*"))
    script = f"""
from arraydb_storage.catalog.records import Transaction
Transaction.add = die
with store.create("{name}", Schema.of(values.shape), replace=True) as writer:
    writer.write(fresh(), values)
"""
    with start(store, script) as child:
        assert child.wait() == -signal.SIGKILL
    assert store.vacuum() > VALUES.nbytes
    assert (sorted(store.path.rglob("*.seg")), sorted(store.path.glob("arrays/*"))) == before
