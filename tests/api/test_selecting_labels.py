import numpy as np
import pytest
import xarray

import arraydb
from textbook import g


@pytest.fixture
def x(db):
    labels = {
        "sample": ["S3", "S1", "S2", "S4"],
        "group": ("sample", ["ill", "well", "ill", "well"]),
        "time": np.arange("2020-01-25", "2020-03-10", dtype="M8[D]").astype("M8[us]"),
        "em": np.arange(30, 36, dtype=np.float32) / 10,
    }
    db["x"] = found = xarray.DataArray(g(4, 45, 6), labels, ["sample", "time", "em"])
    return found


@pytest.mark.served_too
@pytest.mark.parametrize(
    "wanted",
    [
        {"sample": "S2"},
        {"sample": ["S2", "S3", "S2"], "em": 3.1},
        {"time": "2020-02"},
        {"time": "2020-02-03", "sample": ["S1", "S4"]},
        {"time": slice("2020-01-30", "2020-02"), "em": slice(None, 3.25)},
        {"time": np.datetime64("2020-03-01")},
        {"em": [3.26, 9], "method": "nearest"},
    ],
)
def test_it_picks_what_xarray_does(db, x, wanted):
    found, expected = db["x"].sel(**wanted), x.sel(**wanted)
    np.testing.assert_array_equal(found, expected)
    assert found.dims == expected.dims and all((found.labels[dim] == expected[dim].values).all() for dim in found.dims)


def test_further_labels_bounds_in_either_order_and_coordinates(db, x):
    np.testing.assert_array_equal(db["x"].sel(group="ill").sel(em=slice(3.3, 3.1)), x[[0, 2], :, 1:4])
    assert db.sql("FROM build(<v: int> [i=5:9], 2 * i)").sel(i=7).to_numpy() == 14


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"smaple": 1}, "did you mean 'sample'"),
        ({"sample": "S9"}, "no label 'S9'"),
        ({"time": "2021"}, "no time in"),
        ({"em": 3.15}, "nearest"),
    ],
)
def test_what_is_not_there_is_an_error(db, x, wanted, message):
    with pytest.raises(arraydb.NotFoundError, match=message):
        db["x"].sel(**wanted)
