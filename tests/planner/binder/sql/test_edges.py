"""What random queries do not reach: extreme values, odd joins, long dimensions and rarer spellings."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import arraydb

TABLE = "(VALUES (0, 'a'), (NULL, 'b'), (2, 'c')) t (j, g)"


@pytest.fixture
def small(db):
    db.create("x", np.arange(24.0).reshape(2, 3, 4), dims=["i", "j", "k"], chunks=(1, 2, 3))
    db.create("y", np.array([1.0, 2.0, 4.0]), dims=["j"])
    db.create("u", np.array([0, 2**63 + 1, 2**64 - 1], np.uint64), dims=["j"])
    db.create("s", np.array([2**53, 2**53 + 1, 2**63 - 1]), dims=["j"])
    db.create("f", np.array([0.5, 2, 3], np.float32), dims=["j"])
    return db


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(DISTINCT r) FROM (SELECT random() AS r FROM x GROUP BY i, k)",
        "SELECT count(DISTINCT r) FROM (SELECT random() AS r FROM x GROUP BY v)",
        "SELECT i, sum(v) AS v FROM x GROUP BY i HAVING v > 100 AND min(v) > 0",
        "SELECT k // 2 AS k FROM x GROUP BY k // 2 HAVING k > 0",
        "SELECT v AS j FROM (SELECT v FROM y) WHERE j > 1",
        "SELECT ALL 1 FROM y GROUP BY ALL LIMIT ALL",
        "SELECT coalesce(v, 0), greatest(v, 1) FROM u",
        "SELECT j FROM s WHERE v = '9007199254740993'",
        "SELECT v * 1e-50 > 0 FROM f WHERE v < 1e300",
        "SELECT * EXCLUDE (y.v) FROM x JOIN y USING (j)",
        "SELECT * EXCLUDE (j) FROM y RIGHT JOIN f USING (j)",
        "FROM y, (SELECT 2 AS m, 'a' AS g, NULL::int AS n)",
        "FROM y LEFT JOIN (SELECT max(v) AS m FROM x HAVING m < 0) ON true",
        "FROM y JOIN (VALUES (1), (2)) t (j) USING (j)",
        f"FROM y JOIN {TABLE} USING (j)",
        f"FROM y LEFT JOIN {TABLE} USING (j)",
        "SELECT x.k, y.v FROM x JOIN y ON x.k - 1 = y.j + 1",
        f"SELECT concat(g, j, '_'), left(g || 'xy', j), right(g || 'xy', -j), split_part('a_b', '_', j) FROM {TABLE}",
        "SELECT count_if(v > 3), any_value(i) FROM x GROUP BY i",
    ],
)
def test_agrees_with_duckdb(small, query):
    oracle = duckdb.connect()
    for name in "xyusf":
        oracle.register(name, small.sql(f"FROM {name}").to_arrow())
    assert sorted(small.sql(query), key=str) == sorted(oracle.execute(query).fetchall(), key=str)


@pytest.mark.parametrize(
    "formula",
    [
        "DATE '2000-01-01' + INTERVAL '1.5 days'",
        "DATE '2000-01-01' - INTERVAL 9999999999 DAY",
        "DATE '2000-01-01' + v",
        "'2000-01-01'::timestamp_ns + INTERVAL 400 YEAR",
        "round(v, -1)",
    ],
)
def test_nothing_wraps_or_rounds_silently(small, formula):
    with pytest.raises(arraydb.DataError):
        small.sql(f"SELECT {formula} FROM s").fetchall()


def test_a_single_distinct_count_is_stored(small):
    small["n"] = small.sql("SELECT count(DISTINCT v) FROM x")
    assert small.sql("FROM n").fetchall() == [(24,)]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT p.n * q.n FROM p JOIN q USING (i)", [0, 20, 0, 0]),
        ("SELECT p.n + q.n FROM p JOIN q USING (i)", [np.nan, 12, np.nan, np.nan]),
        ("SELECT p.n + coalesce(q.n, 0) FROM p LEFT JOIN q USING (i)", [1, 12, np.nan, np.nan]),
        ("SELECT p.n FROM p LEFT JOIN q USING (i)", [1, 2, 0, 0]),
    ],
)
def test_a_cell_that_one_side_has_is_not_silently_zero(db, query, expected):
    for name, rows in {"p": "(0, 1), (1, 2)", "q": "(1, 10), (2, 20)"}.items():
        db.sql(f"CREATE ARRAY {name} <n: int32 DEFAULT 0> [i=0:3]; INSERT INTO {name} VALUES {rows}")
    np.testing.assert_array_equal(db.sql(query).to_numpy(), expected)


def test_a_join_does_not_list_a_long_dimension(db):
    db.sql("CREATE ARRAY h <n: int32> [a=0:99999999999]; INSERT INTO h VALUES (1, 4), (7, 1), (99999999999, 6)")
    assert db.sql("SELECT p.n, q.n FROM h p JOIN h q ON p.a + 6 = q.a").fetchall() == [(4, 1)]
    table = "(VALUES (7, 2), (99999999999, 3)) t (a, z)"
    for sides in (f"h JOIN {table}", f"{table} JOIN h", f"{table} LEFT JOIN h"):
        assert db.sql(f"SELECT n, z FROM {sides} USING (a)").fetchall() == [(1, 2), (6, 3)]
    assert db.sql(f"SELECT n, z FROM h LEFT JOIN {table} USING (a)").fetchall() == [(4, None), (1, 2), (6, 3)]


def test_a_result_keeps_the_values_of_a_data_frame(db):
    frame = pd.DataFrame({"a": [1.0, 2.0]})
    result = db.sql("SELECT a FROM $frame", {"frame": frame})
    frame.iloc[0, 0] = 9
    assert result.fetchall() == [(1.0,), (2.0,)]


@pytest.mark.parametrize(
    "formula", ["round(4000000000000000000, -19)", "round(1.5::double, -400)", "round(15, -400)", "round(6e307, -309)"]
)
def test_rounding_to_more_digits_than_a_number_has(db, formula):
    assert db.sql(f"SELECT {formula}").fetchall() == duckdb.sql(f"SELECT {formula}").fetchall()


@pytest.mark.parametrize("year", [10**6, -(2**63) + 1, 2**63 - 1])
def test_a_year_never_wraps(db, year):
    with pytest.raises(arraydb.DataError, match="not a date"):
        db.sql("SELECT make_date(?, 1, 1)", [year]).fetchall()
