"""Stored tables, and INSERT ... ON CONFLICT."""

from datetime import date, datetime

import duckdb
import numpy as np
import pandas as pd
import pytest

import arraydb
from arraydb import ConflictError, DataError, QueryError
from arraydb_operators.relational.tables import stored
from arraydb_operators.runtime.run import Run
from arraydb_storage import BufferPool, Store, backup, check

pytestmark = pytest.mark.served_too


def rows(db, text, *parameters):
    return db.sql(text, parameters).fetchall()


@pytest.fixture
def db(db):
    db.sql("""
        CREATE TABLE t (name varchar(20), day date, seen timestamp, n int, x double);
        INSERT INTO t VALUES ('a', '2024-01-01', '2024-01-01 10:00', 1, 0.5), ('', NULL, NULL, NULL, NULL);
        INSERT INTO t (n, name) VALUES (3, 'é''; --')
    """)
    return db


FIRST = [("a", date(2024, 1, 1), datetime(2024, 1, 1, 10), 1, 0.5), ("", *[None] * 4), ("é'; --", None, None, 3, None)]


def test_a_table_keeps_its_rows_in_order_and_each_version(db):
    db.sql("UPDATE t SET name = upper(name), n = 6 // n WHERE n > 0; DELETE FROM t WHERE n IS NULL")
    assert rows(db, "SELECT name, n FROM t") == [("A", 6), ("É'; --", 2)]
    assert rows(db, "FROM t@3") == FIRST
    assert [each[2] for each in rows(db, "SHOW VERSIONS OF t")] == [0, 2, 3, 3, 2]
    db.sql("ALTER TABLE t RESTORE VERSION 3; VACUUM t KEEP 1; INSERT INTO t FROM t")
    assert db["t"].fetchall() == FIRST * 2
    db.sql("DELETE FROM t")
    assert rows(db, "SELECT count(*) FROM t") == [(0,)]


def test_names_and_metadata_change_without_the_rows(db):
    db.sql("ALTER TABLE t RENAME COLUMN n TO count; ALTER TABLE t SET METADATA (site 'B'); ALTER TABLE t RENAME TO u")
    assert rows(db, "SELECT count FROM u") == [(1,), (None,), (3,)]
    assert rows(db, "SHOW METADATA OF u") == [("site", "B")]
    assert rows(db, "SHOW TABLES") == [
        ("u", 5, "3", "<name: text, day: date, seen: timestamp, count: int32, x: float64>", "table")
    ]
    db.sql("DROP TABLE u")
    assert list(db) == []


def test_rows_without_dims_become_a_table(db, tmp_path):
    frame = pd.DataFrame({"item": ["p", None, "q"], "price": [1.5, np.nan, 2], "big": [2**62 + 1, 0, -1]})
    db["items"] = frame
    pd.testing.assert_frame_equal(db["items"].to_pandas(), frame)
    frame[["big", "item", "price"]].to_parquet(path := str(tmp_path / "items.parquet"))
    db.sql("COPY copied FROM ?", [path])
    with pytest.raises(ConflictError, match="append or replace"):
        db.sql("COPY items FROM ?", [path])
    db.sql("COPY items FROM ? (append)", [path])
    assert rows(db, "SELECT sum(price), max(big), count(item) FROM items") == [(7, 2**62 + 1, 4)]
    db.sql("CREATE ARRAY prices (dims ['item']) AS SELECT item, price FROM copied WHERE item IS NOT NULL")
    assert db["prices"][:].tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("INSERT INTO t (n) VALUES (1), (2.5)", DataError, "as 'n' needs"),
        ("INSERT INTO t (n) VALUES ('2.5')", DataError, "as 'n' needs"),
        ("INSERT INTO t (day) VALUES ('soon')", DataError, "cannot be cast"),
        ("INSERT INTO t (day) VALUES ('2020-01-01 10:00')", DataError, "as 'day' needs"),
        ("UPDATE t SET n = n * 1000000000000", DataError, "int32"),
        ("INSERT INTO t VALUES (1)", QueryError, "one value for each"),
        ("INSERT INTO t (n) VALUES (1) ON CONFLICT DO NOTHING", QueryError, "is a table"),
        ("CREATE TABLE t (a int)", ConflictError, "already exists"),
        ("CREATE TABLE u (a int, A text)", QueryError, "distinct names"),
        ("CREATE TABLE u (a int PRIMARY KEY)", QueryError, "no constraints"),
        ("CREATE TABLE u (a int, UNIQUE (a))", QueryError, "no constraints"),
        ("ALTER TABLE t RENAME COLUMN n TO x", QueryError, "distinct names"),
        ("SELECT * FROM CP(t, rank => 1)", QueryError, "table"),
    ],
)
def test_a_refused_statement_changes_nothing(db, text, error, message):
    with pytest.raises(error, match=message):
        db.sql(text).fetchall()
    assert list(db) == ["t"] and rows(db, "FROM t") == FIRST


def test_text_beside_a_number_stays_as_it_was_typed(db):
    db.sql("DELETE FROM t; INSERT INTO t (n, name) VALUES ('2.0', '007'), ('3', 8), (NULL, NULL), ('1e1', ?)", [1.5])
    assert rows(db, "SELECT n, name FROM t") == [(2, "007"), (3, "8"), (None, None), (10, "1.5")]


def test_a_transaction_covers_tables(db):
    db.sql("BEGIN; DELETE FROM t WHERE n = 1; INSERT INTO t (n) VALUES (9); CREATE TABLE u AS SELECT sum(n) FROM t")
    assert rows(db, "FROM u") == [(12,)]
    db.sql("ROLLBACK; BEGIN; INSERT INTO t (n) VALUES (7); INSERT INTO t (n) VALUES (8); COMMIT")
    assert list(db) == ["t"] and rows(db, "SELECT sum(n) FROM t") == [(19,)]


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_of_many_groups_agree_with_duckdb(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(stored, "_GROUP_ROWS", 700)
    monkeypatch.setattr(stored, "_CHUNK_BYTES", 1 << 12)
    monkeypatch.setattr(stored, "_INDEX_CHUNK_CELLS", 16)
    random, theirs = np.random.default_rng(seed), duckdb.connect()
    with arraydb.connect(tmp_path / "db", memory_limit="4MB") as db:
        for each in db, theirs:
            each.sql("CREATE TABLE t (i bigint, word text, x double)")
        for _ in range(25):
            count, low = random.choice([1, 30, 2500]), random.integers(2000)
            insert = f"INSERT INTO t SELECT i, repeat('ab', i % 9), i / 7 FROM range({count}) AS r(i) ORDER BY i"
            changes = [
                f"DELETE FROM t WHERE i BETWEEN {low} AND {low + count}",
                f"UPDATE t SET word = word || 'c', x = NULL WHERE i % 2000 = {low}",
                f"UPDATE t SET word = NULL, x = x + i WHERE i > {low}",
            ]
            text = random.choice([insert, insert, *changes])
            for each in db, theirs:
                each.sql(str(text))
            assert rows(db, "FROM t ORDER BY ALL") == theirs.sql("FROM t ORDER BY ALL").fetchall()
        expected = rows(db, "VACUUM t KEEP 1; FROM t")
    assert check(tmp_path / "db").ok and backup(tmp_path / "db", tmp_path / "copy").ok
    with arraydb.connect(tmp_path / "copy") as db:
        assert rows(db, "FROM t") == expected


@pytest.fixture
def counts(db):
    db.sql("""CREATE ARRAY counts (dims ['who', 'day'], default 0) AS
              FROM (VALUES ('a', DATE '2024-01-01', 1), ('b', DATE '2024-01-02', 2)) v(who, day, n)""")
    return db


@pytest.mark.parametrize(
    ("clause", "expected"),
    [
        ("DO UPDATE SET n = n + excluded.n", [11, 22]),
        ("(day, who) DO UPDATE SET n = counts.n * excluded.n + day(day)", [11, 42]),
        ("DO UPDATE SET n = excluded.n WHERE n > 1", [1, 20]),
        ("DO UPDATE SET n = 0 WHERE excluded.who = 'a'", [0, 2]),
        ("DO NOTHING", [1, 2]),
    ],
)
def test_on_conflict_combines_only_the_cells_that_exist(counts, clause, expected):
    new = "('a', '2024-01-01', 10), ('b', '2024-01-02', 20), ('a', '2024-01-02', 30), ('c', '2024-01-03', 40)"
    counts.sql(f"INSERT INTO counts VALUES {new} ON CONFLICT {clause}")
    assert counts["counts"][:].tolist() == [[expected[0], 30, 0], [0, expected[1], 0], [0, 0, 40]]


def test_on_conflict_takes_a_dense_region_and_an_empty_array(db):
    db.sql("CREATE ARRAY a <v: double> [i=0:*]")
    for source in ("build(<v: double> [i=0:4], i)", "build(<v: double> [i=3:6], 10)"):
        db.sql(f"INSERT INTO a FROM {source} ON CONFLICT DO UPDATE SET v = v + excluded.v + i / 10")
    db.sql("INSERT OR IGNORE INTO a VALUES (0, 5), (7, 5)")
    assert db["a"][:].tolist() == [0, 1, 2, 13.3, 14.4, 10, 10, 5]
    with pytest.raises(DataError, match="two new rows"):
        db.sql("INSERT INTO a VALUES (0, 1), (0, 2) ON CONFLICT DO UPDATE SET v = v + excluded.v")
    with pytest.raises(QueryError, match="all the dimensions"):
        db.sql("INSERT INTO a VALUES (0, 1) ON CONFLICT (v) DO NOTHING")


@pytest.mark.parametrize("limit", ["4MB", "1GB"])
def test_groups_with_and_without_dictionaries_read_alike(db, limit):
    db.sql(f"SET memory_limit = '{limit}'")
    theirs = duckdb.connect()
    for text in (
        "CREATE TABLE u AS SELECT i, nullif(i % 200 - 100, 7) AS n, nullif('w' || (i % 5), 'w3') AS word, "
        "NULL::text AS nothing FROM range(30000) AS r(i)",
        "INSERT INTO u SELECT i, i << 40, 'only ' || i, '' FROM range(30000, 45000) AS r(i)",
        "INSERT INTO u VALUES (45000, NULL, 'w1', 'x')",
        "UPDATE u SET n = 40000, word = 'new' WHERE i % 1000 = 0",
        "DELETE FROM u WHERE word = 'w2'",
    ):
        db.sql(text)
        theirs.sql(text)
    for text in (
        "FROM u",
        "SELECT word, nothing, count(*), sum(n % 1000) FROM u WHERE i < 30010 GROUP BY ALL ORDER BY ALL",
        "SELECT i, upper(word) FROM u WHERE word IS NULL OR word > 'w1' ORDER BY word DESC, i LIMIT 9000",
        "SELECT count(*) FROM u AS a JOIN u AS b ON a.i = b.i + 5 AND a.word = b.word",
    ):
        assert rows(db, text) == theirs.sql(text).fetchall()
    db.sql("DELETE FROM u WHERE word IS NULL; CREATE ARRAY counts (dims ['word'], aggregate 'count') AS FROM u")
    expected = theirs.sql("SELECT word, count(*) FROM u WHERE word NOTNULL GROUP BY word ORDER BY word").fetchall()
    assert rows(db, "FROM counts") == expected


def test_text_that_repeats_is_stored_once_and_its_group_stays_closed(tmp_path):
    with arraydb.connect(tmp_path / "own") as db:
        db.sql("CREATE TABLE u AS SELECT repeat('x', 1000) AS word FROM range(2000); INSERT INTO u VALUES ('y')")
    table = stored.StoredTable(Store(tmp_path / "own").snapshot("u"), ["text"])
    index = table.index(Run(BufferPool(10**8).reserve("lru")))
    assert index[:, 0].tolist() == [2000, 1] and index[0, 1] < 10_000
