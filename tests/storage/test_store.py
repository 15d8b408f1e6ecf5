import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from arraydb_storage import (
    BufferPool,
    ConflictError,
    CorruptionError,
    DataError,
    LimitError,
    NotFoundError,
    QueryError,
    Schema,
    Store,
)

SCHEMA = Schema.of((6,), chunks=(2,))
PRELUDE = """
import os, signal, sys
import numpy as np
from arraydb_storage import BufferPool, Schema, Store
store, reservation = Store(sys.argv[1]), BufferPool(10**6).reserve()
"""
forks = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def fresh():
    return BufferPool(10**6).reserve()


def fill(store, value, name="x", **options):
    with store.create(name, SCHEMA, **options) as writer:
        writer.write(fresh(), np.full(6, value))


def read(snapshot):
    return snapshot.column().read(fresh()).tolist()


def increment(store):
    with store.update("x") as writer:
        writer.write(fresh(), np.add(read(store.snapshot("x")), 1))


def segments(store):
    return sorted(store.path.rglob("*.seg"))


def start(path, script):
    command = [sys.executable, "-u", "-c", PRELUDE + script, str(path)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def fork(work):
    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    return child


def test_names_versions_and_metadata(store):
    for name in ("x", "X", "xy", "größe/.."):
        fill(store, 1, name, metadata={"units": name})
    increment(store)
    assert sorted(store.names()) == ["X", "größe/..", "x", "xy"]
    assert sorted(store.names(like="x")) == ["X", "x"]
    assert [(v.number, v.metadata) for v in store.versions("x")] == [(1, {"units": "x"}), (2, {"units": "x"})]


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda store: store.snapshot("xx"), NotFoundError, "did you mean 'x'"),
        (lambda store: store.snapshot("x", 0), NotFoundError, "no version 0"),
        (lambda store: store.snapshot("x", 2**70), NotFoundError, "its latest is 1"),
        (lambda store: store.snapshot("x").column("w"), NotFoundError, "no attribute 'w'"),
        (lambda store: store.drop("y"), NotFoundError, "'y'"),
        (lambda store: store.rename("y", "z"), NotFoundError, "'y'"),
        (lambda store: store.rename("x", ""), QueryError, "a name needs"),
        (lambda store: store.restore("x", 2), NotFoundError, "no version 2"),
        (lambda store: store.vacuum("y"), NotFoundError, "'y'"),
        (lambda store: store.vacuum("x", 0), QueryError, "at least 1"),
        (lambda store: fill(store, 2), ConflictError, "already exists"),
        (lambda store: fill(store, 2, kind="model", replace=True), ConflictError, "drop it"),
        (lambda store: fill(store, 2, ""), QueryError, "a name needs"),
        (lambda store: fill(store, 2, "a\0b"), QueryError, "a name needs"),
        (lambda store: fill(store, 2, "y" * 121), LimitError, "120 bytes"),
        (lambda store: fill(store, 2, "y", metadata={"a": {1}}), DataError, "JSON"),
    ],
)
def test_bad_requests_are_refused(store, act, error, message):
    fill(store, 1)
    with pytest.raises(error, match=message):
        act(store)
    assert (store.names(), len(segments(store))) == (["x"], 1)


def test_readers_see_whole_versions_while_threads_write(store):
    fill(store, 1)
    first = store.snapshot("x")
    with ThreadPoolExecutor(3) as threads:
        updates = [threads.submit(increment, Store(store.path)) for _ in range(30)]
        for update in updates:
            snapshot = store.snapshot("x")
            assert read(snapshot) == [snapshot.version.number] * 6
            update.result()
    assert (read(first), read(store.snapshot("x"))) == ([1] * 6, [31] * 6)


def test_processes_lose_no_update(store):
    fill(store, 1)
    first = store.snapshot("x")
    script = """
print("ready")
input()
for _ in range(15):
    with store.update("x") as writer:
        writer.write(reservation, store.snapshot("x").column().read(reservation) + 1)
"""
    with start(store.path, script) as one, start(store.path, script) as other:
        assert [child.stdout.readline() for child in (one, other)] == ["ready\n"] * 2
        for child in (one, other):
            print(file=child.stdin, flush=True)
        for _ in range(15):
            increment(store)
    assert (read(first), read(store.snapshot("x"))) == ([1] * 6, [46] * 6)


def test_a_snapshot_outlives_a_drop_by_another_process(store):
    fill(store, 1)
    snapshot = store.snapshot("x")
    with start(store.path, "store.drop('x')"):
        pass
    assert store.names() == []
    fill(store, 2)
    store.reclaim()
    assert (read(snapshot), read(store.snapshot("x")), len(segments(store))) == ([1] * 6, [2] * 6, 2)
    del snapshot
    store.reclaim()
    assert len(segments(store)) == 1


def test_a_finished_writer_does_not_keep_a_dropped_array(store):
    fill(store, 1)
    with store.update("x") as writer:
        writer.write(fresh(), np.zeros(6))
    store.drop("x")
    assert (writer.version.number, segments(store)) == (2, [])


def test_updating_an_array_that_is_dropped_meanwhile_conflicts(store):
    fill(store, 1)
    with pytest.raises(ConflictError), store.update("x") as writer:
        store.drop("x")
        fill(store, 2)
        writer.write(fresh(), np.zeros(6))
    assert read(store.snapshot("x")) == [2] * 6


def test_a_rename_takes_no_name_that_is_in_use_and_stops_an_open_update(store):
    fill(store, 1)
    fill(store, 2, "y")
    with pytest.raises(ConflictError, match="'y' already exists"):
        store.rename("x", "y")
    with pytest.raises(ConflictError, match="renamed"), store.update("x"):
        store.rename("x", "X")
    assert (store.names(), read(store.snapshot("X"))) == (["X", "y"], [1] * 6)


def test_an_abandoned_update_leaves_the_metadata(store):
    fill(store, 1, metadata={"notes": []})
    with pytest.raises(KeyboardInterrupt), store.update("x") as writer:
        writer.metadata["notes"].append("draft")
        raise KeyboardInterrupt
    assert store.latest("x").metadata == {"notes": []}


def test_a_quick_read_follows_other_processes_and_holds_no_space(store, reservation):
    def point():
        return store.read("x", lambda schema: (range(3, 4),), reservation)

    fill(store, 1)
    point()[0] = 9
    assert point().tolist() == [1]
    with start(store.path, "with store.update('x') as writer: writer.write(reservation, np.arange(6))"):
        pass
    assert point().tolist() == [3]
    with start(store.path, "store.drop('x')"):
        pass
    assert (point(), segments(store)) == (None, [])


def test_a_quick_read_starts_again_if_its_version_is_discarded_under_it(store):
    def select(schema):
        if store.latest("x").number == 1:
            increment(other)
            other.vacuum(keep=1)
        return (range(6),)

    fill(other := Store(store.path), 1)
    assert store.read("x", select, fresh()).tolist() == [2] * 6


def test_the_first_of_two_creators_to_commit_wins(store):
    with pytest.raises(ConflictError), store.create("x", SCHEMA):
        fill(store, 2)
    assert (read(store.snapshot("x")), len(segments(store))) == ([2] * 6, 1)


def test_a_killed_writer_leaves_the_old_version(store):
    fill(store, 1)
    before = segments(store)
    script = """
with store.update("x") as writer:
    writer.write(reservation, np.zeros(6))
    print("written")
    input()
"""
    with start(store.path, script) as child:
        assert child.stdout.readline() == "written\n"
        store.reclaim()
        assert len(segments(store)) == 2
        child.kill()
    assert child.returncode == -signal.SIGKILL
    assert segments(Store(store.path)) == before
    increment(store)
    assert read(store.snapshot("x")) == [2] * 6


def test_a_writer_killed_just_before_the_catalog_commits_leaves_the_old_version(store):
    fill(store, 1)
    script = """
from arraydb_storage.catalog.records import Transaction
Transaction.add = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
with store.update("x") as writer:
    writer.write(reservation, np.zeros(6))
"""
    with start(store.path, script) as child:
        assert child.wait() == -signal.SIGKILL
    increment(store)
    assert read(store.snapshot("x", 2)) == [2] * 6


@forks
def test_a_forked_child_opens_its_own_store(store):
    fill(store, 1)
    stop = threading.Event()

    def work():
        with pytest.raises(ConflictError, match="fork"):
            store.names()
        increment(Store(store.path))

    def keep_writing():
        count = 0
        while not stop.is_set():
            increment(store)
            count += 1
        return count

    with ThreadPoolExecutor(1) as threads:
        written = threads.submit(keep_writing)
        try:
            children = [fork(work) for _ in range(6)]
            for child in children:
                child.join(30)
        finally:
            stop.set()
    assert [child.exitcode for child in children] == [0] * 6
    assert read(store.snapshot("x")) == [7 + written.result()] * 6


@forks
def test_a_child_forked_during_a_write_does_not_keep_the_lock(store):
    fill(store, 1)
    with store.update("x") as writer:
        child = fork(lambda: increment(Store(store.path)))
        writer.write(fresh(), np.full(6, 5))
    child.join(30)
    assert read(store.snapshot("x")) == [6] * 6


def test_the_catalog_grows_under_another_process(store):
    with start(store.path, "with store.create('x', Schema.of(()), metadata={'a': 'a' * 20_000_000}): pass"):
        pass
    assert store.latest("x").metadata == {"a": "a" * 20_000_000}


def test_threads_open_and_close_a_new_database_at_once(tmp_path):
    def work(number):
        fill(Store(tmp_path), number, f"x{number}")
        for _ in range(20):
            Store(tmp_path).names()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(12)))
    assert [read(Store(tmp_path).snapshot(f"x{number}"))[0] for number in range(12)] == list(range(12))


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(DataError):
            Store(path)
    assert os.listdir(tmp_path) == ["notes.txt"]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("FORMAT", lambda path: path.write_text("?")),
        ("FORMAT", lambda path: path.write_bytes(path.read_bytes().replace(b" 2 ", b" 3 "))),
        ("FORMAT", os.unlink),
        ("arrays", shutil.rmtree),
        ("catalog.mdb", os.unlink),
        ("catalog.mdb", lambda path: os.truncate(path, 0)),
        ("catalog.mdb", lambda path: os.truncate(path, 100)),
        ("catalog.mdb", lambda path: os.truncate(path, 2 * os.sysconf("SC_PAGE_SIZE"))),
        ("catalog.mdb", lambda path: path.write_bytes(path.read_bytes().replace(b"float64", b"float32"))),
    ],
)
def test_a_damaged_database_is_reported(store, tmp_path, name, damage):
    fill(store, 1)
    copy = shutil.copytree(store.path, tmp_path / "copy")
    damage(copy / name)
    with pytest.raises(CorruptionError):
        read(Store(copy).snapshot("x"))


def test_no_lock_file_can_crash_an_open_store(store):
    script = """
open(store.path / "catalog.mdb-lock", "wb").close()
with store.create("x", Schema.of((2,))):
    assert store.names() == []
assert store.names() == ["x"]
"""
    subprocess.run([sys.executable, "-c", PRELUDE + script, store.path], check=True)


def test_a_read_that_other_processes_overtake_starts_again(store):
    script = """
for name in "abcdef":
    with store.create(name, Schema.of((2,))):
        pass
"""
    with store.create("x", Schema.of((2,)), metadata={"long": "x" * 20_000}):
        pass
    attempts = []

    def read(catalog):
        attempts.append(head := catalog.head("x"))
        if len(attempts) == 1:
            subprocess.run([sys.executable, "-c", PRELUDE + script, store.path], check=True)
        return catalog.version("x", head.identity, 1).metadata, catalog.names()

    assert store._catalog.run(read) == ({"long": "x" * 20_000}, list("abcdefx")) and len(attempts) == 2


def test_a_thread_does_not_wait_for_itself(store):
    fill(store, 1)
    with store.update("x"):
        for nested in increment, Store.vacuum, lambda other: fill(other, 2, replace=True):
            with pytest.raises(ConflictError, match="already writing 'x'"):
                nested(Store(store.path))
    increment(store)
