import dask.array
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
import zarr

from arraydb.formats.objects.convert import from_object
from arraydb.formats.objects.xarray import to_xarray
from arraydb_storage import DataError
from formats.files import cells, meanings, new_run, rows

VALUES = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize("value", [VALUES, np.float64(1), [[1]], 1, "x.npy", None])
def test_plain_values_are_left_alone(value):
    assert from_object(value) is None


@pytest.mark.parametrize("calendar", ["standard", "360_day", "noleap"])
def test_xarray_comes_back_identical(calendar):
    time = xr.date_range("2000-02-28", periods=3, calendar=calendar)
    coordinates = {"time": time, "x": list("abcd"), "height": ("x", [1.5, 2, 3, 4])}
    original = xr.DataArray(VALUES, coordinates, ("time", "x"), "air", {"units": "K"})
    for each in (original, original.chunk(time=1), xr.Dataset({"air": original, "wet": original > 3}, attrs={"a": 1})):
        found = from_object(each)
        data = [np.array(cells(found, number)) for number in range(len(found.array.types))]
        xr.testing.assert_identical(to_xarray(found.schema, data, found.metadata), each)
    assert from_object(original.rename("a b")).schema.attributes[0].name == "v"
    with pytest.raises(DataError, match="one grid"):
        from_object(xr.Dataset({"a": ("x", [1]), "b": ("y", [1])}))


def test_chunked_arrays_are_read_along_their_chunks(tmp_path):
    values = np.arange(6000.0).reshape(60, 100)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        for each in (
            dask.array.from_array(values, (60, 7)),
            zarr.array(values, chunks=(60, 7)),
            file.create_dataset("x", data=values, chunks=(60, 7)),
        ):
            found = from_object(each)
            down, across = found.array.grid(new_run(1 << 18)).edges
            assert down == (0, 60) and len(across) > 2 and all(edge % 7 == 0 for edge in across[:-1])
            assert cells(found) == values.tolist()


def test_a_chunk_larger_than_a_box_is_decoded_once():
    decoded = []
    source = dask.array.ones((2, 900), chunks=(1, 900)).map_blocks(lambda x: decoded.append(1) or x, meta=VALUES)
    assert np.sum(cells(from_object(source), run=new_run(1 << 14))) == 1800 and len(decoded) == 2


def test_a_netcdf_variable_keeps_its_labels_and_its_settings(tmp_path):
    with netCDF4.Dataset(tmp_path / "x.nc", "w") as file:
        file.createDimension("x", 2)
        file.createVariable("x", "f8", "x")[:] = [5, 6]
        file.createVariable("n", "i2", "x", fill_value=-1)[0] = 0
        found = from_object(file["n"])
        assert cells(found) == file["n"][:].tolist() == [0, None] and meanings(found) == {"x": [5, 6]}


def test_scipy_duplicates_add_up():
    matrix = scipy.sparse.coo_array(([1, 2, 3], ([1, 1, 0], [2, 2, 0])), (2, 9))
    found = from_object(matrix)
    assert rows(found) == [(0, 0, 3), (1, 2, 3)] and matrix.nnz == 3
    assert found.schema.shape == (2, 9) and found.schema.attributes[0].default == 0


def test_tables():
    frame = pd.DataFrame({"a": ["x", None], "b": pd.array([None, 1], "Int8"), 3: [np.nan, 0.5]})
    plain = [("x", None, None), (None, 1, 0.5)]
    arrow = pa.table({str(name): frame[name] for name in frame})
    for each in (frame, frame.set_index("a"), frame.set_index(["a", "b"])[3], arrow, arrow.to_reader(1)):
        found = from_object(each)
        assert found.names == ("a", "b", "3") and rows(found) == rows(found) == plain
    assert from_object(pd.Series([1])).names == ("v",)
    with pytest.raises(DataError, match="DataFrame"):
        from_object(pd.DataFrame({"a": [1, "x"]}))


def test_a_stream_that_failed_does_not_pass_for_a_shorter_one():
    def batches():
        yield batch
        raise OSError("connection lost")

    batch = pa.record_batch({"a": [1, 2]})
    found = from_object(pa.RecordBatchReader.from_batches(batch.schema, batches()))
    for cause in "connection lost", "cannot be read again":
        with pytest.raises(DataError, match=cause):
            rows(found)
