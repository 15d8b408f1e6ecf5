"""Compiled aggregates against the same queries computed by NumPy."""

import subprocess
import sys

import numpy as np
import pytest

import arraydb
from arraydb_operators.relational.grouping import aggregated, block_folds

FUSED = [
    "SELECT sum(v * v), count(*) FROM x WHERE v < 0.5",
    "SELECT k, stddev(v + 1e9), var_pop(f), min(f), max(n) FROM x GROUP BY k",
    "SELECT i % 3 AS g, avg(v * cos(radians(j))) FROM x WHERE k % 2 = 0 AND (v > 0 OR n IS NULL) GROUP BY g",
    "SELECT j, sum(n), bool_or(n > 90), count(n) FROM x WHERE v BETWEEN -1 AND 1 GROUP BY j",
    "SELECT max(a) FROM (SELECT CASE WHEN n > 0 THEN round(v, 1) ELSE coalesce(v, f) ** 2 END AS a FROM x) WHERE a < 2",
    "regrid(x, 4, 3, 5, avg(v), stdev(f))",
    "regrid(transpose(x), 2, 1, 2, sum(n))",
    "SELECT sum(v) FROM x[::-1, 1:, ::3]",
    "SELECT j, avg(v) FROM x WHERE v > 100 GROUP BY j",
]
NOT_FUSED = [
    "SELECT sum(sin(v)) FROM x WHERE v < 0.5",
    "SELECT sum(n * n) FROM x WHERE v > 0",
    "SELECT count(*) FROM x WHERE random() < 2",
    "SELECT sum(v * (i * 4611686018427387904)) FROM x WHERE v < 9 AND i % 100 < 2",
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path, draw, shape = tmp_path_factory.mktemp("folds") / "db", np.random.default_rng(0), (40, 70, 90)
    with arraydb.connect(path) as db:
        db.create("r", draw.normal(size=shape), dims=["i", "j", "k"], chunks=(23, 40, 50))
        db.sql(
            "CREATE ARRAY x AS SELECT CASE WHEN v < 2 THEN v END AS v, v::FLOAT AS f,"
            " CASE WHEN v > -2 THEN (v * 40)::SMALLINT END AS n FROM r WHERE abs(v) > 0.01"
        )
    return path


@pytest.fixture
def chosen(monkeypatch):
    """Makes every array count as large, and lists how its aggregates were computed."""
    made = []
    monkeypatch.setattr(block_folds, "COMPILED_CELLS", 0)
    monkeypatch.setattr(aggregated, "block_folds", lambda *a: made.append(block_folds.block_folds(*a)) or made[-1])
    return made


def columns(path, query, threads=2):
    with arraydb.connect(path, threads=threads) as db:
        return np.array(db.sql(query).fetchall(), float)


@pytest.mark.parametrize("query", FUSED + NOT_FUSED)
def test_compiled_aggregates_agree_with_numpy(path, query, request):
    expected, chosen = columns(path, query), request.getfixturevalue("chosen")
    found = columns(path, query)
    np.testing.assert_allclose(found, expected, 1e-7 if "1e9" in query else 1e-11)
    np.testing.assert_array_equal(found, columns(path, query, threads=1))
    assert chosen and all(all(each._compiled.values()) for each in chosen)
    assert all((each.source.merged() is None) == (query in FUSED) for each in chosen)


def test_overflows_are_still_errors(db, chosen):
    db["big"] = np.full(40, 2**62)
    with pytest.raises(arraydb.DataError, match="a sum overflows int64"):
        db.sql("SELECT sum(v) FROM big").fetchall()
    with pytest.raises(arraydb.DataError, match="overflows int64; cast an operand"):
        db.sql("SELECT max(v + v) FROM big").fetchall()
    assert chosen


def test_an_infinity_that_the_filter_drops_does_no_harm(db, chosen):
    db["x"] = np.array([1, np.inf, 3, -np.inf, np.nan])
    assert db.sql("SELECT sum(v), variance(v) FROM x WHERE isfinite(v)").fetchall() == [(4, 2)]
    assert chosen


def test_a_small_array_does_not_load_llvm(path):
    program = f"import sys, arraydb; arraydb.connect(sys.argv[1]).sql({FUSED[0]!r}).fetchall(); print(*sys.modules)"
    assert "llvmlite" not in subprocess.check_output([sys.executable, "-c", program, path], text=True)
