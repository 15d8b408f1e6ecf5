"""Folders that cannot be written, and file systems that several hosts share."""

import fcntl
import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import arraydb
import arraydb_storage
from arraydb_storage.catalog import host_claim
from arraydb_storage.system.files import FileLock

VALUES = np.random.default_rng(0).random((64, 64, 128))
OTHER_HOST = """
import sys, arraydb
from arraydb_storage.catalog import host_claim
host_claim.host_number = lambda: 7
db = arraydb.connect(sys.argv[1], read_only=sys.argv[2] == "True")
print("open", flush=True)
input()
"""


@pytest.fixture
def path(tmp_path):
    with arraydb.connect(tmp_path / "a.adb") as db:
        db["a"] = VALUES
    return tmp_path / "a.adb"


def state(path):
    return {each: (each.stat().st_mtime_ns, each.stat().st_size) for each in (path, *path.rglob("*"))}


def work(db):
    assert np.array_equal(db["a"][:], VALUES)
    assert arraydb.cp(db.sql("SELECT v * 2 AS v FROM a"), rank=2, max_iter=2).stats["bytes_spilled"] > 0
    assert len(db.sql("SELECT v FROM a ORDER BY v").to_numpy()) == VALUES.size


def test_a_reader_changes_nothing_even_where_files_are_missing(path):
    for each in (*path.rglob("*.lease"), path / "hosts.lock"):
        each.unlink()
    (path / "staging").rmdir()
    before = state(path)
    with arraydb.connect(path, read_only=True, memory_limit="4MB") as db:
        work(db)
    assert arraydb_storage.check(path).ok and state(path) == before


def test_a_folder_without_the_right_to_write_opens_for_reading(path):
    subprocess.run(["chmod", "-R", "a-w", path], check=True)
    try:
        if os.access(path, os.W_OK):
            pytest.skip("this user may write anywhere")
        with arraydb.connect(path, memory_limit="4MB") as db:
            work(db)
            with pytest.raises(arraydb.AccessError, match="reading only"):
                db.sql("DROP ARRAY a")
    finally:
        subprocess.run(["chmod", "-R", "u+w", path], check=True)


@pytest.mark.parametrize("statement", ["DROP ARRAY a", "CREATE OR REPLACE ARRAY a AS FROM a[0]; VACUUM a KEEP 1"])
def test_a_reader_without_a_lease_file_keeps_its_version(path, statement):
    for each in path.rglob("*.lease"):
        each.unlink()
    with arraydb.connect(path, read_only=True) as reader, arraydb.connect(path) as writer:
        pending = reader.sql("FROM a")
        writer.sql(statement)
        assert np.array_equal(pending.to_numpy(), VALUES)


def test_temporary_files_go_to_temp_directory(path, tmp_path, monkeypatch):
    folders, real = set(), os.open
    monkeypatch.setattr(os, "open", lambda name, *rest, **others: folders.add(str(name)) or real(name, *rest, **others))
    (tmp_path / "scratch").mkdir()
    with arraydb.connect(path, memory_limit="4MB", temp_directory=tmp_path / "scratch") as db:
        folders.clear()
        work(db)
        with pytest.raises(arraydb.QueryError, match="a folder that can be written"):
            db.sql("SET temp_directory = 'absent'")
    assert any("scratch" in each for each in folders) and not any("staging" in each for each in folders)


@contextmanager
def on_another_host(path, read_only):
    command = [sys.executable, "-c", OTHER_HOST, path, str(read_only)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"open\n"
        try:
            yield
        finally:
            process.kill()


@pytest.mark.parametrize("other_reads", [False, True])
def test_a_host_that_writes_is_alone(path, other_reads):
    with on_another_host(path, other_reads):
        with pytest.raises(arraydb.ConflictError, match="open on another host"):
            arraydb.connect(path)
        if other_reads:
            with arraydb.connect(path, read_only=True) as db:
                assert list(db) == ["a"]
        else:
            for reading in lambda: arraydb.connect(path, read_only=True), lambda: arraydb_storage.check(path):
                with pytest.raises(arraydb.ConflictError, match="open on another host"):
                    reading()
    with arraydb.connect(path) as db:  # Its claim died with it.
        db.sql("DROP ARRAY a")


def test_a_mount_that_hides_locks_can_only_be_read(path, tmp_path, monkeypatch):
    mounts = f"/dev/a / ext4 rw 0 0\nhost:/x {tmp_path.resolve()} nfs rw,nolock,local_lock=all 0 0\n"
    (tmp_path / "mounts").write_text(mounts)
    monkeypatch.setattr(host_claim, "_MOUNTS", tmp_path / "mounts")
    with pytest.raises(arraydb.InputOutputError, match="hides locks from other hosts"):
        arraydb.connect(path)
    with arraydb.connect(path, read_only=True) as db:
        assert list(db) == ["a"]


def test_files_are_locked_in_the_modes_that_nfs_requires(path, monkeypatch):
    real = fcntl.flock

    def as_nfs(descriptor, operation):
        is_folder = os.path.isdir(descriptor)
        if operation & fcntl.LOCK_EX and not is_folder:
            assert fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
        real(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", as_nfs)
    with arraydb.connect(path) as db:
        db.sql(
            "BEGIN; UPDATE a SET v = 1; COMMIT; CREATE MODEL m AS FROM CP(a, rank => 1); VACUUM a KEEP 1; DROP ARRAY a"
        )
    assert FileLock.if_free(path / "FORMAT") and arraydb_storage.check(path).ok


def test_macos_is_asked_to_flush_the_drive(path, monkeypatch):
    asked, real = [], fcntl.fcntl
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", -51, raising=False)
    monkeypatch.setattr(
        fcntl, "fcntl", lambda file, what, *rest: asked.append(file) if what == -51 else real(file, what, *rest)
    )
    with arraydb.connect(path) as db:
        db["a"][0] = 1
    assert len(asked) >= 2


def test_windows_is_told_to_use_wsl():
    script = "import sys; sys.platform = 'win32'; import arraydb"
    assert "WSL" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
