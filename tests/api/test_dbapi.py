"""PEP 249, against sqlite3 where the two should agree."""

import datetime
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import arraydb
from arraydb import dbapi

ROWS = [(0, 1.5), (1, None), (2, -3.0), (3, 8.0), (4, 0.25)]


@pytest.fixture
def connection(tmp_path):
    with dbapi.connect(tmp_path / "test.adb", memory_limit="64MB") as connection:
        cursor = connection.cursor().execute("CREATE ARRAY x <v: double> [i=0:9]")
        cursor.executemany("INSERT INTO x VALUES (?, ?)", ROWS)
        connection.commit()
        yield connection


def test_fetching_agrees_with_sqlite(connection):
    def story(cursor):
        cursor.execute("SELECT i, v AS w FROM x WHERE i >= ? ORDER BY i", (0,))
        seen = [[(each[0], len(each)) for each in cursor.description], cursor.rowcount, cursor.fetchone()]
        seen += [cursor.fetchmany(), cursor.fetchmany(2), cursor.fetchall(), cursor.fetchone(), cursor.fetchmany(3)]
        cursor.arraysize = 3
        seen += [cursor.execute("SELECT i FROM x WHERE i <> $n ORDER BY i", {"n": 1}).fetchmany(), list(cursor)]
        return [*seen, cursor.execute("DELETE FROM x WHERE i = 0").description]

    with closing(sqlite3.connect(":memory:")) as other:
        other.execute("CREATE TABLE x (i, v)").executemany("INSERT INTO x VALUES (?, ?)", ROWS)
        assert story(connection.cursor()) == story(other.cursor())


def test_types_and_constructors(connection):
    values = [1, "a", dbapi.Date(2024, 2, 29), dbapi.TimestampFromTicks(86400.5)]
    cursor = connection.cursor().execute("SELECT ?, ?, ?, ?", values)
    codes = [each.type_code for each in cursor.description]
    assert codes == [dbapi.NUMBER, dbapi.STRING, dbapi.DATETIME, dbapi.DATETIME]
    assert codes[0] not in (dbapi.STRING, dbapi.BINARY, dbapi.ROWID) and (codes[0] != dbapi.NUMBER) is False
    assert cursor.fetchall() == [tuple(values)]
    assert dbapi.TimeFromTicks(86400.5) == datetime.datetime.fromtimestamp(86400.5).time()
    assert (dbapi.apilevel, dbapi.threadsafety, dbapi.paramstyle) == ("2.0", 2, "qmark")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("SELEC 1", dbapi.ProgrammingError),
        ("FROM nothing", dbapi.ProgrammingError),
        ("SELECT ?", dbapi.ProgrammingError),
        ("CREATE ARRAY x <v: double> [i=0:1]", dbapi.IntegrityError),
        ("INSERT INTO x VALUES (99, 1)", dbapi.DataError),
        ("FROM '/no/such/file.npy'", dbapi.OperationalError),
    ],
)
def test_errors_are_the_standard_ones_and_ours(connection, text, kind):
    with pytest.raises(kind) as raised:
        connection.cursor().execute(text)
    assert isinstance(raised.value, dbapi.DatabaseError) and isinstance(raised.value, arraydb.Error)


def test_there_are_no_rows_after_a_write_or_a_failure(connection):
    cursor = connection.cursor().execute("FROM x").execute("DELETE FROM x WHERE i = 9")
    with pytest.raises(dbapi.ProgrammingError, match="no rows"):
        cursor.fetchone()
    cursor.execute("SELECT CAST(v * 1000 AS int8) FROM x")
    with pytest.raises(dbapi.DataError):
        cursor.fetchall()
    with pytest.raises(dbapi.ProgrammingError, match="no rows"):
        cursor.fetchall()


def test_what_is_closed_cannot_be_used(connection):
    with connection.cursor() as closed:
        half_read = connection.cursor().execute("FROM x")
        half_read.fetchone()
    with pytest.raises(dbapi.InterfaceError):
        closed.execute("FROM x")
    connection.close()
    for use in (half_read.fetchone, connection.cursor, connection.commit):
        with pytest.raises(dbapi.InterfaceError):
            use()


@pytest.mark.filterwarnings("ignore:pandas only supports SQLAlchemy")
def test_pandas_reads_through_it(connection):
    frame = pd.read_sql("SELECT * FROM x WHERE v > ?", connection, params=[1])
    assert frame.to_dict("list") == {"i": [0, 3], "v": [1.5, 8.0]}
    with pytest.raises((pd.errors.DatabaseError, dbapi.ProgrammingError), match="no array or model 'y'"):
        pd.read_sql("FROM y", connection)
