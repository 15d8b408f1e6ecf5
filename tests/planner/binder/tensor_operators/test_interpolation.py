import iris_sample_data
import numpy as np
import pytest
import xarray

import arraydb
from textbook import g

RANDOM = np.random.default_rng(0)
LABELS = {
    "time": np.datetime64("2020-01-01", "us") + np.cumsum(RANDOM.integers(1, 40, 23)).astype("m8[D]"),
    "y": np.sort(RANDOM.random(31))[::-1] * 50,
    "x": RANDOM.permutation(37) * 2.5,
}
NEW = {
    "time": np.arange("2019-12-25", "2021-06-01", 9, dtype="M8[D]").astype("M8[us]"),
    "y": np.linspace(-3, 55, 8),
    "x": RANDOM.random(50) * 95,
}


@pytest.fixture
def x(db):
    found = xarray.DataArray(g(23, 31, 37), LABELS, list(LABELS), attrs={"units": "K"})
    db.create("x", found, chunks=(5, 8, 9))
    return found


@pytest.mark.served_too
@pytest.mark.parametrize("method", ["linear", "nearest"])
@pytest.mark.parametrize("modes", [["time"], ["y"], ["x"], ["x", "y"], ["time", "y", "x"]])
def test_it_equals_xarray(db, x, modes, method):
    found = arraydb.interp(db["x"], modes, [NEW[each] for each in modes], method=method)
    expected = x.interp({each: NEW[each] for each in modes}, method)
    xarray.testing.assert_allclose(found.to_xarray(), expected)
    np.testing.assert_allclose(found[1::3, ::-2, 5], expected[1::3, ::-2, 5])
    assert found.to_xarray().attrs["units"] == "K"


def test_like_another_array_and_a_notice_for_what_lies_outside(db, x, caplog):
    db["obs"] = obs = xarray.DataArray(np.zeros((50, 8)), {"x": NEW["x"], "y": NEW["y"]}, ["x", "y"])
    xarray.testing.assert_allclose(db.sql("FROM INTERP(x, like => obs)").to_xarray(), x.interp_like(obs))
    assert "does not extrapolate" in caplog.text and "of 'y'" in caplog.text
    assert db.sql("FROM INTERP(x, mode => 'y', like => obs)").shape == (23, 8, 37)
    np.testing.assert_allclose(
        db.sql("FROM INTERP(x, mode => 'time', at => ['2020-06-01'])")[0],
        x.interp(time=np.datetime64("2020-06-01", "us")),
    )


@pytest.mark.parametrize("method", ["linear", "nearest"])
@pytest.mark.parametrize("mode", ["time", "y"])
def test_holes_are_filled_across_chunks_but_not_at_the_ends(db, x, mode, method):
    x = x.where(np.random.default_rng(1).random(x.shape) > 0.6)
    x[3:19, :4], x[:, 2:27, :4], x[..., 7] = np.nan, np.nan, np.nan
    db.create("holed", x, chunks=(5, 8, 9))
    found, expected = (
        arraydb.interp(db["holed"], mode, method=method),
        x.sortby("y").interpolate_na(mode, method)[:, ::-1],
    )
    np.testing.assert_allclose(found, expected)
    np.testing.assert_allclose(found[2::3, 1::4], expected[2::3, 1::4])


def test_a_hole_spoils_only_the_values_that_need_it():
    found = arraydb.interp(np.array([1, np.nan, 3, 4], np.float32), 0, [0, 0.5, 2, 2.5, 3]).to_numpy()
    np.testing.assert_array_equal(found, np.array([1, np.nan, 3, 3.5, 4], np.float32), strict=True)


def test_longitudes_go_round_the_globe_and_model_calendars_work(db):
    db.sql("COPY sst FROM ?", [iris_sample_data.path + "/ostia_monthly.nc"])
    sst, last = db["sst"].to_numpy(), float(db["sst"].labels["longitude"][-1])
    found = db.sql("FROM INTERP(sst, mode => 'longitude', at => ?)", [[-180, (last + 360) / 2]]).to_numpy()
    np.testing.assert_allclose(found, np.stack([sst[..., 216], (sst[..., 0] + sst[..., -1]) / 2], 2), 1e-5)
    db.sql("COPY air FROM ?", [iris_sample_data.path + "/A1B_north_america.nc"])
    found = db.sql("FROM INTERP(air, mode => ['time', 'longitude'], at => [['1860-12-01'], [-90, 0]])")[0]
    np.testing.assert_allclose(found[:, 0], db["air"][:2, :, 24].mean(0), 1e-6)
    assert np.isnan(found[:, 1]).all()


def test_it_stays_inside_a_small_limit():
    with arraydb.connect(memory_limit="4MB") as db:
        db["x"] = x = np.where(g(60, 150, 200) < 0.1, np.nan, 2.0)
        result = db.sql(
            "SELECT avg(v), count(v) FROM INTERP(INTERP(x, mode => 0), mode => [0, 2], at => [[50, 1.5, 30], [0, 199]])"
        )
        assert result.fetchall() == [(2, pytest.approx(900, abs=30))] and result.stats["peak_bytes"] <= 4e6 < x.nbytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "mode lists"),
        (", mode => 'x'", "must rise or fall"),
        (", mode => ['x', 'y'], at => [1, 2, 3]", "2 lists"),
        (", mode => 'y', at => [1], like => x", "not both"),
        (", mode => 'y', at => ['a']", "text"),
        (", mode => 'y', at => [NULL, 1]", "is NULL"),
        (", mode => 'time', at => ['soon']", "soon"),
    ],
)
def test_refusals(db, x, options, message):
    with pytest.raises(arraydb.Error, match=message):
        db.sql(f"FROM INTERP(x{options})")


def test_each_mode_may_take_a_range(db):
    db.sql("CREATE ARRAY x AS build(<v: double> [i=0:4; j=0:4], 10 * i + j)")
    found = db.sql("FROM INTERP(x, mode => ['i', 'j'], at => [range(0, 5, 2), range(1, 3)])")
    assert found.to_numpy().tolist() == [[1, 2], [21, 22], [41, 42]]
