import numpy as np
import pytest
import xarray as xr

import arraydb
from arraydb.xarray_backend import Backend


def test_names_that_collide_keep_both_variables(tmp_path):
    with arraydb.connect(tmp_path) as db:
        db["x"], db["x_a"] = np.array([(1, 2)], [("a", int), ("b", int)]), np.array([3])
    with xr.open_dataset(tmp_path, engine=Backend) as dataset:
        assert sorted(each.values[0] for each in dataset.values()) == [1, 2, 3]


def test_a_failure_closes_the_database(tmp_path, monkeypatch):
    db = arraydb.connect(tmp_path)
    monkeypatch.setattr("arraydb.xarray_backend.connect", lambda *_, **__: db)
    with pytest.raises(arraydb.NotFoundError):
        xr.open_dataset(tmp_path, engine=Backend, arrays="absent")
    with pytest.raises(arraydb.Error, match="closed"):
        db.sql("SHOW ARRAYS")
