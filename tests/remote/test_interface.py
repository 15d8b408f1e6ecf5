"""What a connection does, whether its database is embedded or served."""

import enum
import logging
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction

import cftime
import dask.array
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray

import arraydb

pytestmark = pytest.mark.served_too
X = np.einsum("ir,jr,kr->ijk", *(np.random.default_rng(0).random((side, 2)) for side in (6, 7, 8)))
LARGE = np.random.default_rng(1).random((110, 120, 130))


def test_arrays_come_back_as_they_went(db):
    x = db.create("x", LARGE, dims=["i", "j", "k"], chunks=(50, 64, 64))
    assert (x.shape, x.dims, x.chunks, x.version, x.dtype) == (LARGE.shape, ("i", "j", "k"), (50, 64, 64), 1, float)
    for key in [..., (3, 4, 5), (slice(None, None, -3), 2), ([5, 1], slice(2), [7, 7]), slice(0)]:
        assert np.array_equal(x[key], LARGE[key])
    assert x[0].flags.writeable and list(db) == ["x"] and "X" in db


def test_writes_make_versions_and_results_keep_theirs(db):
    db["x"] = X
    before = db.sql("FROM x")
    db["x"][1, :, [0, 2]] = -1
    db["x"].append(X[:2], along=0)
    db["x"].set_metadata(gain=np.float32(2), when=date(2024, 1, 2))
    assert db["x"].shape == (8, 7, 8) and (db["x"][1, :, 2] == -1).all()
    assert (db["x"].version, db["x"].metadata) == (4, {"gain": 2, "when": "2024-01-02"})
    del db["x"]
    db.sql("VACUUM")
    assert (before.to_numpy() == X).all() and "x" not in db


def test_labels_nulls_and_empty_cells(db):
    log = pd.DataFrame({"site": ["b", "å", "b"], "day": pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-02"])})
    log = log.assign(mm=pd.array([5, None, 0], "Int32"), wet=[True, False, False])
    db.create("rain", log, dims=["site", "day"], default=None)
    first, second = datetime(2024, 1, 1), datetime(2024, 1, 2)
    rows = [("b", first, 5, True), ("b", second, 0, False), ("å", second, None, False)]
    assert db.sql("FROM rain").fetchall() == rows
    assert db.sql("FROM rain WHERE day = ? AND site IN ?", [second, ["b", "c"]]).fetchall() == rows[1:2]
    assert db.sql("FROM rain").to_arrow().schema.types[2] == "int32"
    assert db["rain"].to_xarray().mm.sel(site="b").values.tolist() == [5, 0]


def test_model_calendars(db):
    days = [cftime.Datetime360Day(2000, 2, day) for day in (29, 30)]
    db["t"] = xarray.DataArray([1.0, 2.0], {"time": days})
    assert db.sql("SELECT v FROM t WHERE time = ?", [days[1]]).fetchall() == [(2.0,)]


def test_a_vast_sparse_array(db):
    places = np.random.default_rng(0).integers(10**7, size=(2, 50_000))
    db["s"] = matrix = scipy.sparse.coo_array((np.arange(1.0, 50_001), places), (10**7, 10**7))
    found = db.sql("FROM s").to_pandas()
    assert len(found) == matrix.nnz and found.v.sum() == matrix.sum() and found.d0.is_monotonic_increasing


def test_a_long_table_is_read_while_other_statements_run(db):
    db["x"] = LARGE
    rows = iter(db.sql("SELECT v FROM x[:30] ORDER BY v"))
    first = next(rows)
    db["x"] = X
    assert [first, *rows] == [(value,) for value in np.sort(LARGE[:30], None)]


def test_products_are_lazy_and_sliced_where_they_lie(db):
    x, u = db.create("x", LARGE, chunks=(10, 120, 130)), np.random.default_rng(2).random((3, 120))
    product = arraydb.ttm(x, u, mode=1)
    assert np.allclose(product[4], np.einsum("jk,rj->rk", LARGE[4], u))
    db.sql("SET memory_limit = '8MB'")
    sliced = db.sql("FROM TTM(x, $u, mode => 1)[4]", {"u": u})
    assert sliced.stats["bytes_read"] < LARGE.nbytes / 5
    db["y"] = product
    assert np.allclose(arraydb.ttv(db["y"], [1, 0, 0], mode=1), np.einsum("ijk,j->ik", LARGE, u[0]))


def test_a_large_operand_is_read_before_it_can_change(db):
    operand = LARGE.copy()
    result = db.sql("FROM CENTER($x, mode => 0)", {"x": operand})
    operand[...] = 0
    assert np.allclose(result, LARGE - LARGE.mean(0))
    assert np.allclose(arraydb.reconstruct(arraydb.cp(result, 1, max_iter=2))[0, 0], LARGE.mean(0)[0], atol=0.3)


def test_an_array_that_reads_the_same_connection_can_be_stored(db):
    db["x"] = LARGE
    db["y"] = dask.array.from_array(db["x"], chunks=60) + 1
    assert (db["y"][:] == LARGE + 1).all()


def test_models(db):
    holey = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    db["x"] = holey
    model = arraydb.cp(arraydb.scale(db["x"], mode=0), rank=2)
    assert model.fit > 0.9999 and model.source == "SCALE(x@1)" and model.stats["seconds"] > 0
    db["m"] = pickle.loads(pickle.dumps(model))
    assert all(map(np.array_equal, db["m"].factors, model.factors))
    assert np.allclose(arraydb.reconstruct(db["m"]), holey, atol=1e-3, equal_nan=True)
    assert np.allclose(db.sql("FROM RECONSTRUCT($m, fill => true)", {"m": model}), X, atol=1e-3)
    assert db.sql("CREATE MODEL t AS TUCKER(x, rank => 2)").to_model().ranks == (2, 2, 2)
    assert db.sql("FROM m").to_model().fit == model.fit and db.sql("SHOW MODELS").to_model() is None


def test_the_same_model_as_in_memory(db):
    options = {"rank": 3, "method": "als", "tree": "balanced", "tol": 0, "max_iter": 5}
    here, there = arraydb.cp(LARGE, **options), arraydb.cp(db.create("x", LARGE), **options)
    assert there.fit == pytest.approx(here.fit, abs=1e-9)
    assert arraydb.cp(db["x"], **options, init=here.factors).fit > here.fit


def test_ranks(db, tmp_path):
    ranks = arraydb.cp_ranks(db.create("x", X), [1, 2])
    assert ranks.to_numpy()["fit"].tolist() == [ranks.model(1).fit, ranks.model(2).fit]
    db.sql("COPY CP_RANKS(x, ranks => [1, 2]) TO ?", [tmp_path / "ranks.svg"])
    assert "<svg" in (tmp_path / "ranks.svg").read_text()


@pytest.mark.parametrize("suffix", ["npy", "parquet", "csv", "nc", "tns"])
def test_copy_uses_the_callers_files(db, tmp_path, monkeypatch, suffix):
    monkeypatch.chdir(tmp_path)
    db["x"] = X
    db.sql(f"COPY x TO $file; COPY y FROM 'x.{suffix}' (dims ['d0', 'd1', 'd2'])", {"file": f"x.{suffix}"})
    assert (tmp_path / f"x.{suffix}").exists() and np.allclose(db["y"], X)


def test_a_path_stands_for_an_array(db, tmp_path):
    np.save(tmp_path / "x.npy", X)
    assert db.sql("SELECT count(*) FROM $file", {"file": tmp_path / "x.npy"}).fetchone() == (X.size,)
    assert np.allclose(db.sql(f"FROM TTV('{tmp_path}/x.npy'[:2], [1, 1], mode => 0)"), X[:2].sum(0))
    with pytest.raises(arraydb.Error, match=r"absent\.npy"):
        db.sql("FROM ?", [tmp_path / "absent.npy"])


def test_a_script_runs_a_statement_at_a_time(db):
    script = db.script("CREATE ARRAY a AS FROM [1]; CREATE ARRAY b AS FROM [2]; FROM c")
    next(script)
    assert list(db) == ["a"]
    next(script)
    with pytest.raises(arraydb.NotFoundError):
        next(script)


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        ("FROM xx", KeyError, "did you mean 'x'"),
        ("FROM x[99]", IndexError, "outside"),
        ("CREATE ARRAY x AS FROM x", arraydb.ConflictError, "already exists"),
        ("FROM CP(x, rank => 1000000000)", arraydb.LimitError, "memory limit"),
        ("SET threds = 1", arraydb.QueryError, "threads"),
    ],
)
def test_errors_keep_their_class(db, statement, error, words):
    db["x"] = X
    with pytest.raises(error, match=words):
        db.sql(statement)
    assert db["x"].version == 1


def test_a_source_that_fails_stores_nothing(db):
    class Failing:
        shape, dtype = LARGE.shape, LARGE.dtype

        def __getitem__(self, box):
            if any(part.start for part in box):
                raise OSError("the disk was unplugged")
            return LARGE[box]

    with pytest.raises(arraydb.DataError, match="unplugged"):
        db["x"] = Failing()
    assert not list(db)


def test_notices_reach_the_caller(db, caplog):
    with caplog.at_level(logging.WARNING, "arraydb"):
        arraydb.cp(db.create("x", LARGE[:9]), rank=5, method="als", max_iter=2)
    assert "did not converge" in caplog.text


def test_another_thread_can_cancel_a_statement(db):
    db["x"] = LARGE
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(
            db.sql, "CREATE MODEL m AS CP(x, rank => 5, method => 'als', tol => 0, max_iter => 9999999)"
        )
        while not running.done():
            threading.Event().wait(0.1)
            db.interrupt()
    with pytest.raises(arraydb.CancelledError):
        running.result()
    assert list(db) == ["x"] and db.sql("SELECT count(*) FROM x").fetchone() == (LARGE.size,)


def test_threads_share_a_connection(db):
    db["n"] = np.zeros(1, int)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: db.sql("UPDATE n SET v = v + 1") and db["n"][0], range(20)))
    assert db["n"][0] == 20


def test_a_closed_connection_says_so(db):
    result = db.sql("FROM $x", {"x": db.create("x", X)})
    db.close()
    for use in (result.to_numpy, lambda: db.sql("FROM [1]"), lambda: list(db)):
        with pytest.raises(arraydb.QueryError, match="closed"):
            use()


def test_drivers_may_call_an_array_a_table(db):
    db["x"] = X
    assert db.sql("SHOW TABLES").fetchone()[0] == "x"
    db.sql("DROP TABLE x")
    assert not list(db)


def test_a_missing_time_is_null(db):
    db["t"] = xarray.DataArray([1.0, 2.0], {"time": pd.date_range("2024-01-01", periods=2)})
    assert db.sql("SELECT ?", [pd.NaT]).fetchall() == [(None,)]
    assert db.sql("SELECT v FROM t WHERE time IN ?", [[pd.NaT, pd.Timestamp("2024-01-02")]]).fetchall() == [(2.0,)]


def test_numbers_of_other_types_are_parameters(db):
    class Gain(float):
        pass

    numbers = [enum.IntEnum("Mode", "first").first, Gain(2), xarray.DataArray([2, 4]).mean(), dask.array.ones(4).sum()]
    assert db.sql("SELECT ?, ?, ?, ?", numbers).fetchall() == [(1, 2, 3, 4)]


def test_other_libraries_arrays_choose_the_cells_of_a_write(db):
    x = db.create("x", np.zeros((4, 2)))
    x[pd.Series([True, False, False, False])] = 1
    x[xarray.DataArray([1, 2]), 0] = 2
    x[db.sql("FROM [3]")] = 3
    assert x[:].tolist() == [[1, 1], [2, 0], [2, 0], [3, 3]]


def test_an_interrupt_between_two_statements_stops_the_script(db, monkeypatch):
    deliver = db._result
    monkeypatch.setattr(db, "_result", lambda outcome: (db.interrupt(), deliver(outcome))[1])
    with pytest.raises(arraydb.CancelledError):
        db.sql("CREATE ARRAY before AS [1]; CREATE ARRAY after AS [2]")
    assert "before" in db and "after" not in db


def test_only_explain_is_shown_as_a_plan(db):
    assert db.sql("SELECT 1 AS plan").to_text() == "plan\n----\n   1"
    assert db.sql("EXPLAIN SELECT 1").explains and not db.sql("SELECT 'basic' AS plan").explains


def test_a_decimal_is_a_number(db):
    assert db.sql("SELECT ?, ?", [Decimal("1.5"), Fraction(4, 2)]).fetchone() == (1.5, 2)
