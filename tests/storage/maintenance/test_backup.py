import errno
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from arraydb_storage import (
    BufferPool,
    ConflictError,
    CorruptionError,
    InputOutputError,
    NotFoundError,
    QueryError,
    Schema,
    Store,
    backup,
    check,
)


def fill(store, name, value):
    with store.create(name, Schema.of((4,), chunks=(2,)), replace=True) as writer:
        writer.write(BufferPool(10**6).reserve(), np.full(4, value))


def contents(path):
    store, memory = Store(path), BufferPool(10**6).reserve()
    versions = [version for name in store.names() for version in store.versions(name)]
    return {(v.name, v.number): store.snapshot(v.name, v.number).column().read(memory)[0] for v in versions}


def segments(store, name):
    return [store.snapshot(name).folder / f"{version.segment}.seg" for version in store.versions(name)]


@pytest.fixture
def store(store):
    for name, value in ("x", 1), ("x", 2), ("y", 3):
        fill(store, name, value)
    return store


def test_a_backup_is_of_one_moment_whatever_happens_meanwhile(store, tmp_path, monkeypatch):
    def disturb(*paths):
        monkeypatch.undo()
        fill(store, "x", 4)
        store.drop("y")
        fill(store, "z", 5)
        assert store.vacuum(keep=1) == 0
        return shutil.copyfile(*paths)

    (store.path / "token").write_text("secret")
    monkeypatch.setattr(shutil, "copyfile", disturb)
    assert backup(store.path, tmp_path / "copy").sound == {"x": 2, "y": 1}
    assert contents(tmp_path / "copy") == {("x", 1): 1, ("x", 2): 2, ("y", 1): 3}
    assert not (tmp_path / "copy" / "token").exists()
    assert store.vacuum() > 0 and contents(store.path) == {("x", 3): 4, ("z", 1): 5}


def test_a_backup_overwrites_nothing(store, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to("nowhere")
    for target in "empty", "link", "db":
        with pytest.raises(ConflictError, match="already exists"):
            backup(store.path, tmp_path / target)
    with pytest.raises(QueryError, match="inside"):
        backup(store.path, store.path / "staging" / "copy")


@pytest.mark.parametrize("salvage", [False, True])
@pytest.mark.parametrize("fault", ["No space", "differs"])
def test_a_failing_target_leaves_nothing(store, tmp_path, monkeypatch, salvage, fault):
    def copy(source, target):
        if fault == "No space":
            raise OSError(errno.ENOSPC, "No space left")
        with open(source, "rb") as old, open(target, "wb") as new:
            new.write(old.read(64) + b"?" + old.read()[1:])
        return target

    monkeypatch.setattr(shutil, "copyfile", copy)
    with pytest.raises(InputOutputError, match=fault):
        backup(store.path, tmp_path / "copy", salvage=salvage)
    assert os.listdir(tmp_path) == ["db"]


def test_only_a_salvage_leaves_a_damaged_array_out(store, tmp_path):
    segments(store, "y")[0].unlink()
    with pytest.raises(CorruptionError, match=r"in 'y'.*missing"):
        backup(store.path, tmp_path / "copy")
    assert os.listdir(tmp_path) == ["db"]
    assert list(backup(store.path, tmp_path / "copy", salvage=True).damaged) == ["y"]
    assert contents(tmp_path / "copy") == {("x", 1): 1, ("x", 2): 2} and check(tmp_path / "copy").ok


@pytest.mark.parametrize(
    ("number", "offset", "kept"),
    [
        (1, 64, [2, 3, 4]),
        (2, 64, [4]),
        (3, 64, [1, 2]),
        (1, -1, [1, 2, 3, 4]),
        (4, 0, [1, 2, 3]),
        (4, -1, [1, 2, 3, 4]),
    ],
)
def test_a_salvage_keeps_the_newest_run_of_readable_versions(store, reservation, tmp_path, number, offset, kept):
    history = {1: [3, 3, 3, 3], 2: [5, 5, 3, 3], 3: [5, 5, 6, 6], 4: [7, 7, 6, 6]}
    for value, span in (5, range(2)), (6, range(2, 4)), (7, range(2)):
        with store.update("y") as writer:
            writer.write(reservation, [value, value], box=(span,))
    data = bytearray((path := segments(store, "y")[number - 1]).read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)
    report = backup(store.path, tmp_path / "copy", salvage=True)
    assert list(report.salvaged["y"]) == kept and ("OUT OF DATE" in report.damaged["y"][-1]) == (4 not in kept)
    assert check(tmp_path / "copy").ok
    (tmp_path / "copy" / "catalog.mdb").unlink()
    backup(tmp_path / "copy", tmp_path / "rebuilt", salvage=True)
    copy = Store(tmp_path / "rebuilt")
    found = {v.number: copy.snapshot("y", v.number).column().read(reservation).tolist() for v in copy.versions("y")}
    assert found == {each: history[each] for each in kept}


def test_a_backup_reclaims_what_a_killed_one_left_but_not_what_a_running_one_has(store, tmp_path, monkeypatch):
    script = """
import os, shutil, sys, arraydb_storage
shutil.copyfile = lambda *paths: os._exit(9)
arraydb_storage.backup(*sys.argv[1:])
"""
    assert subprocess.run([sys.executable, "-c", script, store.path, tmp_path / "c[1]"], check=False).returncode == 9
    assert len(list(tmp_path.glob(".*.partial"))) == 1

    def compete(*paths):
        monkeypatch.undo()
        with pytest.raises(NotFoundError):
            backup(tmp_path / "other", tmp_path / "c[1]")
        return shutil.copyfile(*paths)

    monkeypatch.setattr(shutil, "copyfile", compete)
    assert backup(store.path, tmp_path / "c[1]").ok and sorted(os.listdir(tmp_path)) == ["c[1]", "db"]


def test_a_rebuild_follows_renames_and_drops_and_so_does_that_of_the_copy(store, tmp_path):
    with store.snapshot("y").lease:
        store.drop("y")
        store.rename("x", "y")
    for source, target in (store.path, tmp_path / "first"), (tmp_path / "first", tmp_path / "second"):
        (source / "catalog.mdb").unlink()
        backup(source, target, salvage=True)
        assert contents(target) == {("y", 1): 1, ("y", 2): 2}


def test_a_rebuild_does_not_take_an_older_version_for_the_latest(store):
    segments(store, "x")[1].unlink()
    (store.path / "catalog.mdb").unlink()
    report = check(store.path)
    assert report.sound == {"y": 1} and "version 2" in report.damaged["x"][0]


def test_a_catalog_put_back_with_its_seal_is_found_out(store, tmp_path):
    earlier = {name: (store.path / name).read_bytes() for name in ("catalog.mdb", "catalog.seal")}
    fill(store, "y", 4)
    path = shutil.copytree(store.path, tmp_path / "mixed")
    for name, data in earlier.items():
        (path / name).write_bytes(data)
    report = check(path)
    assert "is older than 'y'" in report.faults[0] and report.sound == {"x": 2, "y": 2}


@pytest.mark.parametrize("name", ["y", "new"])
def test_such_a_catalog_serves_no_old_version_and_deletes_no_new_one(store, tmp_path, name):
    earlier = {each: (store.path / each).read_bytes() for each in ("catalog.mdb", "catalog.seal")}
    fill(store, name, 4)
    path = shutil.copytree(store.path, tmp_path / "mixed")
    for each, data in earlier.items():
        (path / each).write_bytes(data)
    mixed = Store(path)
    for use in [mixed.vacuum, *[lambda: mixed.snapshot("y"), lambda: fill(mixed, "y", 5)] * (name == "y")]:
        with pytest.raises(CorruptionError, match=f"older than '{name}'"):
            use()
    backup(path, tmp_path / "salvaged", salvage=True)
    assert contents(tmp_path / "salvaged") == contents(store.path)


def test_a_map_that_was_read_before_is_verified_again(store, reservation):
    with store.update("y") as writer:
        writer.write(reservation, [5, 5], box=(range(2),))
    first = segments(store, "y")[0]
    store.vacuum("y", keep=1)
    assert check(store.path).ok
    data = bytearray(first.read_bytes())
    data[int.from_bytes(data[8:16], "little")] ^= 1
    first.write_bytes(data)
    assert "checksum of its map" in check(store.path).damaged["y"][0]
