import numpy as np
import pytest
import xarray as xr

import arraydb
from arraydb.xarray_backend import Backend
from serving import serving


def test_names_that_collide_keep_both_variables(tmp_path):
    with arraydb.connect(tmp_path) as db:
        db["x"], db["x_a"] = np.array([(1, 2)], [("a", int), ("b", int)]), np.array([3])
    with xr.open_dataset(tmp_path, engine=Backend) as dataset:
        assert sorted(each.values[0] for each in dataset.values()) == [1, 2, 3]


def test_a_table_is_refused(tmp_path):
    with arraydb.connect(tmp_path) as db:
        db.sql("CREATE TABLE t (n int)")
    with pytest.raises(arraydb.QueryError, match="is a table"):
        xr.open_dataset(tmp_path, engine=Backend, arrays="t")


def test_a_failure_closes_the_database(tmp_path, monkeypatch):
    db = arraydb.connect(tmp_path)
    monkeypatch.setattr("arraydb.xarray_backend.connect", lambda *_, **__: db)
    with pytest.raises(arraydb.NotFoundError):
        xr.open_dataset(tmp_path, engine=Backend, arrays="absent")
    with pytest.raises(arraydb.Error, match="closed"):
        db.sql("SHOW ARRAYS")


def test_xarray_opens_a_server(tmp_path):
    with serving(tmp_path / "lab.adb") as server:
        with arraydb.connect(server.url, token=server.token) as db:
            db["x"] = [[1, 2], [3, 4]]
            db.sql("CREATE ARRAY two AS apply(x, w, v * 2)")
        with xr.open_dataset(server.url, engine=Backend, token=server.token, threads=1, read_only=True) as dataset:
            assert (dataset.x[1].values.tolist(), dataset.two_w[1, 1].item()) == ([3, 4], 8)
        with pytest.raises(arraydb.AccessError):
            xr.open_dataset(server.url, engine=Backend, token="another-token-for-tests")
        with pytest.raises(arraydb.QueryError, match="tokn"):
            xr.open_dataset(server.url, engine=Backend, token=server.token, tokn=1)


def test_coordinates_of_one_name_that_differ_are_kept_apart(tmp_path):
    with arraydb.connect(path := tmp_path / "db") as db:
        for name, height in {"air": 2.0, "wind": 10.0}.items():
            db[name] = xr.DataArray([1.0, 2], {"x": [5, 6], "height": height}, ["x"])
    with xr.open_dataset(path, engine="arraydb") as dataset:
        assert (dataset.wind.dims, dataset.height.item(), dataset.wind_height.item()) == (("x",), 2, 10)
