"""Ordered windows, aggregates of two arguments, FULL JOIN and replaced dimensions, which all run on the chunks."""

import duckdb
import numpy as np
import pytest
import xarray as xr

from arraydb_operators.relational.grouping import block_folds

RANDOM = np.random.default_rng(0)
VALUES = np.where(RANDOM.random((40, 3, 4)) < 0.2, np.nan, RANDOM.normal(280, 5, (40, 3, 4)))
VALUES[:, 0, 0] = np.nan
AIR = xr.DataArray(
    VALUES,
    {
        "time": np.arange("2001-01", "2004-05", dtype="M8[M]").astype("M8[us]"),
        "lat": [60.0, 30, 0],
        "lon": [0.0, 90, 180, 270],
    },
    name="t",
)


@pytest.fixture
def db(db):
    db.create("air", AIR, chunks=(7, 2, 3))
    return db


def same_as_duckdb(db, text, is_array=True):
    theirs = duckdb.connect()
    for name in db:
        theirs.register(name, db.sql(f"FROM {name}").to_arrow())
    plan = "\n".join(line for (line,) in db.sql(f"EXPLAIN {text}").fetchall())
    assert ("DuckDB" not in plan) == is_array
    expected = theirs.sql(f"FROM ({text}) ORDER BY ALL").fetchall()
    found = db.sql(f"FROM ({text}) ORDER BY ALL").fetchall()
    assert len(found) == len(expected)
    for ours, row in zip(found, expected, strict=True):
        near = (None if x != x else pytest.approx(x, 1e-8, 1e-9) if isinstance(x, float) else x for x in row)
        assert ours == tuple(near)


@pytest.mark.parametrize(
    "order",
    [
        "PARTITION BY lat, lon ORDER BY time",
        "PARTITION BY lon, time ORDER BY lat",
        "PARTITION BY lat, lon ORDER BY time DESC",
    ],
)
@pytest.mark.parametrize(
    "window",
    [
        "t - lag(t) OVER ({})",
        "lead(t, 2, -1.0) OVER ({})",
        "lag(lon, 100) OVER ({})",
        "lag(time, -1) OVER ({})",
        "row_number() OVER ({})",
        "sum(t) OVER ({})",
        "avg(t) OVER ({} ROWS 11 PRECEDING)",
        "stddev(t) OVER ({} ROWS BETWEEN 2 PRECEDING AND 20 FOLLOWING)",
        "count(*) FILTER (WHERE t > 280) OVER ({} ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)",
        "max(t) OVER ({0} ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) - lag(t) OVER ({0}) + avg(t) OVER ()",
    ],
)
def test_a_window_along_a_dimension(db, window, order):
    same_as_duckdb(db, f"SELECT time, lat, lon, {window.format(order)} AS w FROM air")


@pytest.mark.parametrize(
    ("text", "is_array"),
    [
        ("SELECT time, lat, lon, sum(t) OVER (PARTITION BY lat, lon ORDER BY time) FROM air WHERE t > 280", True),
        ("SELECT time, lat, lon, lag(t) OVER (PARTITION BY lat, lon ORDER BY time) FROM air WHERE t > 280", False),
        (
            "SELECT time, lat, lon, lag(t) OVER (PARTITION BY lat, lon ORDER BY time) FROM air WHERE month(time) = 2",
            True,
        ),
        ("SELECT time, lag(t) OVER (ORDER BY time) FROM air WHERE lat = 30 AND lon = 0", True),
        ("SELECT year(time), avg(t) - lag(avg(t)) OVER (ORDER BY year(time)) FROM air GROUP BY 1", True),
        ("SELECT time, lat, lon, sum(t) OVER (PARTITION BY lat, lon ORDER BY year(time)) FROM air", False),
        ("SELECT time, lat, lon, sum(t) OVER (PARTITION BY lat ORDER BY time) FROM air", False),
        ("SELECT time, lat, lon, lag(t) OVER (PARTITION BY lat, lon, year(time) ORDER BY time) FROM air", False),
    ],
)
def test_a_window_stays_an_array_only_if_its_rows_are_positions(db, text, is_array):
    same_as_duckdb(db, text, is_array)


PAIRS = "corr covar_pop covar_samp regr_slope regr_intercept regr_r2 regr_count regr_avgx regr_avgy regr_sxx regr_syy"


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("keys", ["lat, lon", "year(time), lon", "lat > 0", "t > 280", "time, lat, lon"])
def test_aggregates_of_two_arguments(db, monkeypatch, keys, compiled):
    monkeypatch.setattr(block_folds, "COMPILED_CELLS", 1 if compiled else 1 << 60)
    names = [*PAIRS.split(), "regr_sxy", "weighted_avg"] if not compiled else ["regr_slope", "weighted_avg"]
    calls = ", ".join(f"{name}(t, month(time) + 0.1 * lat)" for name in names)
    picks = "product(t / 280), arg_min(month(time), t), arg_max(time, t), arg_max(lat, t) FILTER (WHERE t < 281)"
    same_as_duckdb(db, f"SELECT {keys}, {calls}, {picks}, median(t) FROM air GROUP BY ALL")


def test_a_trend_and_a_weighted_mean_agree_with_xarray(db):
    trend = db.sql("SELECT lat, lon, regr_slope(t, index(time)) FROM air GROUP BY lat, lon").to_numpy()
    fitted = AIR.assign_coords(time=np.arange(40)).polyfit("time", 1).polyfit_coefficients.sel(degree=1)
    np.testing.assert_allclose(trend, fitted, 1e-8)
    mean = db.sql("SELECT time, weighted_avg(t, cos(radians(lat))) FROM air GROUP BY time").to_numpy()
    np.testing.assert_allclose(mean, AIR.weighted(np.cos(np.radians(AIR.lat))).mean(["lat", "lon"]))


def test_a_constant_has_no_slope_and_ties_give_the_least(db):
    text = "SELECT regr_slope(t, 0.1), corr(0.1, t), regr_slope(0.1, t), arg_max(lon, lon > 0) FROM air"
    assert db.sql(text).fetchall() == [(None, None, 0, 90)]
    same_as_duckdb(db, "SELECT lat, arg_max(monthname(time), t) FROM air GROUP BY lat", is_array=False)
    same_as_duckdb(db, "SELECT time, lat, lon, corr(t, lon) OVER (PARTITION BY time) FROM air")


def test_a_full_join_has_the_cells_of_either_side(db):
    db.create("later", AIR[30:, 1:].assign_coords(lat=[0.0, -30]).rename("u").transpose("lon", "time", "lat"))
    db.sql("""CREATE ARRAY a <v: int> [i=0:999999]; INSERT INTO a VALUES (1, 1), (500000, 2);
              CREATE ARRAY b <w: int> [i=-5:99999]; INSERT INTO b VALUES (1, 3), (-5, NULL)""")
    same_as_duckdb(db, "FROM air FULL JOIN later USING (lat, time, lon)")
    same_as_duckdb(db, "SELECT *, a.lat, b.lat FROM (FROM air WHERE t > 280) a NATURAL FULL OUTER JOIN later b")
    same_as_duckdb(db, "SELECT *, a.i, b.i FROM a FULL JOIN b USING (i)")
    same_as_duckdb(db, "FROM a FULL JOIN b ON a.i = b.i + 1", is_array=False)


def test_a_formula_replaces_the_dimension_whose_name_it_takes(db):
    wrapped = db.sql("SELECT time, lat, (lon + 180) % 360 - 180 AS lon, t FROM air").to_xarray()
    xr.testing.assert_equal(wrapped, AIR.assign_coords(lon=(AIR.lon + 180) % 360 - 180).sortby("lon"))
    shifted = db.sql("SELECT 2 * lat AS lat, time + INTERVAL 1 DAY AS time, t FROM air").to_xarray()
    assert shifted.dims == ("time", "lat", "lon") and shifted.lat.values.tolist() == [120, 60, 0]
    np.testing.assert_array_equal(shifted, VALUES)
    same_as_duckdb(db, "SELECT lon % 180 AS lon, -lat AS lat, lon AS old, t FROM air")
    assert db.sql("SELECT i + 5 AS i, v FROM build(<v: int> [i=0:2], i)").fetchall() == [(5, 0), (6, 1), (7, 2)]


@pytest.mark.parametrize(
    ("text", "is_array"),
    [
        ("FROM air QUALIFY row_number() OVER (PARTITION BY lon ORDER BY t DESC) <= 3", True),
        ("SELECT lat, t, row_number() OVER (PARTITION BY lon, lat ORDER BY t) AS n FROM air QUALIFY n < 3", True),
        ("SELECT t, t - avg(t) OVER () FROM air QUALIFY row_number() OVER (ORDER BY abs(t - 280)) = 2", True),
        (
            "SELECT time, lat, avg(t) AS m FROM air GROUP BY 1, 2 "
            "QUALIFY row_number() OVER (PARTITION BY lat ORDER BY m) = 1",
            True,
        ),
        (
            "FROM air ANTI JOIN (FROM air WHERE t > 283) USING (time, lat, lon) WHERE t > 0 "
            "QUALIFY row_number() OVER (PARTITION BY lat ORDER BY t DESC) <= 2 ORDER BY t LIMIT 5",
            True,
        ),
        ("FROM air SEMI JOIN (FROM plane WHERE t > 280) USING (lat, lon)", True),
        ("SELECT t FROM air QUALIFY row_number() OVER (PARTITION BY lon ORDER BY t NULLS FIRST) <= 3", False),
        ("SELECT t FROM air QUALIFY row_number() OVER (PARTITION BY year(time) ORDER BY t) <= 3", False),
    ],
)
def test_the_first_rows_of_each_group(db, text, is_array):
    db.sql("CREATE ARRAY plane AS FROM air[3]")
    same_as_duckdb(db, text, is_array)
