import threading

import numpy as np
import pyarrow
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import arraydb
from arraydb_storage.schema.types import NUMBERS
from strategies import chunked
from textbook import g


@given(chunked(orders=(1, 3)), st.data())
def test_indexing_reads_and_writes_as_numpy_does(case, data):
    x, chunks = case
    with arraydb.connect() as db:
        stored, first = db.create("x", x, chunks=chunks), x.copy()
        for step in range(3):
            key = data.draw(basic_indices(x.shape))
            np.testing.assert_array_equal(stored[key], x[key], strict=True)
            shape = np.shape(x[key])
            stored[key] = x[key] = g(*shape[min(step, len(shape)) :]) + step
        np.testing.assert_array_equal(stored, x)
        np.testing.assert_array_equal(db.sql("FROM x@1"), first)
        assert stored.version == 4
        assert db.sql("FROM x").fetchall() == [(*at, x[at]) for at in np.ndindex(x.shape)]


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 4)])
def test_every_type_goes_through_a_file_and_back(db, tmp_path, dtype, shape):
    x = np.asarray(g(*shape) * 3 // 1, dtype)
    np.save(tmp_path / "in.npy", x)
    db.sql("COPY x FROM ?; COPY (SELECT * FROM x) TO ?", [tmp_path / "in.npy", str(tmp_path / "out.npy")])
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), x, strict=True)
    assert len(db.sql("FROM x").fetchall()) == db.sql("FROM x").to_arrow().num_rows == x.size


def test_copy_into_declared_and_filled_arrays(db, tmp_path):
    np.save(path := tmp_path / "x.npy", np.arange(6.0).reshape(2, 3))
    db.sql("CREATE ARRAY a <n: int16> [i=5:6; time=0:*]; COPY a FROM $path", {"path": path})
    assert db.sql("FROM a").fetchall()[-1] == (6, 2, 5) and db["a"].dtype == np.int16
    with pytest.raises(arraydb.ConflictError, match="already has data; add the option append or replace"):
        db.sql("COPY A FROM ?", [path])
    np.save(path, g(4))
    db.sql("COPY a FROM ? (replace, dims ['k'], chunks [3])", [path])
    assert (db["a"].shape, db["a"].dims, db["a"].chunks, db["a"].version) == ((4,), ("k",), (3,), 3)
    assert db.sql("FROM a@2").shape == (2, 3)


def test_empty_cells_are_not_zeros(db):
    db.sql("CREATE ARRAY a <v: int32> [i=0:3:0:2]; CREATE ARRAY z <v: int32 DEFAULT 0> [i=0:3]")
    assert db.sql("FROM a").fetchall() == []
    db["a"][1:3] = db["z"][1:3] = [0, 7]
    db.sql("CREATE ARRAY b AS a[1:]")
    np.testing.assert_array_equal(db["a"][:], [np.nan, 0, 7, np.nan])
    np.testing.assert_array_equal(db["z"][:], [0, 0, 7, 0])
    assert db.sql("FROM a").fetchall() == db.sql("FROM z").fetchall() == [(1, 0), (2, 7)]
    assert db.sql("FROM b").fetchall() == [(0, 0), (1, 7)] and db["b"].attributes == {"v": "int32"}
    assert arraydb.cp(db["a"], rank=1).observed == 2 and arraydb.cp(db["z"], rank=1).observed == 4


def test_a_huge_empty_array_costs_nothing(db):
    db.sql("CREATE ARRAY counts <n: int32 DEFAULT 0> [user=0:999999; item=0:99999; day=0:364]")
    assert db.sql("FROM counts").fetchall() == []
    db["counts"][5, 6, 7] = 1
    assert db.sql("FROM counts[5, 6]").fetchall() == [(7, 1)]
    with pytest.raises(arraydb.LimitError):
        db.sql("FROM counts").to_numpy()


def test_a_value_that_does_not_fit_the_type_changes_nothing(db):
    db["x"] = np.zeros(3, np.uint8)
    for bad in (300, -1, 0.5, np.inf):
        with pytest.raises(arraydb.DataError, match="cannot be held as uint8"):
            db["x"][:] = [1, 1, bad]
    assert db["x"].version == 1


def test_sources_from_other_libraries(db, tmp_path):
    x = g(3, 4)
    np.save(tmp_path / "x.npy", x)
    db["mapped"], db["labelled"] = np.load(tmp_path / "x.npy", mmap_mode="r"), xarray.DataArray(x, dims=["y", "x"])
    db["masked"], db["query"] = np.ma.masked_less(x, 0.5), db.sql("FROM labelled")
    assert db["query"].dims == ("y", "x") and (db["query"][:] == x).all() and (db["mapped"][:] == x).all()
    np.testing.assert_array_equal(db["masked"], np.where(x < 0.5, np.nan, x))


def test_result_conversions(db):
    result = db.sql("FROM build(<t: float> [i=1:2; j=-1:0], CASE WHEN i + j > 0 THEN i * 10 + j END)")
    assert result.fetchall() == [(1, -1, None), (1, 0, 10), (2, -1, 19), (2, 0, 20)]
    assert pyarrow.table(result).to_pydict() == {"i": [1, 1, 2, 2], "j": [-1, 0, -1, 0], "t": [None, 10, 19, 20]}
    assert result.to_pandas()["t"].sum() == 49
    assert result.to_xarray().sel(i=2, j=-1) == 19
    assert {"seconds", "bytes_read", "peak_bytes"} <= set(result.stats)


def test_a_result_keeps_its_version(db):
    db["x"] = np.ones(3)
    result = db.sql("FROM x")
    db["x"][0] = 5
    del db["x"]
    assert result.to_numpy().tolist() == [1, 1, 1] and "x" not in db and list(db) == []


def test_names_match_in_any_case_unless_quoted(db):
    db["Rain"] = [1]
    db.sql('CREATE ARRAY "rain" AS [2]')
    assert [db.sql(f"FROM {name}")[0] for name in ("Rain", '"rain"')] == [1, 2]
    with pytest.raises(arraydb.QueryError, match="may mean 'Rain' or 'rain'"):
        db.sql("FROM RAIN")


def test_threads_share_a_connection_and_lose_no_write(db):
    db["x"] = np.zeros(6)
    threads = [threading.Thread(target=db["x"].__setitem__, args=(at, at)) for at in range(6)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert db["x"][:].tolist() == list(range(6))


def test_a_temporary_database_goes_when_closed():
    with arraydb.connect() as db:
        folder, result = db.database.store.path, db.sql("FROM [1]")
    assert not folder.exists()
    for use in (lambda: db.sql("SHOW ARRAYS"), result.to_numpy):
        with pytest.raises(arraydb.QueryError, match="closed"):
            use()
