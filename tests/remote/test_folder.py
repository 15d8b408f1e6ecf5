"""A server's folder of files. Everything that it must not reach is made here, beside it."""

import json
import os

import h5py
import numpy as np
import pytest
import zarr

import arraydb
from arraydb.remote.server.shared_folder import ServerFolder

VALUES = np.arange(6.0).reshape(2, 3)


@pytest.fixture
def shared(tmp_path):
    """Its name would be a glob, and it holds the database and the key."""
    folder = tmp_path / "shared[1]"
    (folder / "sub").mkdir(parents=True)
    (tmp_path / "outside").mkdir()
    for path in ("shared[1]/a1.npy", "shared[1]/a2.npy", "shared[1]/sub/b.npy", "outside/secret.npy"):
        np.save(tmp_path / path, VALUES)
    (folder / "key.csv").write_text("v\n1\n")
    os.link(folder / "key.csv", folder / "same_key.csv")
    (folder / "out").symlink_to(tmp_path / "outside")
    (folder / "link.npy").symlink_to(tmp_path / "outside/secret.npy")
    (folder / "dangling.npy").symlink_to(tmp_path / "outside/new.npy")
    (folder / "alias.npy").symlink_to("sub/b.npy")
    return folder


@pytest.fixture
def db(shared):
    with arraydb.connect(shared / "sub/lab.adb") as db:
        db["x"] = VALUES
        db.engine.files = ServerFolder(shared, [shared / "sub/lab.adb", shared / "key.csv"], False)
        yield db


@pytest.mark.parametrize(
    "text",
    [
        "FROM 'a1.npy'",
        "FROM read('a1.npy')",
        "FROM read_csv('key.csv')",
        "FROM (DESCRIBE 'a1.npy')",
        "FROM ?",
        "COPY y FROM 'server:a1.npy'",
        "COPY x TO 'new.npy'",
    ],
)
def test_without_a_folder_every_path_is_refused(db, shared, monkeypatch, text):
    monkeypatch.chdir(shared)
    db.engine.files = ServerFolder(None, [], False)
    with pytest.raises(arraydb.AccessError, match="shares no files"):
        db.sql(text, ["a1.npy"])


@pytest.mark.parametrize("path", ["a1.npy", "server:a1.npy", "./sub/b.npy", "alias.npy"])
def test_paths_are_relative_to_the_folder(db, path):
    assert np.array_equal(db.sql("FROM ?", [path]).to_numpy(), VALUES)


def test_globs_match_in_the_folder(db):
    assert db.sql("FROM read('a[0-9].npy', stack => 'file')").shape == (2, 2, 3)


@pytest.mark.parametrize("suffix", ["npy", "zarr", "h5", "nc", "mat"])
def test_exports_come_back(db, shared, suffix):
    for _ in range(2):
        db.sql("COPY x TO ?", [f"server:sub/x.{suffix}"])
    assert (shared / f"sub/x.{suffix}").exists()
    assert np.array_equal(db.sql("FROM ?", [f"sub/x.{suffix}"]).to_numpy(), VALUES)


def test_plans_and_models_do_not_show_where_the_folder_is(db):
    db.sql("CREATE MODEL m AS CP('a1.npy', rank => 1)")
    texts = "EXPLAIN FROM 'a1.npy'", "EXPLAIN COPY x TO 'b.npy'", "EXPLAIN COPY y FROM 'sub/b.npy'", "DESCRIBE m"
    shown = [str(db.sql(text).fetchall()) for text in texts]
    assert all(".npy" in each and "shared[" not in each for each in shown)


def test_no_path_leads_out_or_to_what_is_hidden(db, shared, tmp_path):
    paths = [
        "../outside/secret.npy", "sub/../../outside/secret.npy", "server:../outside/secret.npy", "~/secret.npy",
        str(tmp_path / "outside/secret.npy"), str(shared / "a1.npy"), f"file://{tmp_path}/outside/secret.npy",
        "out/secret.npy", "out/*.npy", "link.npy", "dangling.npy", "a1.npy\0", "", ".", "sub", "key.csv",
        "same_key.csv", "sub/lab.adb", "sub/lab.adb/FORMAT", "sub/lab.adb/new.csv", "sub//lab.adb/./FORMAT",
    ]  # fmt: skip
    for path in paths:
        for text in ("FROM read(?, format => 'csv')", "COPY x TO ? (format csv)", "COPY x TO ? (format zarr)"):
            with pytest.raises(arraydb.Error, match=r"not among the files|URL|NUL"):
                db.sql(text, [path])
    assert os.listdir(tmp_path / "outside") == ["secret.npy"]


@pytest.mark.parametrize("pattern", ["*/secret.npy", "*/absent.npy", "**/s*t.npy", "l*.npy", "k*.csv", "*/*/FORMAT"])
def test_a_glob_does_not_tell_what_is_outside(db, pattern):
    with pytest.raises(arraydb.InputOutputError) as raised:
        db.sql("FROM read(?, format => 'csv')", [pattern])
    assert str(raised.value).replace(pattern, "") == (
        "read: no file of the server matches '', or one that it does not share matches too"
    )


def test_a_read_only_server_writes_no_file(db, shared):
    db.engine.files = ServerFolder(shared, [], True)
    with pytest.raises(arraydb.AccessError, match="read-only"):
        db.sql("COPY (FROM 'a1.npy') TO 'new.npy'")
    assert not (shared / "new.npy").exists()


def test_a_zarr_store_may_hold_no_link(db, shared, tmp_path):
    zarr.create_array(shared / "z.zarr", data=VALUES)
    (shared / "z.zarr/c").rename(tmp_path / "outside/c")
    (shared / "z.zarr/c").symlink_to(tmp_path / "outside/c")
    with pytest.raises(arraydb.DataError, match="symbolic link"):
        db.sql("FROM 'z.zarr'")


def test_the_name_of_a_zarr_variable_is_no_way_out(db, shared, tmp_path):
    for name in ("../../outside/v", str(tmp_path / "outside/v")):
        with pytest.raises(arraydb.Error):
            db.sql("COPY x TO 'z.zarr' (variable ?)", [name])
    assert os.listdir(tmp_path / "outside") == ["secret.npy"]
    zarr.create_array(tmp_path / "outside/v", data=VALUES)
    db.sql("COPY x TO 'z.zarr'")
    root = json.loads((shared / "z.zarr/zarr.json").read_text())
    members = root["consolidated_metadata"]["metadata"]
    members["../../outside/v"] = json.loads((tmp_path / "outside/v/zarr.json").read_text())
    (shared / "z.zarr/zarr.json").write_text(json.dumps(root))
    with pytest.raises(arraydb.Error):
        db.sql("FROM read('z.zarr', variable => '../../outside/v')").to_numpy()


@pytest.mark.parametrize("suffix", ["h5", "nc", "mat"])
@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_hdf5_files_may_not_refer_to_others(db, shared, tmp_path, suffix, way):
    secret = str(tmp_path / "outside/secret.h5")
    with h5py.File(secret, "w") as file:
        file["v"] = VALUES
    with h5py.File(shared / f"f.{suffix}", "w", userblock_size=512 if suffix == "mat" else None) as file:
        group = file.create_group("deep")
        if way == "link":
            group["v"] = h5py.ExternalLink(secret, "v")
        elif way == "storage":
            group.create_dataset("v", (8,), "uint8", external=[(secret, 0, 8)])
        else:
            layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
            layout[:] = h5py.VirtualSource(secret, "v", VALUES.shape)
            group.create_virtual_dataset("v", layout)
    for path in (f"f.{suffix}", f"f*.{suffix}"):
        with pytest.raises(arraydb.DataError, match="refers to other files"):
            db.sql("FROM ?", [path])


@pytest.mark.parametrize(
    "text",
    ["COPY x TO 'f.h5' (format npy)", "COPY x TO 'f.mat' (version '5')", "FROM read('a1.npy', format => 'HDF5')"],
)
def test_a_client_cannot_choose_the_bytes_of_what_is_read_as_hdf5(db, text):
    with pytest.raises(arraydb.QueryError, match="a server"):
        db.sql(text)
