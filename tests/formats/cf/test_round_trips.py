"""A file goes in and out again, and xarray finds the same values, coordinates and attributes."""

import logging
import os
import warnings
from pathlib import Path

import iris_sample_data
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import arraydb

SAMPLES = sorted(Path(iris_sample_data.path).rglob("*.nc"))
ARRAYS = {"atlantic_profiles": [["salinity", "theta"]], "space_weather": [["Ne"], ["TEC"]]}


def opened(path, **options):
    with warnings.catch_warnings(action="ignore"):
        dataset = xr.load_dataset(path, engine="zarr" if path.suffix == ".zarr" else "netcdf4", **options)
    dataset.attrs.pop("arraydb", None)
    return dataset


def through_a_database(db, source, target, variable=None):
    db.sql("COPY x FROM ? (replace, variable ?); COPY x TO ?", [source, variable, target])
    return opened(target)


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_the_iris_samples(db, tmp_path, path, suffix, caplog):
    before = opened(path)
    for names in ARRAYS.get(path.stem, [None]):
        db.sql("DROP ARRAY IF EXISTS x")
        after = through_a_database(db, path, tmp_path / f"out{suffix}", names)
        expected = before.drop_vars({"Ne", "TEC"} - set(names or ()), errors="ignore")
        expected = expected.drop_vars("height") if names == ["TEC"] else expected
        with netCDF4.Dataset(path) as file, warnings.catch_warnings(action="ignore"):
            for name, variable in file.variables.items():
                if name in expected and variable.ndim and (masked := np.ma.getmaskarray(variable[:])).any():
                    expected[name].values = np.where(masked, np.nan, expected[name].values)
        xr.testing.assert_identical(after, expected)
    assert all("default fill" in each.message for each in caplog.records if each.levelno >= logging.WARNING)


ATTRIBUTES = st.dictionaries(
    st.sampled_from(["long_name", "Model scenario", "comment", "_CoordinateAxisType", "step-size", "größe", "source"]),
    st.one_of(
        st.sampled_from(["", "K", "naïve\ntext", 7, -2.5, np.float32(0.1), np.inf, np.int16(3)]),
        st.sampled_from([[1, 2, 3], [0.5, 1.5], ["a", "bc"]]),
    ),
    max_size=3,
)
KINDS = ["f8", "f4", "i8", "u2", "i1", "bool", "text", "bytes", "count", "time", "time_ns", "gap", "duration"]
KINDS += ["360_day", "noleap", "all_leap", "julian", "early"]


def values_of(kind, shape, random):
    order = random.permutation(int(np.prod(shape))).reshape(shape)
    if kind in ("360_day", "noleap", "all_leap", "julian", "early"):
        start, calendar = ("1582-09-20", "standard") if kind == "early" else ("1899-12-01", kind)
        times = xr.date_range(start, periods=order.size, freq="301h", calendar=calendar, use_cftime=True)
        return np.asarray(np.array(times, object)[order], object)
    makers = {
        "text": lambda: np.array([f"né {n}" for n in order.flat], object).reshape(shape),
        "bytes": lambda: np.array([b"id%d" % n for n in order.flat]).reshape(shape),
        "count": lambda: np.arange(order.size).reshape(shape),
        "time": lambda: np.datetime64("1999-12-31T23:00", "ns") + order * np.timedelta64(90, "m"),
        "time_ns": lambda: np.datetime64("2024-02-29", "ns") + order * np.timedelta64(1001, "ns"),
        "gap": lambda: np.where(order == 1, np.datetime64("NaT"), np.datetime64("2001-01-01", "ns") + order * 10**9),
        "duration": lambda: (order * np.timedelta64(6, "h")).astype("m8[ns]"),
        "bool": lambda: order % 2 == 0,
        "i8": lambda: order + 2**60,
        "f8": lambda: order / 7 - 1,
        "f4": lambda: (order / 7).astype("f4"),
    }
    return np.asarray(makers.get(kind, lambda: (order * 2 + 1).astype(kind))())


@st.composite
def datasets(draw):
    random = np.random.default_rng(draw(st.integers(0, 99)))
    lengths = dict(zip("zyx", draw(st.lists(st.integers(1, 3), min_size=1, max_size=3)), strict=False))

    def variable(dims, kinds):
        shape = [lengths.get(dim, 2) for dim in dims]
        return xr.Variable(dims, values_of(draw(st.sampled_from(kinds)), shape, random), draw(ATTRIBUTES))

    data = {name: variable(list(lengths), KINDS[:6]) for name in draw(st.sampled_from([["v"], ["rain", "Wind"]]))}
    coordinates = {
        dim: variable([dim], [each for each in KINDS if each != "bool"]) for dim in lengths if draw(st.booleans())
    }
    for name in draw(st.sets(st.sampled_from(["depth", "nav_lat", "site"]))):
        coordinates[name] = variable(draw(st.permutations(list(lengths)))[: draw(st.integers(0, len(lengths)))], KINDS)
    names, supporting = list(data), {}
    for name, coordinate in list(coordinates.items()):
        if coordinate.dtype.kind == "f" and draw(st.booleans()):
            coordinate.attrs["bounds"] = f"{name}_edges"
            place = coordinates if draw(st.booleans()) else supporting
            place[f"{name}_edges"] = variable([*coordinate.dims, "side"], ["f8"])
            place[f"{name}_edges"].attrs.pop("long_name", None)  # xarray compares it with the coordinate's.
    if draw(st.booleans()):
        supporting["crs"] = xr.Variable((), 0, {"grid_mapping_name": "mercator", **draw(ATTRIBUTES)})
        for each in data.values():
            each.attrs["grid_mapping"] = "crs"
    return xr.Dataset(data | supporting, coordinates, draw(ATTRIBUTES)), names


@settings(max_examples=int(os.environ.get("DATASETS", 40)))
@given(datasets(), st.sampled_from([".nc", ".zarr"]), st.sampled_from([".nc", ".zarr"]))
def test_random_datasets(tmp_path_factory, drawn, first, second):
    (dataset, names), folder = drawn, tmp_path_factory.mktemp("round")
    source = folder / f"in{first}"
    with warnings.catch_warnings(action="ignore"):
        dataset.to_netcdf(source) if first == ".nc" else dataset.to_zarr(source)
    with arraydb.connect(folder / "db") as db:
        after = through_a_database(db, source, folder / f"out{second}", names)
    before = opened(source)
    for name in names:  # A boolean's mark is ours alone.
        after[name].attrs.pop("arraydb_type", None)
    xr.testing.assert_identical(after, before)


@pytest.mark.parametrize("suffix", [".nc", ".h5", ".zarr", ".npz", ".parquet", ".mat"])
def test_every_export_brings_all_labels_back(db, tmp_path, suffix):
    db["x"] = xr.Dataset(
        {"v": (("y", "x"), np.ones((2, 3)), {"units": "K"})},
        {
            "y": pd.date_range("2024-01-01", periods=2, tz="Asia/Tokyo"),
            "x": ("x", [0, 1, 2], {"bounds": "edges"}),
            "edges": (("x", "side"), np.arange(6.0).reshape(3, 2)),
            "lat": (("x", "y"), np.arange(6.0).reshape(3, 2), {"units": "degrees"}),
            "site": ("x", np.array(["a", None, "NULL"], object)),
            "lead": ((), np.timedelta64(6, "h")),
        },
        {"title": "a map"},
    )
    db["x"].set_labels("x", [7, None, 2**60 + 1], "code")
    db.sql("COPY x TO ?; COPY back FROM ?", [path := tmp_path / f"x{suffix}", path])
    assert db["back"].metadata == {"units": "K", "title": "a map"}
    assert sorted(db.sql("DESCRIBE back").fetchall()) == sorted(db.sql("DESCRIBE x").fetchall())
    query = "SELECT day(y), x, lat, site, code, lead FROM {}"
    assert db.sql(query.format("back")).fetchall() == db.sql(query.format("x")).fetchall()
    assert db.sql("SELECT day(y), lat, site, code FROM back WHERE x = 1").fetchall() == [
        (1, 2, None, None),
        (2, 3, None, None),
    ]
    assert db["back"].labels["edges"].tolist() == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_leaves_out_only_the_chunks_without_values(db, tmp_path, zarr_format):
    values = np.full((4, 1 << 14), np.nan)
    values[1, -1], values[3] = 1, 0
    db.create("x", values, chunks=(1, 1 << 14))
    db.sql("COPY x TO ? (zarr_format ?)", [path := tmp_path / "x.zarr", zarr_format])
    files = [each for each in (path / "v").rglob("*") if each.is_file() and each.name[0].isdigit()]
    assert len(files) == 2
    np.testing.assert_array_equal(opened(path)["v"], values)
