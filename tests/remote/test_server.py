"""The server as a process: where it listens, whom it admits, what it logs and how it stops."""

import shutil
import signal
import stat
import subprocess

import pyarrow as pa
import pytest
from click.testing import CliRunner
from pyarrow import flight

from arraydb import DataError, QueryError, dbapi
from arraydb.remote.server.access import Address, server_token
from arraydb.shell.commands.serve import serve
from driving import ENDLESS, bearer, command, driver, wait_for
from serving import serving


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server") / "lab.adb", "--memory-limit", "64MB", token=None) as server:
        yield server


def refusal(*arguments):
    outcome = CliRunner().invoke(serve, list(map(str, arguments)))
    assert outcome.exit_code == 1 and isinstance(outcome.exception, SystemExit)
    return outcome.stderr


def calls(client, options):
    """One of each method."""
    descriptor = flight.FlightDescriptor.for_command(b"nonsense")

    def put():
        writer, _ = client.do_put(descriptor, pa.schema([]), options)
        writer.close()

    return [
        lambda: client.get_flight_info(descriptor, options),
        lambda: client.do_get(flight.Ticket(b"nonsense"), options).read_all(),
        lambda: list(client.do_action(("Nonsense", b""), options)),
        put,
    ]


@pytest.mark.parametrize("header", [None, "Bearer wrong", "Bearer ", "Basic {}", "{}", "Bearer {}x"])
def test_every_call_needs_the_token(server, header):
    options = flight.FlightCallOptions(
        headers=[(b"authorization", header.format(server.token).encode())] if header else []
    )
    with flight.connect(server.url) as client:
        others = [
            lambda: client.list_actions(options),
            lambda: list(client.list_flights(options=options)),
            lambda: client.do_exchange(flight.FlightDescriptor.for_command(b""), options)[1].read_all(),
        ]
        for call in (*calls(client, options), *others):
            with pytest.raises(flight.FlightUnauthenticatedError, match="token"):
                call()


def test_errors_carry_no_traceback(server):
    with flight.connect(server.url) as client:
        for call in calls(client, bearer(server)):
            with pytest.raises((flight.FlightServerError, ValueError), match=r"Flight SQL|does not support") as raised:
                call()
            assert "Traceback" not in str(raised.value) and ".py" not in str(raised.value)
        with pytest.raises(KeyError, match="no array or model 'ééé"):
            client.get_flight_info(command("CommandStatementQuery", f'FROM "{"é" * 20_000}"'), bearer(server))
        with pytest.raises(OSError, match="does not support GetSchema") as raised:
            client.get_schema(command("CommandStatementQuery", "SELECT 1"), bearer(server))
        assert "Traceback" not in str(raised.value)
        assert "CancelFlightInfo" in [each.type for each in client.list_actions(bearer(server))]


def test_the_log_has_each_statement_but_no_token_or_control_character(server):
    with driver(server) as connection, connection.cursor() as cursor:
        assert cursor.execute(f"SELECT 'seen \x1b[2J\r{server.token}' AS\nforged").fetchall()
    log = server.log()
    assert log.count("SELECT 'seen") == 1 and server.token not in log
    assert "\x1b" not in log and "\nforged" not in log


def test_pep_249_reaches_a_server(server):
    with dbapi.connect(server.url, token=server.token) as connection, connection.cursor() as cursor:
        assert cursor.execute("SELECT ? + 1 AS n", [1]).fetchall() == [(2,)]
        assert cursor.description[0][:2] == ("n", dbapi.NUMBER)
        with pytest.raises(dbapi.ProgrammingError, match="no array"):
            cursor.execute("FROM nothing")
    with pytest.raises(dbapi.OperationalError, match="token"):
        dbapi.connect(server.url, token="wrong")


def test_a_token_is_made_once_and_kept_from_others(tmp_path, monkeypatch):
    monkeypatch.delenv("ARRAYDB_TOKEN", raising=False)
    token, file = server_token(tmp_path), tmp_path / "token"
    assert len(token) >= 32 and server_token(tmp_path) == token
    assert list(tmp_path.iterdir()) == [file] and stat.S_IMODE(file.stat().st_mode) == 0o600
    file.write_text("\n")
    with pytest.raises(DataError, match="printable"):
        server_token(tmp_path)
    file.chmod(0o640)
    with pytest.raises(DataError, match="other users"):
        server_token(tmp_path)
    monkeypatch.setenv("ARRAYDB_TOKEN", "given")
    assert server_token(tmp_path) == "given"


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_other_addresses_than_loopback_need_tls(host, monkeypatch):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it was about to be bound"))
    with pytest.raises(QueryError, match="needs TLS"):
        Address.checked(host, 0)


def test_a_start_that_cannot_work_says_why(server, tmp_path):
    assert server.url.startswith("grpc://127.0.0.1:")
    assert "already in use" in refusal(tmp_path / "a.adb", "--port", server.url.rpartition(":")[2])
    assert "memory_limit must be" in refusal(tmp_path / "a.adb", "--port", 0, "--memory-limit", "1kB")
    (pem := tmp_path / "bad.pem").write_text("nonsense")
    assert "needs both" in refusal(tmp_path / "a.adb", "--tls-key", pem)
    assert "not a certificate" in refusal(tmp_path / "a.adb", "--tls-key", pem, "--tls-cert", pem)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_tls_files_and_read_only(tmp_path, db):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    (tmp_path / "rows.csv").write_text("a\n7\n")
    (tmp_path / "bad.npy").write_text("nonsense")
    db["x"] = [1.0]
    options = "--tls-cert", certificate, "--tls-key", key, "--files", tmp_path, "--read-only"
    trust = {"adbc.flight.sql.client_option.tls_root_certs": certificate.read_text()}
    with serving(tmp_path / "test.adb", *options) as server, driver(server, **trust) as adbc, adbc.cursor() as cursor:
        assert server.url.startswith("grpc+tls://") and cursor.execute("FROM 'rows.csv'").fetchall() == [(7,)]
        for text, cause in {
            "FROM read('key.pem', format => 'csv')": "not among the files",
            "FROM read('test.adb/FORMAT', format => 'csv')": "not among the files",
            "FROM 'bad.npy'": "bad.npy",
            "COPY x TO 'x.npy'": "read-only",
            "DROP ARRAY x": "reading only",
        }.items():
            with pytest.raises(adbc.Error, match=cause) as raised:
                cursor.execute(text)
            assert str(tmp_path) not in str(raised.value)
        with pytest.raises(adbc.Error, match="read-only"):
            cursor.adbc_ingest("t", pa.table({"a": [1]}))
    assert list(db) == ["x"]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_cancels_the_work_and_stops_the_server(tmp_path, db, stop):
    with serving(tmp_path / "test.adb") as server, flight.connect(server.url) as client:
        text = f"CREATE ARRAY never AS {ENDLESS}"
        writer, _ = client.do_put(command("CommandStatementUpdate", text), pa.schema([]), bearer(server))
        wait_for(lambda: "never" in server.log())
        server.process.send_signal(stop)
        with pytest.raises(flight.FlightError):
            writer.close()
        assert server.process.wait() == 0 and server.log().endswith("stopped\n")
    assert list(db) == []
