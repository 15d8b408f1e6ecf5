"""Labels of several dimensions or of none, labels by key, labels that meet, and the units of results."""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import arraydb

pytestmark = pytest.mark.served_too
LAT = np.array([[50.0, 55, 58], [62, 70, 75]])


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sea(db):
    values = np.arange(12.0).reshape(2, 2, 3)
    coordinates = {"t": [10, 20], "lat": (("y", "x"), LAT, {"units": "degrees"}), "depth": 5.0}
    db["sea"] = array = xr.DataArray(values, coordinates, ["t", "y", "x"], "tos", {"units": "K", "long_name": "warmth"})
    return array


def rows(db, text):
    return db.sql(text).fetchall()


def test_labels_of_two_dimensions_and_of_none_are_columns(db, sea):
    assert rows(db, "SELECT avg(tos), depth FROM sea WHERE lat > 60") == [(sea.where(sea.lat > 60).mean(), 5)]
    assert rows(db, "SELECT lat, tos FROM sea WHERE x <> 1 AND y = 1 AND t = 20") == [(62, 9), (75, 11)]
    assert rows(db, "SELECT lat > 60 AS north, count(*) FROM sea GROUP BY north ORDER BY 1") == [(False, 6), (True, 6)]
    assert rows(db, "SELECT lat, sum(tos) FROM sea GROUP BY y, x")[-1] == (75, 16)
    assert rows(db, "SELECT max(b.lat - a.lat) FROM sea a JOIN sea b ON a.x + 1 = b.x AND a.y = b.y AND a.t = b.t") == [
        (8,)
    ]
    outer = "FROM (VALUES (1, 1), (1, 9)) AS p (y, x) LEFT JOIN sea[0] AS s USING (y, x)"
    assert rows(db, f"SELECT lat, depth {outer}") == [(70, 5), (None, None)]
    assert ("lat", "labels of y, x", "float64", "50 to 75", "", "") in rows(db, "DESCRIBE sea")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("FROM sea[:, ::-1, 1:]", LAT[::-1, 1:]),
        ("FROM sea[0, 1]", LAT[1]),
        ("SELECT x, y, t, tos * 2 FROM sea", LAT.T),
        ("SELECT y, x, avg(tos) FROM sea WHERE x <> 1 GROUP BY y, x", LAT[:, [0, 2]]),
        ("FROM concat(transpose(sea[:, :1], y, x, t), transpose(sea[:, 1:], y, x, t))", LAT),
        ("FROM TTV(sea, [1, 1], mode => 't')", LAT),
        ("FROM CENTER(sea, mode => 't')", LAT),
        ("FROM RECONSTRUCT(m)", LAT),
        ("FROM sea[0] JOIN (FROM sea[1]) AS b USING (y, x)", LAT),
    ],
)
def test_labels_of_two_dimensions_follow_the_data(db, sea, query, expected):
    db.sql(f"CREATE MODEL m AS TUCKER(sea, rank => 2); CREATE ARRAY stored AS {query}")
    found = db.sql(query).to_xarray()
    assert db["stored"].labels["lat"].tolist() == expected.tolist()
    assert found.lat.transpose(*found.dims, missing_dims="ignore").values.tolist() == expected.tolist()


def test_labels_go_with_a_dimension_that_they_need(db, sea):
    assert set(db.sql("SELECT t, y, avg(tos) FROM sea GROUP BY t, y").labels) == {"t", "depth"}
    db.sql("ALTER ARRAY sea RENAME lat TO north; ALTER ARRAY sea DROP LABELS depth OF x")
    assert set(db["sea"].labels) == {"t", "north"}


@pytest.mark.parametrize(
    ("query", "units"),
    [
        ("SELECT t, avg(tos) FROM sea GROUP BY t", "K"),
        ("SELECT t, stddev(tos) FROM sea GROUP BY t", "K"),
        ("SELECT tos - avg(tos) OVER (PARTITION BY t) FROM sea", "K"),
        ("SELECT CASE WHEN lat > 60 THEN round(tos, 1) END FROM sea", "K"),
        ("FROM regrid(sea, 1, 1, 2, max(tos))", "K"),
        ("FROM window(sea, 0, 0, 0, 0, 1, 1, avg(tos))", "K"),
        ("FROM CENTER(sea, mode => 't')", "K"),
        ("FROM RECONSTRUCT(TUCKER(sea, rank => 2))", "K"),
        ("FROM RECONSTRUCT(m)[0]", "K"),
        ("FROM RESIDUALS(m, sea)", "K"),
        ("SELECT lat + tos * 0 - tos * 0 FROM sea", None),
        ("SELECT t, count(tos) FROM sea GROUP BY t", None),
        ("SELECT t, var(tos) FROM sea GROUP BY t", None),
        ("SELECT tos - 273.15 FROM sea", None),
        ("SELECT tos * tos FROM sea", None),
        ("FROM SCALE(sea, mode => 't')", None),
        ("FROM RECONSTRUCT(m, original => false)", None),
    ],
)
def test_units_follow_the_results_that_keep_them(db, sea, query, units):
    db.sql("CREATE MODEL m AS CP(SCALE(sea, mode => 't'), rank => 1)")
    assert db.sql(query).to_xarray().attrs.get("units") == units


def test_each_attribute_keeps_its_own_metadata(db):
    db["x"] = xr.Dataset({"p": ("i", [1.0], {"units": "Pa"}), "t": ("i", [2.0], {"units": "K"})}, attrs={"lab": "A"})
    db.sql("ALTER ARRAY x RENAME t TO air; CREATE ARRAY y AS SELECT air FROM x")
    assert db["x"].metadata == {"lab": "A", "p": {"units": "Pa"}, "air": {"units": "K"}}
    db["y"].set_metadata(lab=None, units="degC")
    assert db["y"].metadata == {"units": "degC"} == db["y"].to_xarray().attrs


@pytest.fixture
def samples(db):
    db.create("x", np.ones(3), dims=["s"]).set_labels("s", ["a", "b", "c"])
    return db["x"]


SITES = {"c": "sea", "b": "lake", "unused": "bog", "a": "river"}


@pytest.mark.parametrize(
    "keyed",
    [SITES, pd.Series(SITES), pd.Series(SITES).to_xarray(), pd.DataFrame({"S": SITES.keys(), "site": SITES.values()})],
    ids=["dict", "series", "xarray", "frame"],
)
def test_keyed_labels_go_by_key(db, samples, keyed):
    samples.set_labels("s", keyed, "site")
    assert rows(db, "SELECT site FROM x") == [("river",), ("lake",), ("sea",)]


def test_a_series_without_keys_goes_by_position(db, samples):
    samples.set_labels("s", pd.Series([7, 8, 9], [2, 0, 1]), "n")
    assert samples.labels["n"].tolist() == [7, 8, 9]


def test_a_labelled_vector_gives_labels_by_label(db, samples):
    db["ph"] = xr.DataArray([7.0, 8, 6], {"s": ["c", "a", "b"]})
    db.sql("ALTER ARRAY x SET LABELS ph OF s = (SELECT v FROM ph)")
    assert samples.labels["ph"].tolist() == [8, 6, 7]


def test_a_table_labels_by_its_key_column(db, samples, caplog):
    Path("meta.csv").write_text("site,s,n,day\nlake,b,4,\nbog,unused,5,2024-01-01\n,a,6,2024-01-02\n")
    db.sql("ALTER ARRAY x SET LABELS OF s FROM 'meta.csv'")
    assert rows(db, "SELECT site, n, day FROM x") == [(None, 6, date(2024, 1, 2)), ("lake", 4, None), (None,) * 3]
    assert "1 of the 3 positions of 's' have no row, such as 'c'" in caplog.text
    assert rows(db, "SELECT site, count(n) FROM x GROUP BY site ORDER BY 1") == [("lake", 1), (None, 1)]
    for text, message in [
        ("s,n\na,1\na,2\n", "several rows have the key 'a'"),
        ("id,n\na,1\n", "needs a column 's'"),
        ("s,n\nz,1\n", "no key is a label"),
    ]:
        Path("meta.csv").write_text(text)
        with pytest.raises(arraydb.Error, match=message):
            db.sql("ALTER ARRAY x SET LABELS OF s FROM 'meta.csv'")


GRID = np.arange(-1, 1, 0.1)


@pytest.mark.parametrize("other", [np.nextafter(GRID, 9), GRID.astype("f4"), GRID.round(1)], ids=["bit", "f4", "round"])
def test_labels_that_differ_by_rounding_are_one_label(db, other, caplog):
    for name, day, lat in ("a", 1, GRID), ("b", 2, other):
        db[name] = array = xr.DataArray([GRID], {"day": [day], "lat": lat}, name="v")
        array.to_netcdf(f"{name}.nc")
    for query in "a[0] AS a JOIN b[0] AS b USING (lat)", "join(b[0], a[0])", "merge(a[0], b[0])", "'a.nc'[0]":
        assert rows(db, f"SELECT count(*) FROM {query}") == [(20,)]
    assert db.sql("FROM TTV(a, b[0, ::-1], mode => 'lat')").to_numpy() == pytest.approx(GRID @ GRID)
    db.sql("COPY glob FROM '[ab].nc' (along 'day'); COPY a FROM 'b.nc' (append, along 'day')")
    db["glob"].append(pd.DataFrame({"day": 3, "lat": other, "v": GRID}))
    assert (db["a"].shape, db["glob"].shape) == ((2, 20), (3, 20)) and not caplog.records


def test_labels_that_are_only_close_stay_apart_with_a_notice(db, caplog):
    db["a"], db["b"] = (xr.DataArray(np.ones(3), {"nm": each}) for each in ([300, 302, 304.0], [300.01, 302, 305]))
    assert rows(db, "SELECT nm FROM a JOIN b USING (nm)") == [(302,)]
    assert "1 label(s) that nearly match one, such as 300.0 and 300.01" in caplog.text
    db["a"], db["b"] = (xr.DataArray(np.ones(2), {"x": each}) for each in ([1e-20, 1], [2e-20, 1]))
    assert rows(db, "SELECT x FROM a JOIN b USING (x)") == [(1,)]


def test_labels_in_other_units_are_refused(db):
    for name, units in {"a": "hPa", "b": "Pa", "c": "millibars"}.items():
        db[name] = array = xr.DataArray([1.0, 2], {"lev": ("lev", [1000.0, 850], {"units": units})}, ["lev"], "v")
        array.to_netcdf(f"{name}.nc")
    assert rows(db, "SELECT count(*) FROM a JOIN c USING (lev)") == [(2,)]
    for query in (
        *("FROM a JOIN b USING (lev)", "FROM join(a, b)", "FROM merge(a, b)", "FROM TTV(a, b, mode => 0)"),
        *("COPY a FROM 'b.nc' (append, along 'lev')", "INSERT INTO a FROM b"),
        *("COPY x FROM '[ab].nc' (along 'lev')", "COPY x FROM '[ab].nc' (stack 's')"),
    ):
        with pytest.raises(arraydb.DataError, match="hPa"):
            db.sql(query)


def test_regrid_labels_a_block_by_its_centre_and_joins_its_bounds(db):
    lat = np.array([88.75, 86.25, 83.75, 81.25, 78.75])
    edges = ("lat", "side"), np.stack([lat + 1.25, lat - 1.25], 1)
    db["x"] = xr.Dataset({"v": ("lat", np.ones(5)), "edges": edges}, {"lat": ("lat", lat, {"bounds": "edges"})})
    found = db.sql("FROM regrid(x, 4, avg(v))").labels
    assert (found["lat"].tolist(), found["edges"].tolist()) == ([85, 78.75], [[90, 80], [80, 77.5]])


def test_describe_gives_the_least_and_greatest_label(db):
    db["x"] = xr.DataArray(np.ones(4), {"nm": [5, np.nan, 9, 7.0]})
    assert rows(db, "DESCRIBE x")[1][3] == "5 to 9"


@pytest.mark.parametrize(("old", "new"), [(2459000.5, 2459001.5), (1700000000, 1700000640)])
def test_float32_labels_of_a_coarse_axis_stay_distinct(db, old, new):
    db["a"], db["b"] = (xr.DataArray([1.0], {"t": np.array([each], "f4")}) for each in (old, new))
    assert rows(db, "FROM a JOIN b USING (t)") == []
    assert len(rows(db, "INSERT INTO a FROM b; FROM a")) == 2


def test_a_label_that_float32_would_move_widens_an_append_and_stops_an_insert(db):
    db["a"] = xr.DataArray([1.0], {"t": np.array([2459000.5], "f4")})
    with pytest.raises(arraydb.DataError, match=r"2459001\.1 cannot be held as float32"):
        db.sql("INSERT INTO a VALUES (2459001.1, 2)")
    db["a"].append(xr.DataArray([2.0], {"t": [2459001.1]}), along="t")
    assert db["a"].labels["t"].tolist() == [2459000.5, 2459001.1]


def test_an_index_is_a_key_whatever_its_spelling(db):
    db["x"] = xr.DataArray(np.ones((2, 2)), {"s": ["17", "4"], "t": pd.to_datetime(["2024-01-01", "2024-01-02"])})
    db["x"].set_labels("s", pd.Series(["four", "seventeen"], [4, 17]), "word")
    db["x"].set_labels("t", pd.Series([2, 1], ["2024-01-02", "2024-01-01"]), "n")
    assert (db["x"].labels["word"].tolist(), db["x"].labels["n"].tolist()) == (["seventeen", "four"], [1, 2])


def test_an_alias_comes_before_a_label_of_no_dimension(db, sea):
    assert rows(db, "SELECT tos * 2 AS depth, depth + 1 FROM sea[0, 0, 1:2]") == [(2, 3)]
    assert rows(db, "SELECT t // 20 AS depth, count(*) FROM sea GROUP BY depth HAVING count(*) > 5") == [(0, 6), (1, 6)]
    db.sql("ALTER ARRAY sea RENAME tos TO depth")
    assert db["sea"].labels["depth_"] == 5


def test_values_in_other_units_are_never_mixed_in(db):
    for name, attrs in {"k": {"units": "K"}, "c": {"units": "deg C"}, "n": {}}.items():
        db[name] = xr.DataArray([1.0], {"x": [ord(name)]}, attrs=attrs)
    db.sql("COPY k TO '1.parquet'; COPY c TO '2.parquet'; COPY n FROM '1.parquet' (append, along 'x')")
    for statement in "INSERT INTO k FROM c", "insert(c, k)", "FROM '?.parquet'", "COPY n FROM '2.parquet' (append)":
        with pytest.raises(arraydb.DataError, match="deg C"):
            db.sql(statement)
    assert rows(db, "INSERT INTO k SELECT x, v + 273.15 FROM c; SELECT count(*) FROM k") == [(2,)]


def test_regrid_does_not_average_longitudes_across_their_jump(db):
    db["x"] = xr.DataArray(np.ones(6), {"lon": [350.0, 355, 0, 5, 10, 15]})
    assert db.sql("FROM regrid(x, 3, avg(v))").labels["lon"].tolist() == [355, 10]


def test_units_can_be_stated_for_a_new_array_but_not_changed(db):
    db.sql("CREATE ARRAY x (units {i: 'nm', V: 'RU'}) AS build(<v: double> [i=5:6], i)")
    found = db["x"].to_xarray()
    assert (found.units, found.i.units, list(found.i)) == ("RU", "nm", [5, 6])
    with pytest.raises(arraydb.DataError, match="is in nm, so it cannot be in m"):
        db.create("y", db["x"], units={"i": "m"})


@pytest.mark.parametrize("shape", [(3,), (1, 3), (3, 1)])
def test_a_row_or_a_column_gives_labels_by_position(db, shape):
    db.create("x", np.ones((2, 3)), dims=["sample", "em"])
    db["axis"] = np.reshape([300.0, 310, 320], shape)
    db.sql("ALTER ARRAY x SET LABELS OF em = (FROM axis)")
    assert db["x"].labels["em"].tolist() == [300, 310, 320]


@pytest.mark.parametrize(("names", "found"), [(["01", "10", "002"], [5, 7, 6]), (["01", "1", "10"], [None, 5, 7])])
def test_whole_keys_find_labels_with_leading_zeros(db, names, found):
    db["x"] = xr.DataArray(np.ones(3), {"sample": names})
    db.sql("ALTER ARRAY x SET LABELS OF sample FROM (FROM (VALUES (1, 5), (2, 6), (10, 7)) AS t (sample, dose))")
    assert [each for (each,) in db.sql("SELECT dose FROM x").fetchall()] == found
