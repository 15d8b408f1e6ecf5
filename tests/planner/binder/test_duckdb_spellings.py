"""Less common ways to write DuckDB's SQL, and correlated subqueries in UPDATE and DELETE."""

from datetime import UTC, datetime

import duckdb
import numpy as np
import pandas as pd
import pytest

from arraydb import QueryError
from arraydb.language.tolerant_scanner import is_finished
from arraydb_operators.relational.tables import stored

pytestmark = pytest.mark.served_too


@pytest.fixture
def db(db, monkeypatch):
    monkeypatch.setattr(stored, "_GROUP_ROWS", 7)
    db.sql("""
        CREATE TABLE t AS SELECT i AS id, 'g' || i % 3 AS g, nullif(i * i % 11, 4) / 2 AS v, 2000000000::int AS big
            FROM range(30) AS r(i);
        CREATE ARRAY a (chunks [3, 2]) AS SELECT 'x' || i AS s, v FROM build(<v: double> [i=2:9; j=-1:1], i * j);
    """)
    return db


@pytest.fixture
def theirs(db):
    connection = duckdb.connect()
    for name in "ta":
        connection.from_arrow(db.sql(f"FROM {name}").to_arrow()).create(name)
    return connection


def rows(db, text, *parameters):
    return db.sql(text, parameters).fetchall()


@pytest.mark.parametrize(
    "text",
    [
        "TABLE t",
        "TABLE a ORDER BY v, i, j LIMIT 3",
        "WITH q AS (TABLE t UNION ALL TABLE t) SELECT count(*) FROM q JOIN (TABLE a) AS b ON id < i",
        "SELECT main.t.id FROM main.t JOIN main.a ON t.id = a.i ORDER BY 1",
        "WITH t AS (SELECT 1) SELECT count(*) FROM main.t",
        "SELECT $$it's; (a$$, $x$ $$ -- \n$x$, $$$$, '$$', $$/*$$ /* $$ */",
        "SELECT $$it's$$ UNION SELECT $q$'); \\\"$q$ ORDER BY 1",
        "SELECT localtime, current_date FROM (SELECT 5 AS localtime, 6 AS current_date) UNION ALL SELECT 1, 2",
        "SELECT i, j, sum(v) OVER u, (max(v) OVER w) FROM a "
        "WINDOW u AS (PARTITION BY j), w AS (PARTITION BY j ORDER BY i ROWS 1 PRECEDING) ORDER BY i, j",
    ],
)
def test_a_query_agrees_with_duckdb(db, theirs, text):
    assert rows(db, text) == theirs.sql(text).fetchall()


def test_a_named_window_stays_an_array(db):
    result = db.sql("SELECT sum(v) OVER w FROM a WINDOW w AS (PARTITION BY j ORDER BY i)")
    np.testing.assert_array_equal(result.to_numpy(), np.outer(range(2, 10), [-1, 0, 1]).cumsum(0))


def test_dollar_signs(db):
    assert db.sql("SELECT least($a,$b), $$$a$$", {"a": 2, "b": 1}).fetchall() == [(1, "$a")]
    assert is_finished("SELECT $$'$$;") and not is_finished("SELECT $$;")
    with pytest.raises(QueryError, match="column 8: this string is never closed"):
        db.sql("SELECT $tag$ 1; SELECT 2")


@pytest.mark.parametrize("source", ["a", "range(1)"])
def test_the_clock_is_read_once(db, source):
    before = datetime.now(UTC)
    words = "current_timestamp, now(), localtimestamp, current_date, today(), (SELECT max(now()) FROM a)"
    now, *others = db.sql(f"SELECT {words} FROM {source}").fetchone()
    assert before <= now <= datetime.now(UTC)
    assert others == [now, now.replace(tzinfo=None), now.date(), now.date(), now]


def test_describe_stands_for_a_table(db):
    assert rows(db, "FROM (DESCRIBE a)") == rows(db, "DESCRIBE a")
    both = "SELECT name FROM (DESCRIBE t) INTERSECT SELECT name FROM (DESCRIBE SELECT v FROM a)"
    assert rows(db, both) == [("v",)]


def test_bytes_are_a_blob(db):
    assert rows(db, "SELECT octet_length($1), hex($1), decode($2)", b"\0'\xff", "é".encode()) == [(3, "0027FF", "é")]


def test_columns_are_computed_as_int64(db):
    assert rows(db, "SELECT COLUMNS('big|v') * 1000 FROM t WHERE id = 1") == [(500, 2 * 10**12)]
    assert rows(db, "SELECT max(COLUMNS('big')) * 1000 FROM t") == [(2 * 10**12,)]


def test_an_aggregate_of_text_is_a_str(db):
    ((found,),) = rows(db, "SELECT max(s || ?) FROM a", "\0")
    assert type(found) is str and found == "x9\0"


def test_a_pivot_takes_a_function_of_a_model_calendar(db):
    db.sql("""CREATE ARRAY days AS build(<v: double> [time=0:58; site=0:1], time + site);
              ALTER ARRAY days SET LABELS OF time = TIMESTAMP_NOLEAP '2000-01-01' + INTERVAL (time) DAY""")
    for grouping in "GROUP BY site", "":
        found = rows(db, f"PIVOT days ON month(time) USING avg(v) {grouping} ORDER BY site")
        assert found == [(0, 15, 44.5), (1, 16, 45.5)]
    with pytest.raises(QueryError, match="timestamp_noleap; compute from it in a subquery"):
        db.sql("SELECT avg(v) OVER (ORDER BY time RANGE INTERVAL 1 DAY PRECEDING) FROM days")


def test_duckdbs_readers_are_ours(db, tmp_path):
    (csv := tmp_path / "a.txt").write_text("id;name\n1;x\n2;none\n")
    pd.DataFrame({"id": [2, 3]}).to_parquet(tmp_path / "b.parquet")
    names = f"read_csv('{csv}', delim = ';', header = true, nullstr = 'none')"
    assert rows(db, f"FROM {names}") == [(1, "x"), (2, None)]
    assert rows(db, f"SELECT id FROM read_parquet('{tmp_path}/*.parquet') EXCEPT SELECT id FROM {names}") == [(3,)]
    with pytest.raises(QueryError, match="no option 'quote'"):
        db.sql(f"FROM read_csv('{csv}', quote = '|')")


@pytest.mark.parametrize(
    "text",
    [
        "UPDATE t SET v = (SELECT avg(v) FROM t AS u WHERE u.g = t.g), id = -id WHERE v IS NULL",
        "DELETE FROM t WHERE id % 4 = 0; UPDATE t AS x SET g = (SELECT max(s) FROM a WHERE a.i = x.id) WHERE id > 4",
        "DELETE FROM t x WHERE EXISTS (FROM t WHERE t.v = x.v AND t.id < x.id)",
        "UPDATE a SET s = (SELECT g FROM t WHERE id = i * 4 + j), v = v + 1 WHERE j >= 0",
        "DELETE FROM a WHERE v > (SELECT avg(v) FROM a AS b WHERE b.j = a.j)",
        "UPDATE a SET s = (SELECT g FROM t WHERE id = i) WHERE EXISTS (FROM t WHERE id = i + 100)",
    ],
)
def test_a_correlated_change_agrees_with_duckdb(db, theirs, text):
    db.sql(text)
    theirs.sql(text)
    for query in "FROM t ORDER BY id", "FROM a ORDER BY i, j":
        assert rows(db, query) == theirs.sql(query).fetchall()


def test_explain_changes_nothing(db):
    plan = rows(db, "EXPLAIN DELETE FROM t WHERE EXISTS (FROM a WHERE a.i = t.id)")
    assert "the rows that change" in plan[0][0] and rows(db, "SELECT count(*) FROM t") == [(30,)]
