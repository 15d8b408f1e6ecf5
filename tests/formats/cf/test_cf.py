"""NetCDF, HDF5 and Zarr, against xarray and their own libraries."""

from pathlib import Path

import h5py
import iris_sample_data
import netCDF4
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr

from arraydb.formats.labelling import to_coordinate
from arraydb_operators.arrays.materialise import to_numpy
from arraydb_operators.relational.cells.tensor_adapters import AttributeArray, Cells
from arraydb_storage import DataError, Dimension, LimitError, QueryError
from formats.files import cells, gridded, labels, load, meanings, metadata, new_run, save

SAMPLES = sorted(Path(iris_sample_data.path).rglob("*.nc"))


def assert_equals_xarray(array, theirs):
    assert array.schema.dims == theirs.dims
    np.testing.assert_array_equal(to_numpy(AttributeArray(array.array, None), new_run(1 << 24)), theirs.values)
    found = {each.name or d.name: each for d in array.schema.dimensions for each in (d.meaning, *d.labels)}
    for name, coordinate in theirs.coords.items():
        if coordinate.ndim == 1 and name != theirs.name:
            np.testing.assert_array_equal(to_coordinate(found[name]), coordinate.values)


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_the_iris_samples_equal_xarray(path):
    with xr.open_dataset(path, decode_timedelta=False) as dataset:
        names = [name for name, each in dataset.data_vars.items() if each.ndim and each.dtype.kind in "iuf"]
        for name in names:
            array = load(path, variable=name)
            assert_equals_xarray(array, dataset[name])
            assert metadata(array).get("units") == dataset[name].attrs.get("units")
    if not path.stem.startswith(("atlantic", "space")):
        assert load(path).schema.attributes[0].name in names


def climate(calendar="standard"):
    values = np.random.default_rng(0).random((4, 3)) * 40 + 260
    values[1, 2] = np.nan
    time = xr.date_range("2000-02-27 06:00", periods=4, calendar=calendar)
    coordinates = {"time": time, "x": [0, 1, 2], "name": ("x", ["a", "bé", "c"])}
    return xr.Dataset({"air": (("time", "x"), values, {"units": "K"})}, coordinates)


@pytest.mark.parametrize("calendar", ["standard", "360_day", "noleap"])
@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", 2, 3])
def test_packed_values_equal_xarray(tmp_path, kind, calendar):
    scale = np.float32(0.01) if kind == "NETCDF4" else 0.01
    encoding = {"air": {"dtype": "i2", "scale_factor": scale, "add_offset": type(scale)(280), "_FillValue": -999}}
    if isinstance(kind, str):
        climate(calendar).to_netcdf(path := tmp_path / "x.nc", format=kind, encoding=encoding)
    else:
        dataset = climate(calendar).assign_coords(name=climate().name.astype(object))
        dataset.to_zarr(path := tmp_path / "x.zarr", zarr_format=kind, encoding=encoding, consolidated=False)
    array = load(path)
    with xr.open_dataset(path, **({} if isinstance(kind, str) else {"consolidated": False})) as theirs:
        assert_equals_xarray(array, theirs.air)
        assert array.array.types == (theirs.air.dtype.name,) and isinstance(array.array, Cells)
    assert metadata(array) == {"units": "K"} and array.schema.dimensions[1].own_labels.values.tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["x.nc", "x.h5", "x2.zarr", "x3.zarr"])
def test_xarray_reads_our_exports(tmp_path, name):
    time = Dimension("time", 2, labels=(labels("timestamp_360_day", ["2001-02-30", "2001-03-01 06:00"]),))
    site = Dimension("site", 2, labels=(labels("text", ["a", "é"]), labels("float64", [1.5, 2], "height")))
    array = gridded(np.ma.masked_equal(np.array([[0, 1], [2, 3]], "i2"), 2), [time, site], metadata={"units": "K"})
    options = {"zarr_format": int(name[1])} if "zarr" in name else {}
    path = save(array, tmp_path / name, variable="n", **options)
    with xr.open_dataset(path, engine="zarr" if options else "netcdf4") as theirs:
        assert_equals_xarray(array, theirs.n)
        assert set(theirs.coords) == {"time", "site", "height"} and theirs.n.units == "K"


def write_times(path, units, calendar, numbers):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", None)
        file.createVariable("time", "f8", "time").setncatts({"units": units, "calendar": calendar})
        file["time"][:] = numbers
        file.createVariable("v", "i1", "time", fill_value=-1).setncatts({"_Unsigned": "true"})
        file["v"].set_auto_maskandscale(False)
        file["v"][:] = [-2, -1]
    return path


def test_times_and_unsigned_bytes(tmp_path):
    array = load(write_times(tmp_path / "x.nc", "days since 1-1-1 00:00:0.0", "standard", [730121, 730121 + 1 / 24]))
    assert meanings(array) == {"time": ["2000-01-01 00:00:00", "2000-01-01 01:00:00"]}
    assert array.array.types == ("uint8",) and cells(array) == [254, None] and array.schema.dimensions[0].unbounded
    for units, calendar in [("days since 2000-1-1", "lunar"), ("months since 1850-1-1", "standard")]:
        with pytest.raises(DataError, match=f"x.nc.*'{calendar}'.*decode_times false"):
            load(write_times(tmp_path / "x.nc", units, calendar, [0, 1]))
    assert meanings(load(tmp_path / "x.nc", decode_times=False)) == {"time": [0, 1]}


def test_variables_are_chosen_or_listed(tmp_path):
    climate().assign(wet=lambda each: each.air > 280, area=("x", [1, 2, 3])).to_netcdf(path := tmp_path / "x.nc")
    with pytest.raises(QueryError, match="several arrays: air, wet, area"):
        load(path)
    with pytest.raises(QueryError, match="did you mean 'air'"):
        load(path, variable="aire")
    with pytest.raises(QueryError, match="different grids"):
        load(path, variable=["air", "area"])
    both = load(path, variable=["wet", "AIR"])
    assert both.array.types == ("bool", "float64") and metadata(both)["air"] == {"units": "K"}


def test_a_classic_file_that_is_cut_off_is_refused(tmp_path):
    climate().to_netcdf(path := tmp_path / "x.nc", format="NETCDF3_64BIT")
    path.write_bytes(path.read_bytes()[:-16])
    with pytest.raises(DataError, match="cut off"):
        load(path)


def test_a_file_with_text_can_be_read_while_xarray_has_it_open(tmp_path):
    climate().to_netcdf(path := tmp_path / "x.nc")
    with xr.open_dataset(path) as theirs:
        for _ in range(5):
            assert_equals_xarray(load(path), theirs.air)


def test_hdf5_groups_scales_and_chunks(tmp_path):
    values = np.arange(64 * 90, dtype=">i4").reshape(64, 90)
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        data = file.create_dataset("run/data", data=values, chunks=(64, 9), compression="gzip")
        file.create_dataset("axes/nm", data=np.arange(90.0) + 250).make_scale()
        data.dims[1].attach_scale(file["axes/nm"])
    array = load(path)
    assert cells(array) == values.tolist() and meanings(array)["nm"][0] == 250 and array.schema.dims == ("d0", "nm")
    assert all(edge % 9 == 0 for edge in array.array.grid(new_run(1 << 18)).edges[1])
    assert cells(array, run=new_run(1 << 14)) == values.tolist()
    with pytest.raises(LimitError, match="decoded whole"):
        load(path, new_run(1 << 12))


@pytest.mark.parametrize("version", [2, 3])
def test_the_fill_value_of_a_plain_zarr_array_is_a_value(tmp_path, version):
    path = tmp_path / "x.zarr"
    zarr.create_array(path, shape=(2, 2), dtype="i4", chunks=(1, 2), zarr_format=version)[0] = [0, 1]
    assert cells(load(path)) == [[0, 1], [0, 0]]


@pytest.mark.filterwarnings("ignore:The Pickle codec")
def test_pickled_zarr_chunks_are_not_read(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", shape=2, dtype="i4", zarr_format=2, filters=[numcodecs.Pickle()])
    with pytest.raises(DataError, match="pickled"):
        cells(load(tmp_path / "x.zarr"))


def test_a_coordinate_that_cannot_be_times_is_kept_as_numbers_with_a_notice(tmp_path, caplog):
    when = ("x", [0, 1], {"units": "days since 2000-01-01", "calendar": "lunar"})
    xr.Dataset({"v": ("x", [1.0, 2.0])}, {"when": when}).to_netcdf(tmp_path / "x.nc")
    assert cells(load(tmp_path / "x.nc")) == [1, 2] and "'when' is kept as numbers: the calendar" in caplog.text
