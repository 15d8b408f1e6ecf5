import errno
import os
import shutil

import numpy as np
import pytest

from arraydb_storage import (
    BufferPool,
    ConflictError,
    CorruptionError,
    InputOutputError,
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
    segments(store, "x")[0].unlink()
    with pytest.raises(CorruptionError, match=r"in 'x'.*missing"):
        backup(store.path, tmp_path / "copy")
    assert os.listdir(tmp_path) == ["db"]
    assert list(backup(store.path, tmp_path / "copy", salvage=True).damaged) == ["x"]
    assert contents(tmp_path / "copy") == {("y", 1): 3} and check(tmp_path / "copy").ok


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
