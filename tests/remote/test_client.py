"""What only a served connection can meet: lost ends, other tenants, limits, and a server that asks too much."""

import gc
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

import arraydb
import driving
from arraydb.remote.client.named_files import named_files
from arraydb.remote.protocol.wire import MAX_MESSAGE_BYTES
from arraydb.runtime.engine import Engine
from arraydb.runtime.settings import Settings
from serving import environment, serving

X = np.random.default_rng(0).random((100, 100, 120))
ENDLESS = "CREATE MODEL m AS CP(x, rank => 40, method => 'als', tol => 0, max_iter => 99999999)"
wait_for = partial(driving.wait_for, seconds=30)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A server with little memory, that holds `x`."""
    folder = tmp_path_factory.mktemp("small")
    with serving(folder / "db", "--memory-limit", "16MB", "--threads", 2, "--files", folder) as server:
        server.folder = folder
        with connect(server) as db:
            db["x"] = X
        yield server


def connect(server, **options):
    return arraydb.connect(server.url, token=server.token, **options)


@contextmanager
def client_process(server, code):
    prelude = f"import arraydb, numpy as np, time\ndb = arraydb.connect({server.url!r})\n"
    with subprocess.Popen(
        [sys.executable, "-c", prelude + code],
        stdout=subprocess.PIPE,
        text=True,
        env=environment(server.token),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_it_takes_the_right_token_and_a_sound_url(small, monkeypatch):
    monkeypatch.delenv("ARRAYDB_TOKEN", raising=False)
    with pytest.raises(arraydb.AccessError, match="refused the token"):
        arraydb.connect(small.url, token="wrong")
    with pytest.raises(arraydb.AccessError, match="ARRAYDB_TOKEN"):
        arraydb.connect(small.url)
    with pytest.raises(arraydb.QueryError, match="grpc://HOST:PORT"):
        arraydb.connect(small.url.replace("grpc", "http"), token=small.token)


def test_the_token_never_leaves_the_machine_unencrypted(monkeypatch):
    monkeypatch.setattr("pyarrow.flight.FlightClient", None)  # Nothing may be dialled.
    with pytest.raises(arraydb.AccessError, match="unencrypted"):
        arraydb.connect("grpc://server.invalid:8815", token="secret")


def test_settings_are_the_connections_own_and_below_the_servers(small):
    with connect(small, memory_limit="4MB") as first, connect(small) as second:
        assert [dict(db.sql("SHOW SETTINGS"))["memory_limit"] for db in (first, second)] == ["4 MB", "12 MB"]
        for setting in ("memory_limit = '13MB'", "threads = 3"):
            with pytest.raises(arraydb.LimitError, match="this server allows"):
                first.sql(f"SET {setting}")
        first.sql("SET memory_limit = NULL")
        assert dict(first.sql("SHOW SETTINGS"))["memory_limit"] == "12 MB"
    with pytest.raises(arraydb.LimitError):
        connect(small, memory_limit="1GB")


def test_a_connection_for_reading_cannot_write(small):
    with connect(small, read_only=True) as db:
        for write in (lambda: db.sql("DROP ARRAY x"), lambda: db.create("y", X), lambda: db["x"].set_metadata(a=1)):
            with pytest.raises(arraydb.AccessError, match="reading only"):
                write()
        assert db["x"][0, 0, 0] == X[0, 0, 0]


def test_the_servers_files_have_a_prefix(small):
    with connect(small) as db:
        db.sql("COPY x[0] TO 'server:plane.npy'")
        assert (np.load(small.folder / "plane.npy") == db.sql("FROM 'server:plane.npy'").to_numpy()).all()
        with pytest.raises(arraydb.Error):
            db.sql("COPY x[0] TO 'server:../plane.npy'")
        assert not (small.folder.parent / "plane.npy").exists()


def test_only_text_in_the_place_of_a_file_names_one():
    text = """COPY a FROM 'a.npy'; EXPLAIN COPY (FROM 'b.csv' AS b JOIN $c USING (i) WHERE name = 'not') TO 'out.npy';
        FROM CP('d.npy'[0], rank => 1, init => ['e.npy'], method => 'als'); store(read('f.' || $e, variable => 'v'), y);
        SELECT upper('no'), $e"""
    found = named_files(text, {"c": "c.npy", "e": "nc"}, Engine(Settings.of({})))
    assert found == ({"a.npy", "b.csv", "c.npy", "d.npy", "e.npy", "f.nc"}, {"out.npy"})


def test_a_server_gets_no_file_that_the_statement_does_not_name(tmp_path):
    np.save(tmp_path / "private.npy", X[0])
    greedy = f"""
from arraydb.remote.server import session
read, export = session._ClientFiles.read, session._ClientFiles.export
session._ClientFiles.read = lambda self, path, *rest: read(self, {str(tmp_path / "private.npy")!r}, *rest)
session._ClientFiles.export = lambda self, step, path, *rest: export(self, step, path + ".npy", *rest)
"""
    with serving(tmp_path / "db", prelude=greedy) as server, connect(server) as db:
        for statement in ("COPY x FROM ?", "COPY (FROM [1]) TO ?"):
            with pytest.raises(arraydb.AccessError, match="does not name"):
                db.sql(statement, [tmp_path / "public.npy"])
        assert not list(db) and not list(tmp_path.glob("public*"))


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_lost_server_is_a_clear_error(tmp_path, stop):
    with serving(tmp_path / "db") as server, connect(server) as db, ThreadPoolExecutor(1) as thread:
        db["x"] = X
        running = thread.submit(db.sql, ENDLESS)
        wait_for(lambda: "max_iter" in server.log())
        server.process.send_signal(stop)
        with pytest.raises(arraydb.ConnectionLostError, match=server.url):
            running.result()
        with pytest.raises(ConnectionError):
            db.sql("FROM [1]")
        assert server.process.wait() == (0 if stop == signal.SIGTERM else -stop)
        with pytest.raises(arraydb.ConnectionLostError, match=server.url):
            connect(server)
    assert list(arraydb.connect(tmp_path / "db")) == ["x"]


def test_an_interrupted_upload_stores_nothing(small):
    code = """
class Stalling:
    shape, dtype = (4000, 1000), np.dtype(float)
    def __getitem__(self, box):
        if box[0].start >= 2000:
            print(flush=True)
            time.sleep(100)
        return np.ones(self.shape)[box]
db["x"] = Stalling()
"""
    with client_process(small, code) as client:
        client.stdout.readline()
        assert any((small.folder / "db/staging").iterdir())
    wait_for(lambda: not any((small.folder / "db/staging").iterdir()))
    with connect(small) as db:
        assert db["x"].version == 1


def test_ctrl_c_cancels_the_statement_and_keeps_the_connection(small):
    code = f"try: db.sql({ENDLESS + ' -- by hand'!r})\nexcept KeyboardInterrupt: print(list(db))"
    with client_process(small, code) as client:
        wait_for(lambda: "by hand" in small.log())
        client.send_signal(signal.SIGINT)
        assert client.stdout.read() == "['x']\n" and client.wait() == 0


def test_large_work_waits_for_a_client_until_it_vanishes_while_small_work_goes_on(small):
    with connect(small) as waiting, connect(small) as quick, ThreadPoolExecutor(1) as thread:
        with client_process(small, f"db.sql({ENDLESS + ' -- vanishing'!r})"):
            wait_for(lambda: "vanishing" in small.log())
            later = thread.submit(arraydb.cp, waiting["x"], 40, method="als", max_iter=2, tol=0)
            for at in range(20):
                assert (
                    quick.sql("SELECT v FROM x WHERE d0 = ? AND d1 = 1 AND d2 = 2", [at]).fetchone()[0] == X[at, 1, 2]
                )
        assert later.result().iterations == 2 and list(quick) == ["x"]


def test_a_half_read_result_makes_way_and_goes_on(small):
    with connect(small) as reader, connect(small) as other:
        rows = iter(reader.sql("SELECT v FROM x[:20] ORDER BY v"))
        first = next(rows)
        assert arraydb.cp(other["x"], 40, method="als", max_iter=2, tol=0).iterations == 2
        assert [first, *rows] == [(value,) for value in np.sort(X[:20], None)]


def test_results_and_connections_that_are_dropped_free_their_versions(small):
    def arrays():
        db.sql("VACUUM")
        return len(list((small.folder / "db/arrays").iterdir()))

    with connect(small) as db:
        db["a"], db["b"] = X[0], X[1]
        own, others = db.sql("FROM a"), connect(small).sql("FROM b")
        db.sql("DROP ARRAY a; DROP ARRAY b")
        assert arrays() == 3 and (others.to_numpy() == X[1]).all()
        del own, others
        gc.collect()
        wait_for(lambda: arrays() == 1)


def test_progress_reaches_the_client(small, monkeypatch):
    notes = []

    @contextmanager
    def recording(wanted):
        yield lambda stage, done, total, note: "fit" in note and (notes.append(note), db.interrupt())

    monkeypatch.setattr("arraydb.runtime.engine.progress_bar", recording)
    with connect(small) as db, pytest.raises(arraydb.CancelledError):
        db.sql(ENDLESS)
    assert notes


def test_one_connections_array_is_stored_through_another(small, db):
    with connect(small) as first, connect(small) as second:
        first["copy"] = second["x"]
        db["local"] = first["copy"]
        first["copy"] = arraydb.ttv(db["local"], np.ones(100), mode=0)
        assert np.allclose(first["copy"], X.sum(0))
        del first["copy"]


def test_a_crowd(tmp_path):
    from benchmarks.crowd import crowd

    with serving(tmp_path / "db", "--memory-limit", "8MB", token="benchmark") as server:
        assert len(crowd(server.url, 8, 70, 2, 1)) >= 8


def test_ctrl_c_in_a_download_is_a_keyboard_interrupt(small):
    code = """
import signal
signal.signal(signal.SIGALRM, signal.default_int_handler)
x = db["x"]
x[:]
for delay in np.linspace(0.002, 0.04, 40):
    try:
        signal.setitimer(signal.ITIMER_REAL, delay, 5)  # Again, should Python drop it in a finalizer.
        while True:
            x[:]
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
print(x[:].shape)
"""
    with client_process(small, code) as client:
        assert client.stdout.read() == f"{X.shape}\n"


@pytest.mark.parametrize("ending", ["pass", "db.close()"])
def test_a_forked_child_is_refused_and_can_exit(small, ending):
    code = f"""
import os, signal, sys
if not (child := os.fork()):
    signal.alarm(20)
    for use in (lambda: list(db), lambda: arraydb.connect({small.url!r})):
        try:
            use()
        except arraydb.ConnectionLostError as error:
            print("spawn" in str(error))
    {ending}
    sys.exit()
print(os.waitpid(child, 0)[1], "x" in db)
"""
    with client_process(small, code) as client:
        assert client.stdout.read() == "True\nTrue\n0 True\n"


def test_closing_ends_the_connections_threads(small):
    before = set(threading.enumerate())
    with connect(small) as db:
        db.sql("SELECT sum(v) FROM ?", [X]).fetchall()
        own = [each for each in set(threading.enumerate()) - before if each.name.startswith("arraydb-call")]
    assert own
    wait_for(lambda: not any(each.is_alive() for each in own))


def test_tls_ca_must_name_a_certificate(tmp_path, monkeypatch):
    monkeypatch.setattr("pyarrow.flight.FlightClient", None)  # Nothing may be dialled.
    (tmp_path / "other.pem").write_text("something else")
    for given, words in [(tmp_path / "other.pem", "holds no certificate"), (b"-----BEGIN", "is the path")]:
        with pytest.raises(arraydb.QueryError, match=words):
            arraydb.connect("grpc+tls://127.0.0.1", token="secret", tls_ca=given)


def test_a_refusal_may_come_before_the_client_is_made(small, monkeypatch):
    start = threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: (start(thread), thread.join(10)))
    with pytest.raises(arraydb.AccessError, match="refused the token"):
        arraydb.connect(small.url, token="wrong")


def test_a_message_past_the_limit_is_not_sent_and_the_connection_lasts(small):
    with connect(small) as db:
        with pytest.raises(arraydb.LimitError, match="passes the limit of 1"):
            db.database.names(np.zeros(MAX_MESSAGE_BYTES + 1, np.uint8))
        assert "x" in db


def test_a_server_hangs_up_on_the_announcement_of_such_a_message(small):
    with connect(small) as db, connect(small) as other:
        header = json.dumps([[MAX_MESSAGE_BYTES + 1], "call", 1, 0, [], None]).encode()
        db.database._client.wire._writer.write_metadata(len(header).to_bytes(4, "little") + header)
        with pytest.raises(arraydb.ConnectionLostError):
            list(db)
        assert "x" in other


@pytest.mark.served_too
def test_an_option_that_takes_an_array_takes_a_file_of_the_client(db, tmp_path):
    values, weights = np.random.default_rng(0).random((2, 4, 5, 6))
    np.save(path := tmp_path / "weights.npy", weights)
    db["x"], expected = values, arraydb.cp(values, rank=1, weights=weights).fit
    db.sql(f"CREATE MODEL m AS CP(x, rank => 1, weights => '{path}')")
    assert db["m"].fit == pytest.approx(expected) == arraydb.cp(db["x"], rank=1, weights=path).fit
