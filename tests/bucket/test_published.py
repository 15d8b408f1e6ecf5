"""Publishing a database to a bucket, reading it in place, and restoring it."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from werkzeug.wrappers import Response

import arraydb
from arraydb_storage.published import manifest
from arraydb_storage.published.copying import check_published, publish, restore

VALUES = np.random.default_rng(0).random((100, 64, 64))
LABELLED = xr.DataArray(
    VALUES, {"t": np.arange(100) * 2.0, "x": np.arange(64), "y": [f"r{n}" for n in range(64)]}, ("t", "y", "x"), "v"
)


@pytest.fixture
def url(db, s3, tmp_path):
    db.create("a", LABELLED, chunks=(10, 64, 64))
    publish(tmp_path / "test.adb", url := f"{s3.bucket}/lab.adb", s3.options)
    s3.requests.clear()
    return url


def opened(url, s3, **settings):
    return arraydb.connect(url, read_only=True, storage_options=s3.options, **settings)


def contents(db):
    found = {name: db.sql(f"FROM {name}").fetchall() for name in ("a[::9, ::7, 3]", "t", "w", "a@1[0, 0]")}
    return found, db["m"].factors[0].tolist(), list(db), db.sql("SHOW VERSIONS OF a").fetchall()


def test_everything_is_published_and_restored(db, s3, url, tmp_path):
    db["t"], db["m"] = pd.DataFrame({"name": ["x", None], "n": [1, 2]}), arraydb.cp(VALUES[:5], rank=2)
    db.sql("CREATE VIEW w AS SELECT sum(v) AS total FROM a; UPDATE a SET v = 0 WHERE x = 3")
    publish(tmp_path / "test.adb", url, s3.options)
    restore(url, tmp_path / "again.adb", s3.options)
    with opened(url, s3) as far, arraydb.connect(tmp_path / "again.adb") as again:
        assert contents(far) == contents(db) == contents(again)
        with far.transaction():
            assert contents(far) == contents(db)
        for statement in (
            "DROP ARRAY a",
            "CREATE ARRAY b AS FROM a",
            "VACUUM",
            "CREATE MODEL n AS FROM CP(a, rank => 1)",
        ):
            with pytest.raises(arraydb.AccessError, match="reading only"):
                far.sql(statement)
        again.sql("UPDATE a SET v = 1")
    assert check_published(url, s3.options).ok


def test_opening_and_slicing_take_few_requests(s3, url):
    with opened(url, s3) as db:
        assert db["a"].shape == VALUES.shape and len(s3.requests) <= 5
        s3.requests.clear()
        assert np.array_equal(db["a"][15:25], VALUES[15:25])
    assert len(s3.requests) <= 4 and s3.nbytes <= 1.2 * VALUES[:20].nbytes


def test_a_decomposition_downloads_the_array_once(db, s3, url):
    db.sql("SET memory_limit = '2MB'")
    with opened(url, s3, memory_limit="2MB") as far:
        fits = [arraydb.cp(each["a"], rank=2, max_iter=5, tol=0).fit for each in (db, far)]
    assert fits[0] == pytest.approx(fits[1]) and s3.nbytes <= 1.05 * VALUES.nbytes


def test_publishing_again_sends_only_what_is_new_and_readers_keep_their_copy(db, s3, url, tmp_path):
    with opened(url, s3) as early:
        db["a"].append(LABELLED[:1].assign_coords(t=[1000.0]), along="t")
        db.sql("VACUUM a KEEP 1")
        s3.requests.clear()
        publish(tmp_path / "test.adb", url, s3.options)
        assert s3.nbytes <= 0.02 * VALUES.nbytes
        xr.testing.assert_identical(early["a"].to_xarray(), LABELLED)
    with opened(url, s3) as late:
        assert np.array_equal(late["a"][99:], VALUES[[99, 0]])


def test_an_array_is_read_across_the_parts_of_its_segment(db, s3, tmp_path):
    db["a"] = values = np.random.default_rng(1).random((1200, 1000))
    publish(tmp_path / "test.adb", url := f"{s3.bucket}/lab.adb", s3.options)
    with opened(url, s3) as far:
        assert np.array_equal(far["a"][:], values) and len(s3.files.find(url)) == 3


def test_compacted_segments_and_large_indexes(db, s3, tmp_path):
    db.create("a", VALUES, chunks=(1, 32, 32))
    db["a"][:60] = 0.5
    db.sql("VACUUM a KEEP 1")
    publish(tmp_path / "test.adb", url := f"{s3.bucket}/lab.adb", s3.options)
    names = s3.files.find(url)
    assert any(name.endswith(".index") for name in names) and any(name.count("-") == 2 for name in names)
    with opened(url, s3) as far:
        assert np.array_equal(far["a"][:], db["a"][:])


def test_a_publisher_that_stops_at_any_request_leaves_the_earlier_copy(db, s3, url, tmp_path):
    db["a"][0] = 7
    db.create("b", VALUES[:20], chunks=(1, 16, 16))
    for allowed in range(10):
        writes = iter(range(100))

        def stop(environ, start_response, allowed=allowed, writes=writes):
            if environ["REQUEST_METHOD"] != "GET" and next(writes) >= min(allowed, 1):
                return Response("<Error><Code>AccessDenied</Code></Error>", 403)(environ, start_response)
            return None

        s3.fault = stop
        try:
            publish(tmp_path / "test.adb", url, s3.options)
            break
        except arraydb.AccessError:
            with opened(url, s3) as far:
                assert list(far) == ["a"] and np.array_equal(far["a"][:], VALUES)
    with opened(url, s3) as far:
        assert allowed == 4 and np.array_equal(far["b"][:], VALUES[:20]) and far["a"][0, 0, 0] == 7


@pytest.mark.parametrize("damaged", ["manifest", ".0"])
def test_damage_is_found_by_its_checksum(s3, url, tmp_path, damaged):
    name = next(each for each in s3.files.find(url) if each.endswith(damaged))
    data = bytearray(s3.files.cat_file(name))
    data[len(data) // 2] ^= 1
    s3.files.pipe_file(name, bytes(data))
    with pytest.raises(arraydb.CorruptionError, match="checksum"), opened(url, s3) as db:
        db["a"][:]
    with pytest.raises(arraydb.CorruptionError, match="checksum"):
        restore(url, tmp_path / "again.adb", s3.options)
    assert not (tmp_path / "again.adb").exists()


def test_a_damaged_database_is_not_published(db, s3, tmp_path):
    db["a"] = VALUES
    with open(next((tmp_path / "test.adb").rglob("*.seg")), "r+b") as file:
        file.seek(1000)
        file.write(b"damage")
    with pytest.raises(arraydb.CorruptionError, match="in 'a'"):
        publish(tmp_path / "test.adb", f"{s3.bucket}/lab.adb", s3.options)
    assert s3.files.find(s3.bucket) == []


def test_other_objects_are_left_alone(db, s3, tmp_path):
    s3.files.pipe_file(f"{s3.bucket}/notes.txt", b"mine")
    with pytest.raises(arraydb.ConflictError, match="holds other objects"):
        publish(tmp_path / "test.adb", s3.bucket, s3.options)
    with pytest.raises(arraydb.NotFoundError, match="there is no database"):
        opened(s3.bucket, s3)


def test_a_web_server_can_serve_a_published_database(s3, web, url, tmp_path):
    s3.files.get(url, str(tmp_path / "lab.adb"), recursive=True)
    with arraydb.connect(f"{web.url}/lab.adb?token=abc", read_only=True) as db:
        xr.testing.assert_identical(db["a"].to_xarray(), LABELLED)


def test_the_commands(db, s3, tmp_path):
    def run(*arguments):
        return subprocess.run([sys.executable, "-m", "arraydb", *arguments], capture_output=True, text=True, check=True)

    db["a"], url = VALUES[0], f"{s3.bucket}/lab.adb"
    assert "1 of 1 arrays" in run("backup", tmp_path / "test.adb", url).stdout
    assert run(url, "--format", "csv", "-c", "SELECT count(*) AS n FROM a").stdout.split() == ["n", "4096"]
    run("backup", url, tmp_path / "again.adb")
    with arraydb.connect(tmp_path / "again.adb") as again:
        assert np.array_equal(again["a"][:], VALUES[0])


def test_a_forged_manifest_cannot_make_a_restore_write_elsewhere(s3, url, tmp_path):
    fields = manifest.decoded(s3.files.cat_file(f"{url}/manifest"), url)
    segments = fields["arrays"]["a"][1][1]
    segments["../../../../outside"] = next(iter(segments.values()))
    s3.files.pipe_file(f"{url}/manifest", manifest.encoded(fields))
    with pytest.raises(arraydb.CorruptionError, match="as the name of a file"):
        restore(url, tmp_path / "again.adb", s3.options)
