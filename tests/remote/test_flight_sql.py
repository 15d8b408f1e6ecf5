"""Flight SQL, through the stock ADBC driver, and through bare Flight for what that driver does not use."""

import datetime
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from adbc_driver_flightsql.dbapi import Error
from pyarrow import flight

import arraydb
from arraydb.remote.server.flight_sql import sessions
from arraydb.remote.server.flight_sql.statement import Statement
from arraydb.remote.server.flight_sql.stream import ResultStream, resized
from driving import ENDLESS, bearer, command, driver, field, wait_for
from serving import Running, serving

X = np.einsum("i,j,k->ijk", [1.0, 2, 3], [1.0, 2], [4.0, 5])
RAIN = pa.table({"site": ["b", "a", "b"], "day": [0, 1, 1], "mm": [5, None, 2]})
CREATE_OR_FAIL = field(1, 1) + field(2, 1)


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    """The served database, seen from this process."""
    folder = tmp_path_factory.mktemp("flight_sql") / "lab.adb"
    with arraydb.connect(folder) as db:
        db.create("x", X, dims=["i", "j", "k"])
        db.folder = folder
        yield db


@pytest.fixture(scope="module")
def server(db):
    with serving(db.folder, "--memory-limit", "256MB") as server:
        yield server


@pytest.fixture
def adbc(server):
    with driver(server) as connection:
        yield connection


@pytest.fixture
def cursor(adbc):
    with adbc.cursor() as cursor:
        yield cursor


@pytest.fixture
def client(server):
    with flight.connect(server.url) as client:
        yield client


def fetched(client, server, descriptor):
    info = client.get_flight_info(descriptor, bearer(server))
    table = client.do_get(info.endpoints[0].ticket, bearer(server)).read_all()
    assert table.schema == info.schema
    return table


def test_queries_with_parameters(cursor):
    assert cursor.execute("SELECT k, v FROM x WHERE i = ? AND j = ?", [2, 1]).fetchall() == [(0, 24.0), (1, 30.0)]
    values = ("it's", None, True, datetime.date(2024, 2, 29), datetime.datetime(2024, 1, 2, 3, 4, 5))
    assert cursor.execute("SELECT ?, ?, ?, ?, ?", values).fetchall() == [values]
    product = cursor.execute("SELECT v FROM TTV(x, ?, mode => 'k')", [[1.0, -2.0]]).fetch_arrow_table()
    assert product["v"].to_pylist() == (X @ [1, -2]).ravel().tolist()
    assert cursor.execute("SELECT $a - $b", pa.record_batch({"b": [1, 2], "a": [10, 20]})).fetchall() == [(9,), (18,)]
    assert cursor.execute("FROM x WHERE v < 0").fetch_arrow_table().schema.names == ["i", "j", "k", "v"]
    assert len(cursor.adbc_prepare("SELECT ?, '?' FROM x[?] -- ?")) == 2


def test_pandas(adbc):
    assert pd.DataFrame({"a": [1.5, 2.5]}).to_sql("frame", adbc, index=False) == 2
    assert pd.read_sql("FROM frame WHERE a > 2", adbc).to_dict("list") == {"row": [1], "a": [2.5]}


def test_a_model_is_created(cursor, db):
    cursor.execute("CREATE MODEL m AS CP(x, rank => ?)", [1])
    assert db["m"].fit == pytest.approx(1) and len(cursor.execute("FROM m.factor_i").fetchall()) == 3


def test_a_write_runs_once_for_each_row_of_parameters(cursor, db, server, client):
    cursor.execute("CREATE ARRAY w <v: double> [i=0:9]")
    cursor.executemany("INSERT INTO w VALUES (?, ?)", [(0, 1.0), (1, None), (2, 3.0)])
    assert cursor.rowcount == 3
    cursor.execute("UPDATE w SET v = v + 1")
    assert cursor.rowcount == -1
    assert cursor.execute("UPDATE w SET v = v * ?; FROM w", [2]).fetchall() == [(0, 4.0), (1, None), (2, 8.0)]
    update = command("CommandStatementUpdate", "INSERT INTO w VALUES (5, 1), (6, 1)")
    writer, answers = client.do_put(update, pa.schema([]), bearer(server))
    with writer:
        writer.done_writing()
        assert answers.read().to_pybytes() == field(1, 2)
    assert fetched(client, server, command("CommandStatementQuery", "DELETE FROM w WHERE i = 0")).shape == (0, 0)
    assert db["w"].version == 6


def test_refusals(cursor, server, tmp_path):
    for text, parameters, cause in [
        (f"COPY x TO '{tmp_path}/x.npy'", None, "shares no files"),
        ("FROM ?", [f"{tmp_path}/x.npy"], "shares no files"),
        ("SET memory_limit = '1TB'", None, "memory_limit"),
        ("SELEC 1", None, "line 1"),
        ("SELECT ?, ?", [1], "takes 2 parameters"),
        ("SELECT ? + 1", None, "has no value"),
        ("SELECT ?", ["a" * (5 << 20)], "4 MiB"),
        ("SELECT CAST(v * 100 AS int8) FROM x", None, "int8"),
    ]:
        with pytest.raises((Error, pa.ArrowException, OSError), match=cause):
            cursor.execute(text, parameters).fetchall()
    assert not list(tmp_path.iterdir())
    stranger = Running(server.url, "wrong", None, None)
    with pytest.raises(Error, match="token is wrong"), driver(stranger) as other, other.cursor() as refused:
        refused.execute("FROM x")


def test_the_catalog(adbc, db, server, client):
    name = 'odd "name"; %'
    db[name], db["fitted"] = np.arange(3, dtype="int16"), arraydb.cp(X, rank=1)
    (catalog,) = adbc.adbc_get_objects().read_all().to_pylist()
    tables = {each["table_name"]: each for each in catalog["catalog_db_schemas"][0]["db_schema_tables"]}
    assert set(tables) == set(db) and [tables[each]["table_type"] for each in ("x", "fitted")] == ["TABLE", "MODEL"]
    assert [each["column_name"] for each in tables["x"]["table_columns"]] == ["i", "j", "k", "v"]
    assert adbc.adbc_get_table_schema(name) == pa.schema({"d0": pa.int64(), "v": pa.int16()})
    assert (
        adbc.adbc_get_table_types() == ["MODEL", "TABLE", "VIEW"] and adbc.adbc_get_info()["vendor_name"] == "arraydb"
    )

    def names(*filters):
        return fetched(client, server, command("CommandGetTables", *filters))["table_name"].to_pylist()

    assert names("", "%", "_") == sorted(each for each in db if len(each) == 1) and names("", "", "f%d") == ["fitted"]
    assert names("other") == names("", "main") == names("", "", "x", "MODEL") == []
    info = fetched(client, server, command("CommandGetSqlInfo", 3))
    assert info.to_pylist() == [{"info_name": 3, "value": False}]


@pytest.mark.parametrize("columns", [["site", "day", "mm"], ["day", "mm"], ["site"]], ids="-".join)
def test_ingest_keeps_every_row(cursor, db, columns):
    name, table = f'"; {columns}', RAIN.select(columns)

    def stored():
        return db.sql("FROM ?", [db[name]]).to_arrow().select(columns).to_pylist()

    with pytest.raises(Error, match="no array"):
        cursor.adbc_ingest(name, table, "append")
    for times, mode in enumerate(["create_append", "append", "create_append"], 1):
        assert cursor.adbc_ingest(name, table, mode) == 3 and stored() == table.to_pylist() * times
    with pytest.raises(Error, match="already exists"):
        cursor.adbc_ingest(name, table, "create")
    with pytest.raises(Error, match="no place for the column 'more'"):
        cursor.adbc_ingest(name, table.append_column("more", [[1, 2, 3]]), "append")
    assert cursor.adbc_ingest(name, table[:2], "replace") == 2 and stored() == table[:2].to_pylist()


def test_ingest_takes_dims_from_options_or_from_the_array(cursor, db, server, client):
    cursor.adbc_ingest(
        "rain", RAIN.replace_schema_metadata({"arraydb.dims": '["site", "day"]', "arraydb.default": "0"})
    )
    cursor.adbc_ingest("rain", pa.table({"mm": [7], "day": [2], "site": ["c"]}), "append")
    assert db.sql("FROM rain").fetchall() == [("a", 1, None), ("b", 0, 5), ("b", 1, 2), ("c", 2, 7)]
    with pytest.raises(Error, match="already has the cell"):
        cursor.adbc_ingest("rain", RAIN, "append")
    cursor.adbc_ingest("rain", RAIN, "replace")
    assert db["rain"].dims == ("site", "day") and db["rain"][0, 0] == 0
    for key, value in {"arraydb.dims": "site, day", "arraydb.replace": "true"}.items():
        with pytest.raises(Error, match=r"JSON|no option"):
            cursor.adbc_ingest("unmade", RAIN.replace_schema_metadata({key: value}))
    with pytest.raises(Error, match="temporary"):
        cursor.adbc_ingest("unmade", RAIN, temporary=True)

    options = b"".join(field(1000, field(1, k) + field(2, v)) for k, v in [("dims", '"day"'), ("aggregate", '"sum"')])
    rows = pa.table({"day": [0, 1, 1], "n": [1, 2, 3]})
    ingest = command("CommandStatementIngest", CREATE_OR_FAIL, "sums", more=options)
    with client.do_put(ingest, rows.schema, bearer(server))[0] as writer:
        writer.write_table(rows)
    assert db["sums"][:].tolist() == [1, 5]


def test_appends_at_the_same_time_lose_no_row(server, db):
    def append(number):
        with driver(server) as adbc, adbc.cursor() as cursor:
            for _ in range(3):
                cursor.adbc_ingest("together", pa.table({"n": [number] * 10}), "create_append")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(4)))
    assert np.bincount(db["together"][:]).tolist() == [30] * 4


KILLED = """
import os, sys, types, pyarrow as pa, pyarrow.flight
from driving import *
server, rows = types.SimpleNamespace(token=sys.argv[2]), pa.table({"n": range(1 << 21)})
client = pa.flight.connect(sys.argv[1])
ingest = command("CommandStatementIngest", field(1, 1) + field(2, 1), "killed")
writer, _ = client.do_put(ingest, rows.schema, bearer(server))
writer.write_table(rows, 1 << 16)
os.kill(os.getpid(), 9)
"""


def test_a_broken_upload_stores_nothing(tmp_path):
    batch = pa.record_batch({"n": np.arange(1 << 17)})

    def rows(fail):
        yield from [batch] * 16  # More than gRPC buffers, so the server is reading by then.
        fail()
        yield batch

    with serving(tmp_path / "lab.adb") as server:
        program = [sys.executable, "-c", KILLED, server.url, server.token]
        assert subprocess.run(program, cwd=Path(__file__).parent.parent).returncode == -9
        with driver(server) as adbc, adbc.cursor() as cursor:
            for fail, cause in [(lambda: 1 / 0, "division by zero"), (cursor.adbc_cancel, "CANCELLED")]:
                with pytest.raises(Error, match=cause):
                    cursor.adbc_ingest("failed", pa.RecordBatchReader.from_batches(batch.schema, rows(fail)))
            assert cursor.execute("SELECT 2").fetchall() == [(2,)]
        wait_for(lambda: server.log().count("broken off") == 3)
    with arraydb.connect(tmp_path / "lab.adb") as db:
        assert list(db) == []


def test_batches_are_of_1_to_4_mib(client, server):
    query = command("CommandStatementQuery", "FROM build(<v: double> [i=0:999; j=0:999], i + j)")
    table = fetched(client, server, query)
    assert table["v"].to_numpy().sum() == 999e6
    assert all(1 << 20 <= each.nbytes <= 4 << 20 for each in table.to_batches()[:-1])
    texts = [pa.record_batch({"t": ["a" * size] * count}) for size, count in [(9, 1), (1000, 500), (1 << 20, 20)]]
    assert [len(each) for each in resized(texts[:2] * 2)] == [1002]
    assert all(each.nbytes <= 4 << 20 for each in resized(texts)) and sum(map(len, resized(texts))) == 521
    with pytest.raises(arraydb.LimitError, match="16 MiB"):
        list(resized([pa.record_batch({"t": ["a" * (16 << 20)]})]))


def test_a_ticket_is_one_connection_s_snapshot_and_is_used_once(client, server, db):
    db["changing"] = [1.0]
    ticket = (
        client.get_flight_info(command("CommandStatementQuery", "FROM changing"), bearer(server)).endpoints[0].ticket
    )
    db["changing"] = [2.0]
    with flight.connect(server.url) as other, pytest.raises(KeyError, match="another connection"):
        other.do_get(ticket, bearer(server)).read_all()
    assert client.do_get(ticket, bearer(server)).read_all()["v"].to_pylist() == [1.0]
    with pytest.raises(KeyError, match="was used"):
        client.do_get(ticket, bearer(server)).read_all()
    assert server.log().count("FROM changing") == 1


def test_each_connection_has_its_own_settings(cursor, server):
    cursor.execute("SET seed = 7")
    with driver(server) as adbc, adbc.cursor() as other:
        assert [dict(each.execute("SHOW SETTINGS").fetchall())["seed"] for each in (cursor, other)] == ["7", "0"]


def test_cancelling_a_call_stops_its_work(cursor, server, db):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(cursor.execute, f"CREATE ARRAY never AS {ENDLESS}")
        wait_for(lambda: "never" in server.log())
        cursor.adbc_cancel()
        with pytest.raises(Error, match="CANCELLED"):
            running.result()
    assert cursor.execute("SELECT 1").fetchall() == [(1,)] and "never" not in db


def test_cancel_flight_info(client, server):
    def cancel(info):
        (answer,) = client.do_action(("CancelFlightInfo", field(1, info.serialize())), bearer(server))
        return answer.body.to_pybytes()

    waiting, running = (client.get_flight_info(command("CommandStatementQuery", ENDLESS), bearer(server)) for _ in "ab")
    assert cancel(waiting) == field(1, 1) and cancel(waiting) == field(1, 3)
    reader = client.do_get(running.endpoints[0].ticket, bearer(server))
    assert cancel(running) == field(1, 1)
    with pytest.raises(flight.FlightServerError, match="cancelled"):
        reader.read_all()
    assert fetched(client, server, command("CommandStatementQuery", "SELECT 1")).num_rows == 1


def test_sessions_and_their_handles_are_bounded_and_expire(monkeypatch):
    monkeypatch.setattr(sessions, "MOST_SESSIONS", 2)
    known = sessions.DriverSessions(lambda peer: arraydb.connect())
    with known.of("a") as first:
        statement = first.statements.add(Statement("SELECT 1"))
        oldest, *_, ticket = (first.tickets.add(ResultStream.of(RAIN)) for _ in range(sessions.MOST_TICKETS + 1))
        assert first.tickets.pop(oldest) is None and first.tickets.get(ticket)
        known.expire(time.monotonic() + sessions.TICKET_SECONDS)
        assert first.tickets.pop(ticket) is None and first.statements.get(statement)
        with known.of("b") as second, pytest.raises(arraydb.LimitError), known.of("c"):
            pass
        with known.of("c") as third:
            assert second.connection.engine.closed
        known.expire(time.monotonic() + sessions.SESSION_SECONDS)
        assert third.connection.engine.closed and not first.connection.engine.closed
        with pytest.raises(arraydb.NotFoundError, match="expired"):
            first.statements.get(statement)
    known.close()
    assert first.connection.engine.closed


def test_zones_and_durations_go_both_ways(cursor):
    given = pa.table({"t": pa.array([0], pa.timestamp("us", "Asia/Tokyo")), "lag": pa.array([-5], pa.duration("us"))})
    cursor.execute("SELECT ? AS t, ? AS lag", given.to_batches()[0])
    assert cursor.fetch_arrow_table() == given


def test_preparing_gives_the_types_of_the_parameters_and_the_columns(cursor):
    cursor.execute("CREATE OR REPLACE TABLE visits (who text, day date, n int)")
    text = "SELECT who, n * ? AS more FROM visits WHERE day BETWEEN ? AND ? AND who <> lower(?) LIMIT ?"
    assert cursor.adbc_prepare(text).types == [pa.float64(), pa.date32(), pa.date32(), pa.null(), pa.int64()]
    assert cursor.adbc_prepare("INSERT INTO visits (n, who) VALUES (?, ?)").types == [pa.int32(), pa.string()]
    for query in ("SELECT i, avg(v) FROM x WHERE j = ? GROUP BY i", "SELECT who FROM visits UNION SELECT ?::text"):
        cursor.adbc_prepare(query)
        promised = cursor.adbc_statement.execute_schema()
        assert pa.schema(promised) == cursor.execute(query, [1]).fetch_arrow_table().schema


@pytest.mark.parametrize(("text", "status"), [("FROM nothing", "NOT_FOUND"), ("SELECT 1 +", "INVALID_ARGUMENT")])
def test_an_error_has_its_status_and_no_traceback(cursor, text, status):
    with pytest.raises(Error, match=status) as raised:
        cursor.execute(text)
    assert ".py" not in str(raised.value)


def test_a_driver_has_transactions_only_by_begin(server, db, cursor):
    cursor.execute("CREATE OR REPLACE TABLE log (n int)")
    for end, count in (("ROLLBACK", 0), ("COMMIT", 1)):
        cursor.execute("BEGIN")
        cursor.execute("INSERT INTO log VALUES (1)")
        assert cursor.execute("FROM log").fetchall() == [(1,)] and not db["log"].fetchall()
        cursor.execute(end)
        assert len(db["log"].fetchall()) == count


def test_ingest_makes_a_table_of_rows_that_no_array_can_hold(db, cursor):
    names = pa.table({"name": ["a", None], "n": [1, 2]})
    cursor.adbc_ingest("names", names)
    cursor.adbc_ingest("names", names.select(["n", "name"]), mode="append")
    assert db["names"].fetchall() == [("a", 1), (None, 2)] * 2


def test_an_idle_transaction_is_undone_and_its_driver_is_told(tmp_path):
    known = sessions.DriverSessions(lambda peer: arraydb.connect(tmp_path / "db"))
    with known.of("a") as session:
        session.connection.sql("BEGIN; CREATE TABLE t (n int)")
    known.expire(time.monotonic() + 2 * sessions.SESSION_SECONDS)
    with known.of("a") as session, pytest.raises(arraydb.QueryError, match="idle for ten minutes"):
        session.connection.sql("CREATE TABLE u (n int)")
    known.close()
