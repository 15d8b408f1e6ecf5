import dask.array
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
import zarr

import arraydb
from textbook import g

X = g(5, 6, 7)
KEYS = [
    np.s_[[3, 0, 3]], np.s_[1, :, [-1, 2]], np.s_[[0, 1], :, [[2], [4]]], np.s_[None, ..., 2], X > 0.7,
    np.s_[::-2, X[0, :, 0] > 0.5], np.s_[..., []], np.s_[np.int8(2), np.array([1])],
]  # fmt: skip


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_advanced_indexing_is_numpys(db, key):
    x, expected = db.create("x", X, chunks=(2, 4, 3)), X.copy()
    np.testing.assert_array_equal(x[key], X[key], strict=True)
    x[key] = expected[key] = np.arange(X[key].size).reshape(X[key].shape)
    np.testing.assert_array_equal(x[...], expected)


@pytest.mark.parametrize("key", [[5], [0.5], np.ones(4, bool), np.s_[[0, 1], [0, 1, 2]]], ids=str)
def test_a_bad_index_is_refused(db, key):
    with pytest.raises(arraydb.PositionError):
        db.create("x", X)[key]


def test_arrays_stream_in(db, tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        for source in (file.create_dataset("x", data=X), zarr.array(X), dask.array.from_array(X, 3), xr.DataArray(X)):
            db["x"] = source
            np.testing.assert_array_equal(db["x"][...], X)
    db["s"] = matrix = scipy.sparse.random_array((300, 200), density=0.01, rng=0)
    np.testing.assert_array_equal(db["s"][...], matrix.toarray())


def test_tables_are_parameters(db):
    table = pa.table({"a": ["x", None, "x"], "n": [1, 2, None]})
    for given in (table, table.to_pandas()):
        assert db.sql("SELECT a, count(n) FROM ? GROUP BY a ORDER BY a", [given]).fetchall() == [("x", 1), (None, 1)]
    assert db.sql("FROM ?", [table]).to_arrow() == table


@pytest.mark.parametrize("side", [3, 900])
def test_a_result_does_not_see_later_edits_of_an_xarray_operand(db, side):
    given = xr.DataArray(np.ones((side, side)))
    result = db.sql("SELECT sum(v) FROM ?", [given])
    given[...] = 0
    assert result.fetchall() == [(side**2,)]


def test_dask_reads_an_array(db):
    db["n"] = np.arange(6)
    db["n"][0] = np.nan
    lazy = dask.array.from_array(db.create("x", X, chunks=(2, 3, 4)), chunks=(4, 3, 4))
    np.testing.assert_allclose(lazy.mean(1).compute(), X.mean(1))
    assert np.isnan(dask.array.from_array(db["n"]).sum().compute())


def test_xarray_opens_a_database_lazily(tmp_path):
    coordinates = {"time": pd.date_range("2000", periods=5), "site": list("abcdef")}
    air = xr.DataArray(X, coordinates, ["time", "site", "z"], name="air", attrs={"units": "K"})
    with arraydb.connect(tmp_path) as db:
        db["air"] = air
        db.sql("CREATE ARRAY both AS SELECT v AS a, z + 0 AS b FROM build(<v: double> [z=0:1], 0.5)")
    with xr.open_dataset(tmp_path, engine="arraydb") as dataset:
        assert not dataset.air.variable._in_memory and dataset.air.units == "K"
        assert dataset.both_b.dims == ("both_z",) and dataset.both_b.values.tolist() == [0, 1]
        for chosen in ({"site": ["e", "b"], "time": "2000-01-02"}, {"time": air.time[0], "z": [1, 2]}, {}):
            np.testing.assert_array_equal(dataset.air.sel(chosen), air.sel(chosen), strict=True)
    with pytest.raises(arraydb.NotFoundError):
        xr.open_dataset(tmp_path / "absent", engine="arraydb")
