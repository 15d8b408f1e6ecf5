"""Files that are joined or appended: their order, and what becomes of their further labels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import arraydb


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def month(number, **coordinates):
    """Two days, whose bounds end a day later."""
    time = pd.to_datetime([f"2010-{number}-01", f"2010-{number}-15"])
    edges = ("time", "side"), np.stack([time, time + pd.Timedelta(days=1)], 1)
    values = np.full((2, 2), number, float)
    dataset = xr.Dataset({"p": (("time", "x"), values), "edges": edges}, {"time": ("time", time, {"bounds": "edges"})})
    encoding = {"time": {"units": f"days since 2010-{number:02}-01"}}
    dataset.assign_coords(coordinates).to_netcdf(path := f"{number}.nc", unlimited_dims=["time"], encoding=encoding)
    return path


@pytest.mark.parametrize("with_a_gap", [False, True])
def test_a_late_file_takes_its_place(db, caplog, with_a_gap):
    db.sql("COPY rain FROM ? (chunks [3, 1]); COPY rain FROM ? (append)", [month(2), month(4)])
    db.sql("DELETE FROM rain WHERE index(time) = 2 AND x = 0 AND ?", [with_a_gap])
    assert not caplog.records
    db.sql("COPY rain FROM ? (append); COPY rain FROM ? (append)", [month(3), month(1)])
    expected = np.repeat([1.0, 2, 3, 4], 4).reshape(8, 2)
    expected[6, 0] = np.nan if with_a_gap else 4
    np.testing.assert_array_equal(db["rain"][:], expected)
    labels = db["rain"].labels
    assert (np.diff(labels["time"]) > 0).all() and (labels["edges"][:, 0] == labels["time"]).all()
    assert "take their places in order, from '2010-03-01" in caplog.text
    assert db.sql("SELECT p FROM rain@2[:, 0]").to_numpy().tolist() == [2, 2, 4, 4]


def test_late_numbers_keep_a_falling_order_and_text_keeps_its_own(db):
    for name, old, new, expected in (
        ("a", [1000, 500], [850.5], [1000, 850.5, 500]),
        ("b", ["b", "d"], ["c"], list("bdc")),
    ):
        db[name] = xr.DataArray([1, 2], {"k": old})
        db[name].append(xr.DataArray([3], {"k": new}), along="k")
        assert db[name].labels["k"].tolist() == expected
    assert (db["a"][:].tolist(), db["b"][:].tolist()) == ([1, 3, 2], [1, 2, 3])
    db.sql("INSERT INTO a VALUES (900, 4)")
    assert db["a"].labels["k"][-1] == 900


def test_late_rows_take_their_place_in_a_sparse_array(db):
    for year in 2001, 2003, 2002:
        Path("a.csv").write_text("year,k,n\n" + "".join(f"{year},k{year}{k},{year}\n" for k in range(30)))
        db.sql("COPY x FROM 'a.csv' (" + ("append)" if year > 2001 else "dims ['year', 'k'], default 0)"))
    assert db.sql("SELECT year, avg(n), count(*) FROM x GROUP BY year").fetchall() == [
        (y, y, 30) for y in (2001, 2002, 2003)
    ]


def test_durations_in_different_units_are_converted(db):
    for name, hours in ("a", [0, 6, 12]), ("b", [24, 48]):
        xr.Dataset({"f": ("step", hours)}, {"step": pd.to_timedelta(hours, unit="h")}).to_netcdf(f"{name}.nc")
    db.sql("COPY s FROM 'a.nc'; COPY s FROM 'b.nc' (append); COPY g FROM '[ab].nc' (along 'step')")
    for name in "sg":
        assert list(db[name].to_xarray().step.values) == list(pd.to_timedelta([0, 6, 12, 24, 48], unit="h"))


def test_files_join_along_a_coordinate_with_one_value(db):
    for name, number in {"a": 3, "b": 1, "c": 2}.items():
        coordinates = {"time": np.datetime64(f"2001-0{number}-01", "ns"), "member": number * 10, "height": 2.0}
        xr.Dataset({"v": ("i", [number] * 2)}, coordinates).to_netcdf(f"{name}.nc")
    db.sql("COPY x FROM '[ab].nc' (along 'time'); COPY x FROM 'c.nc' (append); COPY s FROM '?.nc' (stack 'file')")
    query = "SELECT month(time), member, height, v FROM {} WHERE i = 0"
    assert db.sql(query.format("x")).fetchall() == [(n, n * 10, 2, n) for n in (1, 2, 3)]
    assert db.sql(query.format("s")).fetchall() == [(n, n * 10, 2, n) for n in (3, 1, 2)]
    assert db["x"].labels["height"].shape == ()


@pytest.mark.parametrize(
    "how", ["COPY x FROM '?.nc' (along 'time')", "COPY x FROM '1.nc'; COPY x FROM '2.nc' (append)"]
)
def test_labels_that_differ_between_files_stay_with_their_cells(db, caplog, how):
    month(1, depth=("x", [5.0, 6]), site=("x", ["a", "b"]))
    month(2, depth=("x", [5.0, 7]), site=("x", ["a", "b"]))
    db.sql(how)
    assert db.sql("SELECT p, depth FROM x WHERE site = 'b' AND day(time) = 1").fetchall() == [(1, 6), (2, 7)]
    assert "'depth' differ" in caplog.text and db["x"].labels["site"].shape == (2,)


def test_bounds_are_null_where_an_insert_grows_a_dimension(db):
    db.sql("COPY x FROM ?; INSERT INTO x VALUES ('2011-01-01', 0, 1); COPY x TO 'b.nc'", [month(1)])
    assert np.isnat(xr.load_dataset("b.nc").edges.values).tolist() == [[False] * 2, [False] * 2, [True] * 2]


def test_a_coordinate_that_counts_from_zero_is_kept_unless_it_is_dropped(db):
    for name in "ab":
        xr.Dataset({"f": ("frame", [1.0, 2, 3])}, {"frame": [0, 1, 2]}).to_netcdf(f"{name}.nc")
    assert db.sql("FROM 'a.nc'[2:]").fetchall() == [(2, 3)]
    for statement in (
        "COPY g FROM '?.nc' (along 'frame')",
        "COPY x FROM 'a.nc'; COPY x FROM 'b.nc' (append, along 'frame')",
    ):
        with pytest.raises(arraydb.Error, match=r"drop_labels \['frame'\]"):
            db.sql(statement)
    db.sql("COPY g FROM '?.nc' (along 'frame', drop_labels ['frame'])")
    db.sql(
        "COPY g FROM 'a.nc' (append, along 'frame'); COPY x FROM 'b.nc' (append, along 'frame', drop_labels 'frame')"
    )
    db["g"].append(db["g"].to_xarray())
    assert (db["g"].shape, db["g"].labels, db["x"].labels["frame"].tolist()) == ((18,), {}, list(range(6)))


def test_a_failed_insert_leaves_no_label_behind(db):
    db.create("x", np.ones(200), dims=["k"]).set_labels("k", [f"k{n}" for n in range(200)])
    db.sql("INSERT INTO x VALUES ('first', 2)")
    with pytest.raises(arraydb.DataError):
        db.sql("INSERT INTO x VALUES ('lost', 3), ('lost', 4)")
    db.sql(
        "INSERT INTO x VALUES ('kept', 5), ('k7', 6); ALTER ARRAY x RESTORE VERSION 3; INSERT INTO x VALUES ('z', 7)"
    )
    assert db.sql("FROM x@4 WHERE v > 1").fetchall() == [("k7", 6), ("first", 2), ("kept", 5)]
    assert db.sql("FROM x WHERE v > 1").fetchall() == [("first", 2), ("z", 7)]


def test_a_file_without_a_scalar_coordinate_does_not_borrow_one(db, caplog):
    xr.Dataset({"v": ("t", [1.0])}, {"t": [1], "station": "A"}, {"operator": "Ann"}).to_netcdf("1.nc")
    xr.Dataset({"v": ("t", [2.0])}, {"t": [2]}, {"operator": "Bo"}).to_netcdf("2.nc")
    assert db.sql("SELECT station FROM read('?.nc', along => 't')").fetchall() == [("A",), (None,)]
    assert "as in '2.nc', and are left out: operator" in caplog.text


def test_files_in_other_projections_are_refused(db):
    for zone in 32, 33:
        crs = (), 0, {"grid_mapping_name": "transverse_mercator", "longitude_of_central_meridian": 6 * zone - 183}
        xr.Dataset({"v": ("t", [1.0], {"grid_mapping": "crs"}), "crs": crs}, {"t": [zone]}).to_netcdf(f"{zone}.nc")
    with pytest.raises(arraydb.DataError, match="longitude_of_central_meridian is 15, not 9"):
        db.sql("COPY x FROM '*.nc' (along 't')")


def test_our_own_parquet_export_appends_with_all_its_labels(db):
    for name, n in {"a": 1, "b": 2}.items():
        db[name] = xr.DataArray([[1.0]], {"t": [n], "h": n * 10, "lat": (("t", "x"), [[n * 1.5]])}, ["t", "x"])
    db.sql("COPY b TO 'b.parquet'; COPY a FROM 'b.parquet' (append)")
    assert db.sql("SELECT t, h, lat FROM a").fetchall() == [(1, 10, 1.5), (2, 20, 3)]
