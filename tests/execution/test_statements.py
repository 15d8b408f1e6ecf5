import errno
import os

import numpy as np
import pytest

import arraydb
from textbook import g


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("i / 2", [-1, -0.5, 0, 0.5, 1]),
        ("i // 2", [-1, 0, 0, 0, 1]),
        ("i % 2", [0, -1, 0, 1, 0]),
        ("4 % i", [0, 0, None, 0, 0]),
        ("round(i / 2)", [-1, -1, 0, 1, 1]),
        ("2 ** i", [0.25, 0.5, 1, 2, 4]),
        ("(i > 0) + (i BETWEEN -1 AND 1)", [0, 1, 1, 2, 1]),
        ("i > 0 OR NULL", [None, None, None, 1, 1]),
        ("NOT (i > 0 AND NULL)", [1, 1, 1, None, None]),
        ("CASE I WHEN 0 THEN 5 WHEN 1 THEN 6 ELSE greatest(i, -1, NULL) END", [-1, -1, 5, 6, 2]),
        ("log(100) * abs(i) + cos(pi()) + $c", [5, 3, 1, 3, 5]),
    ],
)
def test_formulas(db, formula, expected):
    assert [v for _, v in db.sql(f"FROM build(<v: double> [i=-2:2], {formula})", {"c": 2})] == expected


def test_random_depends_on_the_seed_and_not_on_chunks(db):
    def draw(chunk):
        return db.sql(f"FROM build(<v: double> [i=0:299:0:{chunk}; j=0:299], random())").to_numpy()

    first, second = draw(7), draw(7)
    db.sql("SET seed = 0")
    np.testing.assert_array_equal(draw(300), first)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.02
    assert np.histogram(first, 10, (0, 1))[0].tolist() == pytest.approx([9000] * 10, rel=0.05)
    assert np.linalg.svd(first - 0.5).S[0] < 10.5  # No structure: a random matrix gives 2 sqrt(300 / 12).


def test_show_describe_set_and_drop(db):
    db.create("x", g(4, 5), dims=["i", "j"], chunks=[2, 5])[0] = 1
    db.sql("CREATE MODEL m AS TUCKER(x, rank => [2, 2]); CREATE MODEL IF NOT EXISTS m AS CP(x, rank => 1)")
    assert db.sql("SHOW ARRAYS").fetchall() == [("x", 2, "4 x 5", "<v: float64> [i=0:3:0:2; j=0:4:0:5]")]
    assert db.sql("SHOW MODELS").fetchall() == [("m", 1, "tucker", "2, 2", "x@2", db["m"].fit, True, False)]
    assert db.sql("SHOW VERSIONS OF x").to_numpy()["version"].tolist() == [1, 2]
    assert db.sql("DESCRIBE x").fetchall()[0] == ("i", "dimension", "int64", "0:3", "2", "")
    assert {"ranks", "compression_ratio", "rms_error"} < set(dict(db.sql("DESCRIBE m").fetchall()))
    settings = db.sql("SET memory_limit = '2.5MB'; SET buffer_policy TO lru; SHOW SETTINGS").fetchall()
    assert {("memory_limit", "2.5 MB"), ("buffer_policy", "lru")} < set(settings)
    db.sql("DROP MODEL m; DROP ARRAY X; DROP ARRAY IF EXISTS x; VACUUM")
    assert db.sql("SHOW MODELS").to_arrow().num_rows == 0 and list(db) == []


def test_explain_draws_the_tree_and_runs_nothing_until_analyze(db):
    db.create("x", g(100, 100, 100), dims=["i", "j", "k"])
    statement = "CREATE MODEL m AS CP(x, rank => 10, method => 'als', tree => 'balanced', max_iter => 2)"
    text = repr(db.sql(f"EXPLAIN {statement}"))
    assert "└─ {j, k} by i" in text and "operations per sweep: 22,503,000 (flat tree: 33,300,000, 1.48x)" in text
    assert "expected reads: 8 MB at first" in text and "peak memory" in text and "m" not in db
    text = repr(db.sql(f"EXPLAIN ANALYZE {statement}"))
    assert "bytes_read: 8 MB" in text and "iterations: 2" in text and "m" in db


@pytest.mark.parametrize(
    ("statement", "kind", "message"),
    [
        ("FROM y", arraydb.NotFoundError, "no array or model 'y'"),
        ("FROM x@7", arraydb.NotFoundError, "no version 7"),
        ("FROM x[9]", arraydb.PositionError, "index 9 is outside 'i'"),
        ("FROM x[0, 0, 0, 0]", arraydb.PositionError, "too many"),
        ("FROM x[::0]", arraydb.PositionError, "step cannot be 0"),
        ("FROM x[0.5]", arraydb.PositionError, "whole number"),
        ("FROM x.core", arraydb.QueryError, "only a model has parts"),
        ("FROM m.factor_tiem", arraydb.NotFoundError, "did you mean 'factor_time'"),
        (
            "FROM TTV(x, [1, 2], mode => 'tiem')",
            arraydb.QueryError,
            "TTV: x has no dimension 'tiem'; did you mean 'time'",
        ),
        ("FROM TTV(x, [1, 2], mode => 1)", arraydb.QueryError, "'j' needs a vector of 3 cells"),
        ("FROM TTM(x, m.factor_j, mode => 1)", arraydb.QueryError, "try transpose => true"),
        ("FROM TTM(x, [[1, 2], [3]], mode => 0)", arraydb.DataError, "rows differ"),
        ("FROM TTM(x, m, mode => 0)", arraydb.QueryError, "m is a model, not an array"),
        ("FROM TTM(x, [[1, 2]])", arraydb.QueryError, "mode is required"),
        ("FROM MTTKRP(x, [m.factor_i, m.factor_i, m.factor_time], mode => 0)", arraydb.QueryError, "'j' must be 3 x 1"),
        ("FROM TUKCER(x)", arraydb.QueryError, "did you mean 'TUCKER'"),
        ("FROM RECONSTRUCT(x)", arraydb.QueryError, "x is not a model"),
        ("FROM CP(x, 3)", arraydb.QueryError, "takes 1 argument"),
        ("FROM CP($x, rank => 1)", arraydb.QueryError, r"\$x has no value"),
        (
            "CREATE MODEL n AS CP(x, rnak => 2)",
            arraydb.QueryError,
            "CP: there is no option 'rnak'; did you mean 'rank'",
        ),
        ("CREATE MODEL n AS CP(x, rank => 0)", arraydb.QueryError, "rank must be a whole number of at least 1, not 0"),
        ("CREATE MODEL n AS CP(x, rank => 1, tree => 'oak')", arraydb.QueryError, "'balanced' or 'flat', not 'oak'"),
        ("CREATE MODEL n AS CP(x, rank => 10000000)", arraydb.LimitError, "too small for the factors"),
        ("CREATE MODEL n AS CP(x, rank => 2, init => m)", arraydb.QueryError, "must be 2 x 2"),
        ("CREATE MODEL n AS CP(x[0:0], rank => 1)", arraydb.QueryError, "no cells"),
        ("CREATE MODEL n AS TUCKER(x, rank => [5, 5, 5])", arraydb.QueryError, r"\('i'\) allows a rank of at most 2"),
        ("CREATE MODEL n AS TUCKER(x, rank => 1, error => 0.1)", arraydb.QueryError, "either rank"),
        ("CREATE MODEL n AS x", arraydb.QueryError, "needs CP, TUCKER or a model"),
        ("CREATE MODEL m AS CP(x, rank => 1)", arraydb.ConflictError, "already exists"),
        ("CREATE OR REPLACE ARRAY m AS x", arraydb.ConflictError, "model 'm' already exists"),
        ("CREATE ARRAY n (chunks [1]) AS x", arraydb.QueryError, "chunks needs 3"),
        ("CREATE ARRAY n AS build(<v: int8> [i=0:999], i)", arraydb.DataError, "128 cannot be cast to int8"),
        ("CREATE ARRAY n AS build(<v: double> [i=0:9], i * 4611686018427387904)", arraydb.DataError, "overflows"),
        ("CREATE ARRAY n AS build(<v: double> [i=0:9], sinn(i))", arraydb.QueryError, "did you mean 'sin"),
        ("CREATE ARRAY n AS build(<v: double> [i=0:*], i)", arraydb.QueryError, "upper bound"),
        ("COPY n FROM 'absent.npy'", arraydb.InputOutputError, "No such file"),
        ("DROP ARRAY m", arraydb.NotFoundError, "use DROP MODEL"),
        ("SET memory_limit = '10kB'", arraydb.QueryError, "at least 1 MB"),
        ("SET thread = 2", arraydb.QueryError, "did you mean 'threads'"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(db, statement, kind, message):
    db["m"] = arraydb.cp(db.create("x", g(2, 3, 4), dims=["i", "j", "time"]), rank=1)
    files = sorted(db.database.store.path.rglob("*"))
    with pytest.raises(kind, match=message):
        db.sql(statement)
    assert list(db) == ["m", "x"] and sorted(db.database.store.path.rglob("*")) == files and db.engine.pool.held == 0


def test_complex_values_are_refused():
    with pytest.raises(arraydb.DataError, match="complex128 values are not supported"):
        arraydb.cp(g(2, 2) * 1j, rank=1)


def test_a_limit_too_small_for_the_core():
    with arraydb.connect(memory_limit="1MB") as db:
        db["x"] = g(60, 60, 60)
        with pytest.raises(arraydb.LimitError, match="too small for the core"):
            arraydb.tucker(db["x"], rank=55)
        with pytest.raises(arraydb.LimitError, match="no room for the core"):
            arraydb.tucker(db["x"], error=0.01)


def test_a_full_disk_leaves_the_old_version(db, monkeypatch):
    db["x"] = g(200, 200, 60)

    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", refuse)
        for statement in ("CREATE OR REPLACE ARRAY x AS x[::-1]", "CREATE MODEL m AS CP(x[:9], rank => 1)"):
            with pytest.raises(arraydb.InputOutputError, match="No space left"):
                db.sql(statement)
    assert list(db) == ["x"] and (db["x"][:] == g(200, 200, 60)).all() and not any(db.database.store.staging.iterdir())
