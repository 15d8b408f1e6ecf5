"""A slow, busy, broken or changing server gives the right data or a clear error, and secrets stay secret."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time

import h5py
import numpy as np
import pytest
import zarr
from werkzeug.wrappers import Response

import arraydb
from arraydb_storage.bucket import web as web_module
from buckets import SECRET, listening
from serving import serving

VALUES = np.arange(1.0, 1 + 8 * 64 * 128).reshape(8, 64, 128)
SIGNATURE = "?X-Amz-Signature=abc%2Fdef123&expires=1"


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(web_module, "_FIRST_PAUSE", 0.001)


def write(path, values=VALUES):
    if path.suffix == ".npy":
        np.save(path, values)
    else:
        zarr.create_array(path, data=values, chunks=(1, 64, 128), overwrite=True)
    return path


def at_first(count, fault):
    """The first requests for values get the fault."""
    left = [count]

    def answer(environ, start_response):
        is_for_values = "/c/" in environ["PATH_INFO"] or environ.get("HTTP_RANGE", "bytes=0-")[6] != "0"
        if is_for_values and left[0] > 0:
            left[0] -= 1
            return fault(environ, start_response)
        return None

    return answer, left


def throttled(environ, start_response):
    return Response("<Error><Code>SlowDown</Code><Message>Wait</Message></Error>", 503)(environ, start_response)


def cut_off(server):
    def fault(environ, start_response):
        answer = server.application(environ, start_response)
        body = b"".join(answer)
        getattr(answer, "close", list)()
        return [body[: len(body) // 2]]

    return fault


@pytest.mark.parametrize("name", ["a.npy", "a.zarr"])
@pytest.mark.parametrize("kind", ["throttled", "cut off"])
def test_a_passing_fault_is_retried(db, server, tmp_path, name, kind):
    url = server.upload(write(tmp_path / name))
    server.fault, left = at_first(2, throttled if kind == "throttled" else cut_off(server))
    assert np.array_equal(db.sql("FROM read($1)", [url]).to_numpy(), VALUES) and left == [0]


def test_a_server_that_falls_silent_is_asked_again(db, web, tmp_path, monkeypatch):
    monkeypatch.setattr(web_module, "_SILENCE_SECONDS", 0.5)
    web.fault, left = at_first(1, lambda *request: time.sleep(1))
    assert np.array_equal(db.sql("FROM read($1)", [web.upload(write(tmp_path / "a.npy"))]).to_numpy(), VALUES)
    assert left == [0]


@pytest.mark.parametrize(("status", "error"), [(503, arraydb.InputOutputError), (403, arraydb.AccessError)])
def test_a_chunk_that_cannot_be_had_is_never_taken_for_an_empty_one(db, web, tmp_path, status, error):
    web.fault, _ = at_first(1000, Response("no", status))
    with pytest.raises(error, match=f"a.zarr/c/.*answered {status}"):
        db.sql("FROM read($1)", [web.upload(write(tmp_path / "a.zarr"))]).to_numpy()


def test_a_statement_that_waits_for_a_server_can_be_interrupted(db, web, tmp_path):
    done = threading.Event()
    web.fault, _ = at_first(1, lambda *request: db.interrupt() or (done.wait(20) and None))
    with pytest.raises(arraydb.CancelledError):
        db.sql("FROM read($1)", [web.upload(write(tmp_path / "a.npy"))]).to_numpy()
    done.set()


@pytest.mark.parametrize("name", ["a.npy", "a.zarr"])
def test_an_object_that_changes_during_a_read_is_an_error(db, server, tmp_path, name):
    opened = db.sql("FROM read($1)", [server.upload(write(tmp_path / name))])
    server.upload(write(tmp_path / name, -VALUES))
    for path in tmp_path.glob("a.zarr/c/*/*/*"):  # A web server's clock counts whole seconds.
        os.utime(path, (time.time() + 2,) * 2)
    with pytest.raises(arraydb.DataError, match="has changed since it was opened"):
        opened.to_numpy()


def test_a_store_that_is_deleted_during_a_read_is_an_error(db, s3, web, tmp_path):
    urls = [each.upload(write(tmp_path / "a.zarr")) for each in (s3, web)]
    opened = [db.sql("FROM read($1)", [url]) for url in urls]
    s3.files.rm(urls[0], recursive=True)
    shutil.rmtree(tmp_path / "a.zarr")
    for each in opened:
        with pytest.raises(arraydb.DataError, match="has changed since it was opened"):
            each.to_numpy()


def test_a_server_that_ignores_ranges_gives_a_file_all_the_same(db, web, tmp_path):
    web.fault = lambda environ, start_response: environ.pop("HTTP_RANGE", None) and None
    assert np.array_equal(db.sql("FROM read($1)[2:4]", [web.upload(write(tmp_path / "a.npy"))]).to_numpy(), VALUES[2:4])


@pytest.mark.parametrize("name", ["a.npy", "a.zarr"])
def test_an_export_that_fails_leaves_nothing(db, s3, name):
    db["a"] = VALUES

    def refuse_the_last(environ, start_response):
        if environ["REQUEST_METHOD"] == "PUT" and environ["PATH_INFO"].endswith((".npy", ".zarr/zarr.json")):
            return Response("<Error><Code>AccessDenied</Code><Message>No</Message></Error>", 403)(
                environ, start_response
            )
        return None

    s3.fault = refuse_the_last
    with pytest.raises(arraydb.AccessError, match="cannot write"):
        db.sql("COPY a TO $1", [f"{s3.bucket}/{name}"])
    assert s3.files.find(s3.bucket) == []


def test_a_zarr_store_in_a_bucket_is_not_overwritten(db, s3, tmp_path):
    db["a"], url = -VALUES, s3.upload(write(tmp_path / "a.zarr"))
    with pytest.raises(arraydb.InputOutputError, match="cannot replace a Zarr store in one step"):
        db.sql("COPY a TO $1", [url])
    assert np.array_equal(db.sql("FROM read($1)", [url]).to_numpy(), VALUES)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("file:///etc/a.npy", "not a URL that can be used"),
        ("simplecache::s3://bucket/a.npy", "not a URL that can be used"),
        ("zip://a.npy::file:///a.zip", "not a URL that can be used"),
        ("s3://bucket/a.npy::file:///a.npy", "not a URL that can be used"),
        ("s3://key:hidden@bucket/a.npy", "give credentials as storage_options"),
    ],
)
def test_other_urls_are_refused(db, url, message):
    db["a"] = VALUES
    for statement in "FROM read($1)", "COPY a TO $1":
        with pytest.raises(arraydb.QueryError, match=message) as raised:
            db.sql(statement, [url])
        assert "hidden" not in str(raised.value)


def test_missing_objects_and_writes_to_a_web_server_are_named(db, s3, web):
    for url in f"{s3.bucket}/a.npy", f"{web.url}/a.npy":
        with pytest.raises(arraydb.InputOutputError, match=r"a\.npy': it does not exist"):
            db.sql("FROM read($1)", [url])
    with pytest.raises(arraydb.QueryError, match="can only be read"):
        db.sql("COPY (SELECT 1 AS v) TO $1", [f"{web.url}/a.csv"])


@pytest.mark.parametrize("suffix", ["h5", "nc"])
def test_a_remote_file_cannot_refer_to_a_local_one(db, s3, tmp_path, suffix):
    (tmp_path / "private").write_bytes(b"12345678")
    with h5py.File(path := tmp_path / f"a.{suffix}", "w") as file:
        file.create_dataset("v", (8,), "u1", external=[(tmp_path / "private", 0, 8)])
    with pytest.raises(arraydb.DataError, match="refers to other files"):
        db.sql("FROM read($1)", [s3.upload(path)]).to_numpy()


def test_the_secrets_of_a_url_reach_only_its_server(db, web, tmp_path):
    url = web.upload(write(tmp_path / "a.npy")).replace("://", "://me:hunter2@") + SIGNATURE
    db.sql(f"COPY a FROM '{url}'; CREATE MODEL m AS FROM CP(read('{url}'), rank => 1)")
    assert {each.query for each in web.requests} == {SIGNATURE[1:]}
    shown = [
        db.sql(each).fetchall() for each in (f"EXPLAIN FROM CP('{url}', rank => 1)", "DESCRIBE m", "SHOW SETTINGS")
    ]
    failing = f"CREATE VIEW v AS FROM read('{url}')", f"FROM read('{url.replace('a.npy', 'b.npy')}')", f"'{url}' FROM"
    for statement in failing:
        with pytest.raises(arraydb.Error) as raised:
            db.sql(statement)
        shown.append(repr(raised.value))
    stored = [path.read_bytes() for path in (tmp_path / "test.adb").rglob("*") if path.is_file()]
    assert "a.npy" in str(shown)
    assert not any(secret in str([shown, stored]) for secret in ("hunter2", "def123", SECRET))


def test_the_shell_does_not_repeat_a_signed_url(web):
    command = [sys.executable, "-m", "arraydb", "-c", f"FROM read('{web.url}/a.npy{SIGNATURE}')"]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    assert "does not exist" in said and "def123" not in said


def test_a_served_client_stays_under_the_shared_prefixes(s3, web, tmp_path):
    (tmp_path / "open").mkdir()
    write(tmp_path / "open" / "a.npy"), write(tmp_path / "closed.npy")
    prefixes = "--urls", f"{web.url}/open", "--urls", f"{s3.bucket}/open/"
    with serving(tmp_path / "served.adb", *prefixes) as server, arraydb.connect(server.url, token=server.token) as db:
        db.sql("COPY a FROM $1; COPY a TO $2", [f"server:{web.url}/open/a.npy", f"server:{s3.bucket}/open/b.npy"])
        assert np.array_equal(db.sql("FROM read($1)", [f"server:{s3.bucket}/open/b.npy"]).to_numpy(), VALUES)
        web.requests.clear()
        outside = "closed.npy", "opened/a.npy", "open/../closed.npy", "open/%2e%2e/closed.npy", "open//a.npy"
        for url in (
            *(f"{web.url}/{each}" for each in outside),
            f"{s3.bucket}/*/b.npy",
            f"file://{tmp_path}/closed.npy",
        ):
            for statement in "FROM read($1)", "COPY a TO $1", "COPY b FROM $1":
                with pytest.raises(arraydb.AccessError, match="not among the URLs"):
                    db.sql(statement, [f"server:{url}"])
        assert web.requests == []
        with listening(Response("", 200)) as elsewhere:
            web.fault = Response("", 302, {"Location": f"{elsewhere.url}/closed.npy"})
            with pytest.raises(arraydb.InputOutputError, match="answered 302"):
                db.sql("FROM read($1)", [f"server:{web.url}/open/a.npy"])
            assert elsewhere.requests == []
        web.fault = None
        # Without `server:`, the client fetches it with its own rights.
        assert np.array_equal(db.sql(f"FROM read('{web.url}/closed.npy{SIGNATURE}')").to_numpy(), VALUES)
        with pytest.raises(arraydb.AccessError, match="cannot set temp_directory"):
            db.sql("SET temp_directory = $1", [str(tmp_path)])
        assert "closed.npy" in server.log() and "def123" not in server.log()


def test_a_server_fetches_no_url_by_default(common_server, web):
    db = arraydb.connect(common_server.url, token=common_server.token)
    with db, pytest.raises(arraydb.AccessError, match="would need --urls"):
        db.sql("FROM read($1)", [f"server:{web.url}/a.npy"])
    assert web.requests == []


def test_a_chunk_that_is_larger_than_the_download_cache_is_fetched_once(db, server, tmp_path, monkeypatch):
    monkeypatch.setattr("arraydb.formats.files.remote._KEPT_BYTES", 1 << 16)
    zarr.create_array(tmp_path / "a.zarr", data=VALUES, chunks=(4, 64, 128), compressors=None)
    assert np.array_equal(db.sql("FROM read($1)", [server.upload(tmp_path / "a.zarr")]).to_numpy(), VALUES)
    assert server.nbytes < 1.05 * VALUES.nbytes


def test_what_has_left_the_download_cache_is_fetched_again(db, web, tmp_path, monkeypatch):
    monkeypatch.setattr("arraydb.formats.files.remote._KEPT_BYTES", 1 << 18)
    db.sql("SET memory_limit = '1MB'")
    opened = db.sql("FROM read($1)", [web.upload(write(tmp_path / "a.npy"))])
    assert np.array_equal(opened.to_numpy(), VALUES) and web.nbytes > VALUES.nbytes


def test_a_served_client_is_told_that_an_object_has_changed(common_server, s3, tmp_path):
    with arraydb.connect(common_server.url, token=common_server.token, storage_options=s3.options) as db:
        opened = db.sql("FROM read($1)", [s3.upload(write(tmp_path / "a.zarr"))])
        s3.upload(write(tmp_path / "a.zarr", -VALUES))
        with pytest.raises(arraydb.DataError, match="has changed since it was opened"):
            opened.to_numpy()


def test_the_metadata_of_a_store_cannot_lead_out_of_it(db, web, tmp_path):
    write(tmp_path / "closed.zarr")
    members = {"%2e%2e": (group := {"zarr_format": 3, "node_type": "group"})}
    members["%2e%2e/closed.zarr"] = json.loads((tmp_path / "closed.zarr" / "zarr.json").read_text())
    (tmp_path / "a.zarr").mkdir()
    index = {"kind": "inline", "must_understand": False, "metadata": members}
    (tmp_path / "a.zarr" / "zarr.json").write_text(json.dumps(group | {"consolidated_metadata": index}))
    with pytest.raises(arraydb.DataError, match="lies outside it"):
        db.sql("FROM read($1)", [web.upload(tmp_path / "a.zarr")]).to_numpy()
    assert not any("closed" in each.path for each in web.requests)
