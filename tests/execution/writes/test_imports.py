"""Files and objects into arrays that exist."""

from pathlib import Path

import dask.array
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray
import xarray as xr

import arraydb


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(db, script=""):
    return db.sql(f"{script}; FROM a".lstrip("; ")).fetchall()


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "tns", "csv"])
def test_exported_rows_go_where_they_say(db, suffix):
    db.sql("CREATE ARRAY s <v: double DEFAULT 0> [i=1:5; t=0:*]; INSERT INTO s VALUES (1, 1, 1), (5, 3, 2)")
    db.sql(f"COPY (FROM s WHERE v = 1) TO '1.{suffix}'; COPY (FROM s WHERE v = 2) TO '2.{suffix}'")
    db.sql(f"CREATE ARRAY a <v: double DEFAULT 0> [i=0:9; t=0:*]; COPY a FROM '1.{suffix}'")
    assert rows(db, f"COPY a FROM '2.{suffix}' (append)") == [(1, 1, 1), (5, 3, 2)]
    with pytest.raises(arraydb.ConflictError, match="already has the cell"):
        db.sql(f"COPY a FROM '2.{suffix}' (append)")


def test_a_list_of_non_zeros_fills_part_of_a_declared_array(db):
    Path("x.tns").write_text("1 1 1.5\n2 3 4\n")
    assert rows(db, "CREATE ARRAY a <v: double> [i=1:9; j=0:9]; COPY a FROM 'x.tns'") == [(1, 0, 1.5), (2, 2, 4)]
    assert db["a"].shape == (9, 10) and db["a"][8, 9] == 0


@pytest.mark.parametrize(
    "script",
    [
        "CREATE ARRAY a <v: double> [t=0:*; k=0:1]; COPY a FROM 'x.nc'",
        "CREATE ARRAY a <v: double> [k=0:1; z=0:1]; COPY a FROM 'x.nc'",
        "CREATE ARRAY a AS build(<v: double> [t=0:0; k=0:1], 1); COPY a FROM 'x.nc' (append, along 't')",
    ],
)
def test_coordinates_and_names_are_not_changed_silently(db, script):
    db.sql("COPY build(<v: double> [t=3:4; k=0:1], t) TO 'x.nc'")
    with pytest.raises(arraydb.Error, match=r"does not fit|starts at 3"):
        db.sql(script)


def test_dims_and_along_name_the_dimensions_of_a_file_without_names(db):
    np.save("x.npy", data := np.arange(6.0).reshape(2, 3))
    db.sql("CREATE ARRAY a <v: double> [p=0:2; q=0:*]; COPY a FROM 'x.npy' (dims ['q', 'p'], format npy)")
    db.sql("COPY a FROM 'x.npy' (dims ['q', 'p'], append, along 'q')")
    np.testing.assert_equal(db["a"][:], np.hstack([data.T, data.T]))


def test_replacing_with_rows_keeps_bounds_and_the_meaning_of_gaps(db):
    db.sql("CREATE ARRAY a <n: int32> [i=-2:1; j=5:6]; INSERT INTO a VALUES (-2, 5, 0), (1, 6, NULL)")
    assert rows(db, "COPY a TO 'a.csv'; COPY a FROM 'a.csv' (replace)") == [(-2, 5, 0), (1, 6, None)]
    assert db["a"].shape == (4, 2)


def test_counting_rows_into_a_declared_array(db):
    Path("log.csv").write_text("who,page,note\nb,1,\nb,2,x\na,1,y\n")
    script = "CREATE ARRAY a <n: int32> [who=0:*]; COPY a FROM 'log.csv' (aggregate 'count')"
    assert rows(db, script) == [("a", 1), ("b", 2)]


def test_only_a_declaration_picks_among_columns(db, caplog):
    Path("1.csv").write_text("t,v,extra\n0,1,2\n")
    Path("2.csv").write_text("t,v,extra\n1,3,4\n")
    db.sql("CREATE ARRAY a <v: int32> [t=0:*]; COPY a FROM '1.csv'")
    assert "no place for it: extra" in caplog.text
    with pytest.raises(arraydb.QueryError, match="no place for the column 'extra'"):
        db.sql("COPY a FROM '2.csv' (append)")
    assert rows(db, "INSERT INTO a SELECT t, v FROM '2.csv'; FROM a") == [(0, 1), (1, 3)]


def test_append_loses_no_hour(db):
    Path("1.csv").write_text("t,v\n2024-01-01,1\n")
    Path("2.csv").write_text("t,v\n2024-01-02 12:00,1\n")
    Path("3.csv").write_text("t,v\n2024-01-03 00:00,1\n")
    db.sql("COPY a FROM '1.csv' (dims ['t']); COPY a FROM '3.csv' (append)")
    assert db["a"].labels["t"].dtype == "M8[D]"
    db.sql("COPY a FROM '2.csv' (append)")
    assert db.sql("SELECT day(t), hour(t) FROM a").fetchall() == [(1, 0), (2, 12), (3, 0)]


def test_an_array_without_dimensions_takes_a_row(db):
    db["s"] = 7.0
    assert rows(db, "COPY s TO 's.parquet'; COPY a FROM 's.parquet'") == [(7,)]
    assert rows(db, "INSERT INTO a VALUES (3)") == [(3,)]


def test_masks_fields_and_indexes_are_kept(db):
    db["a"] = np.ma.array([0, 1, 2**60 + 1], mask=[0, 1, 0])
    assert rows(db) == [(0, 0), (1, None), (2, 2**60 + 1)]
    db["a"] = dask.array.ma.masked_equal(dask.array.arange(2.0), 1)
    assert rows(db) == [(0, 0), (1, None)]
    db["a"] = np.array([(1, 2.5)], [("n", "i1"), ("x", "f8")])
    assert rows(db) == [(0, 1, 2.5)] and db["a"].attributes == {"n": "int8", "x": "float64"}
    db.create("a", pd.Series([1, 2], ["b", "a"]), dims=["d0"], replace=True)
    assert rows(db) == [("a", 2), ("b", 1)]


def test_a_closed_file_is_our_error(db):
    with h5py.File("x.h5", "w") as file:
        result = db.sql("FROM $x", {"x": file.create_dataset("x", data=[1, 2])})
    with pytest.raises(arraydb.DataError, match="is its file open"):
        result.fetchall()


def test_brackets_refuse_other_labels(db):
    values = xr.DataArray(np.eye(2), {"k": ["a", "b"], "j": [0, 1]})
    a = db.create("a", values)
    a[::-1] = 2 * values[::-1]
    a[0, 1] = None
    for other in (values[::-1], values.T):
        with pytest.raises(arraydb.Error, match="use INSERT"):
            a[:] = other
    np.testing.assert_equal(a[:], [[2, np.nan], [0, 2]])


@pytest.mark.parametrize("suffix", ["nc", "parquet"])
def test_append_mixes_no_units(db, suffix):
    for day, units in enumerate(["K", "degC"]):
        db.sql(f"""CREATE OR REPLACE ARRAY s AS build(<v: double> [t={day}:{day}], 1);
                   ALTER ARRAY s SET METADATA (units '{units}'); COPY s TO '{units}.{suffix}'""")
    with pytest.raises(arraydb.DataError, match="in units of 'degC', but the array air in 'K'"):
        db.sql(f"COPY air FROM 'K.{suffix}'; COPY air FROM 'degC.{suffix}' (append)")
    db["air"].append(db.sql(f"SELECT v + 273 AS v FROM 'degC.{suffix}'"), along="t")
    assert db["air"][:].tolist() == [1, 274]


@pytest.mark.parametrize("path", ["catalog.mdb", "FORMAT", "arrays/x.csv"])
def test_an_export_spares_a_databases_own_files(db, path):
    with arraydb.connect("other.adb") as other:
        with pytest.raises(arraydb.InputOutputError, match="belongs to the database"):
            db.sql(f"COPY [1] TO 'other.adb/{path}' (format 'csv')")
        other["x"] = [1]


def test_a_netcdf_file_is_opened_once_for_a_statement_and_closed_after_it(db, monkeypatch):
    names = [f"c{number}" for number in range(20)]
    xarray.Dataset({name: ("t", [1.0, 2.0]) for name in names}).to_netcdf("wide.nc")
    opened, dataset = [], netCDF4.Dataset
    monkeypatch.setattr(netCDF4, "Dataset", lambda path: opened.append(dataset(path)) or opened[-1])
    db.sql("COPY wide FROM 'wide.nc' (variable ?)", [names])
    assert [file.isopen() for file in opened] == [False] and db["wide"][1]["c19"] == 2
