"""Formulas of a dimension that is too long to list give the same results as those of a short one, in little memory."""

import tracemalloc

import duckdb
import numpy as np
import pytest

import arraydb
from arraydb.runtime.settings import Settings
from arraydb_operators.expressions import chunk_skipping as ranges

JOINS = [
    "a JOIN b ON a.i = b.i * 2",
    "a JOIN b ON a.i * 3 - 1 = 70 - b.i * 2",
    "a JOIN b ON a.i // 2 = b.i",
    "a JOIN b ON a.i = b.i % 7",
    "a JOIN b ON a.i = b.i * b.i * b.i",
    "a JOIN b ON a.i / 2 = b.i",
    "a JOIN b ON a.i = b.i AND a.i % 3 <> 0",
    "a JOIN b ON a.i = b.i * 2 JOIN a AS c ON c.i = a.i // 3",
    "a JOIN b ON a.i = b.i * 2 WHERE b.i % 3 = 1",
    "a LEFT JOIN b ON a.i % 7 = b.i",
    "a LEFT JOIN b ON nullif(a.i % 7, 3) = b.i",
    "a LEFT JOIN b ON a.i = b.i * 4",
    "a LEFT JOIN b ON a.i = 20 - b.i / 2",
    "a JOIN (VALUES (1, 10), (4, 40)) AS b (i, v) ON a.i % 5 = b.i",
    "a JOIN (VALUES (6, 10), (14, 40), (15, 50)) AS b (i, v) ON a.i * 2 = b.i",
]
QUERIES = [
    *(f"SELECT a.i, b.i AS k, a.v, b.v AS w FROM {each}" for each in JOINS),
    *(f"SELECT count(*), sum(a.v * b.v), sum(b.i) FROM {each}" for each in JOINS),
    "SELECT b.i, sum(a.v) FROM a JOIN b ON a.i // 4 = b.i GROUP BY b.i",
    "FROM a WHERE i % 7 <> 0",
    "SELECT sum(v * i) FROM a WHERE i % 7 <> 0 AND i > 3",
    "SELECT i, v FROM a WHERE i % 2 = 0 ORDER BY v, i LIMIT 5",
    *(f"SELECT {key} AS k, sum(v), median(v) FROM a GROUP BY 1" for key in ("i // 2", "i % 7", "i * i", "i // 9 * 2")),
    "SELECT 'n' || (i % 3) AS k, count(*) FROM a GROUP BY 1",
    "SELECT nullif(i % 3, 1) AS k, count(*) FROM a GROUP BY 1",
    "SELECT i // 8 AS k, i % 2 AS odd, sum(v) FROM a GROUP BY 1, 2",
    "SELECT i, v - sum(v) OVER (PARTITION BY i // 6) FROM a",
]


@pytest.mark.parametrize("query", QUERIES)
def test_results_do_not_depend_on_listing(db, monkeypatch, query):
    reference = duckdb.connect()
    for name, low, high in ("a", -5, 60), ("b", -2, 44):
        db.sql(f"CREATE ARRAY {name} AS build(<v: int64> [i={low}:{high}:0:16], i * i % 11)")
        reference.sql(f"CREATE TABLE {name} AS SELECT i, i * i % 11 AS v FROM range({low}, {high + 1}) AS t (i)")
    listed = db.sql(query)
    monkeypatch.setattr(Settings, "listed_positions", 4)
    monkeypatch.setattr(ranges, "_FEW_POSITIONS", 4)
    monkeypatch.setattr(ranges, "_BATCH", 7)
    result = db.sql(query)
    assert sorted(result.fetchall(), key=repr) == sorted(reference.sql(query).fetchall(), key=repr)
    assert getattr(result, "shape", None) == getattr(listed, "shape", None)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT sum(a.v * b.v) FROM w AS a JOIN w AS b ON a.i = b.i * 2", 1_000_000),
        ("SELECT sum(b.v) FROM w AS a LEFT JOIN w AS b ON a.i % 7 = b.i", 2_000_000),
        ("SELECT sum(v) FROM w WHERE i % 4 <> 0", 1_500_000),
        ("SELECT max(n) FROM (SELECT i % 5, sum(v) AS n FROM w GROUP BY 1)", 400_000),
        ("aggregate(filter(w, i % 4 <> 0), sum(v))", 1_500_000),
        ("INSERT INTO w SELECT * FROM w; SELECT sum(v) FROM w", 2_000_000),
    ],
)
def test_a_long_dimension_is_not_listed(query, expected):
    with arraydb.connect(memory_limit="8MB") as db:
        db.create("w", np.ones(2_000_000, "i1"), dims=["i"])
        tracemalloc.start()
        try:
            assert db.sql(query).fetchall() == [(expected,)]
            assert tracemalloc.get_traced_memory()[1] < 12e6  # One list of the positions takes 16 MB.
        finally:
            tracemalloc.stop()


def test_a_key_that_cannot_be_searched_is_refused(db, monkeypatch):
    monkeypatch.setattr(Settings, "listed_positions", 4)
    db.sql("CREATE ARRAY a AS build(<v: int64> [i=0:10], i)")
    with pytest.raises(arraydb.LimitError, match="always rises or always falls"):
        db.sql("FROM a LEFT JOIN a AS b ON a.i = b.i * 7 % 11")
