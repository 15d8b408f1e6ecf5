"""Files at URLs give what the same files give on a disk, and only the ranges that are needed are fetched."""

import threading
from pathlib import Path

import h5py
import iris_sample_data
import netCDF4
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

import arraydb

VALUES = np.random.default_rng(0).random((16, 128, 256))
PLANE = VALUES[0].nbytes
SMALL = xr.DataArray(VALUES[:3, :4, :5], {"t": [10, 20, 30]}, ("t", "y", "x"), "v", {"units": "K"})
SAMPLES = Path(iris_sample_data.path)


def chunked(path, **options):
    chunks = (1, *VALUES.shape[1:])
    if path.suffix == ".npy":
        np.save(path, VALUES)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("v", data=VALUES, **options)
    elif path.suffix == ".nc":
        xr.Dataset({"v": (("t", "y", "x"), VALUES)}).to_netcdf(path, encoding={"v": {"chunksizes": chunks}})
    else:
        zarr.create_array(path, data=VALUES, chunks=chunks, compressors=None, **options)
    return path


LAYOUTS = {
    "npy": ("a.npy", {}),
    "contiguous": ("a.h5", {}),
    "chunked": ("a.h5", {"chunks": (1, 128, 256)}),
    "netcdf": ("a.nc", {}),
    "zarr 2": ("a.zarr", {"zarr_format": 2}),
    "zarr 3": ("a.zarr", {}),
    "shards": ("a.zarr", {"shards": (8, 128, 256)}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_slice_fetches_only_its_chunks(db, server, tmp_path, layout):
    name, options = LAYOUTS[layout]
    url = server.upload(chunked(tmp_path / name, **options))
    assert np.array_equal(db.sql("FROM read($1)[6:9]", [url]).to_numpy(), VALUES[6:9])
    assert server.nbytes <= 1.2 * 3 * PLANE
    assert np.array_equal(db.sql("FROM read($1)[::3, 5, 7::2]", [url]).to_numpy(), VALUES[::3, 5, 7::2])


@pytest.mark.parametrize("name", ["a.npy", "a.nc", "a.zarr"])
def test_a_decomposition_downloads_its_source_once(s3, tmp_path, name):
    url, query = s3.upload(chunked(tmp_path / name)), "FROM CP(read($1), rank => 2, max_iter => 6, tol => 0)"
    with arraydb.connect(memory_limit="4MB", storage_options=s3.options) as db:
        db.sql(f"CREATE MODEL far AS {query}", [url])
        db.sql(f"CREATE MODEL near AS {query}", [str(tmp_path / name)])
        assert db["far"].fit == pytest.approx(db["near"].fit)
    assert VALUES.nbytes <= s3.nbytes <= 1.05 * VALUES.nbytes


def test_parquet_fetches_only_the_columns_that_are_used(db, server, tmp_path):
    columns = {f"c{number}": plane.ravel() for number, plane in enumerate(VALUES)}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", row_group_size=8192, use_dictionary=False)
    found = db.sql("SELECT sum(c3), sum(c9) FROM read($1)", [server.upload(tmp_path / "t.parquet")]).fetchall()
    assert found[0] == pytest.approx((VALUES[3].sum(), VALUES[9].sum()))
    assert server.nbytes <= 1.2 * 2 * PLANE + (1 << 17)


@pytest.mark.parametrize(
    "suffix", ["npy", "npz", "nc", "h5", "zarr", "mat", "parquet", "arrow", "csv.gz", "xlsx", "tns"]
)
def test_an_export_to_a_bucket_reads_back_like_one_to_a_disk(db, s3, tmp_path, suffix):
    db["a"] = SMALL
    found = []
    for place in tmp_path, s3.bucket:
        db.sql("COPY a TO $1", [f"{place}/a.{suffix}"])
        db.sql("COPY b FROM $1", [f"{place}/a.{suffix}"])
        found.append((db.sql("FROM b").fetchall(), db.sql("DESCRIBE b").fetchall()))
        del db["b"]
    assert found[0] == found[1] and len(found[0][0]) == SMALL.size
    assert not list((tmp_path / "test.adb" / "staging").glob("*/a.*"))


def test_other_programs_read_an_exported_store(db, s3):
    db["a"] = SMALL
    db.sql("COPY a TO $1", [url := f"{s3.bucket}/a.zarr"])
    xr.testing.assert_identical(xr.open_zarr(url, storage_options=s3.options)["v"].load(), SMALL)
    assert [each.path for each in s3.requests if each.method == "PUT"][-1].endswith("a.zarr/zarr.json")


@pytest.mark.parametrize("suffix", ["npz", "nc"])
def test_a_model_goes_to_a_bucket_and_back(db, s3, suffix):
    db["m"] = arraydb.cp(SMALL, rank=2)
    db.sql("COPY m TO $1; COPY again FROM $1", [f"{s3.bucket}/m.{suffix}"])
    assert np.array_equal(db["again"].factors[1], db["m"].factors[1])


@pytest.mark.parametrize(
    "path", [each for each in sorted(SAMPLES.rglob("*.nc")) if each.stat().st_size < 1e6], ids=lambda path: path.name
)
def test_netcdf_files_of_other_programs_read_as_they_do_on_a_disk(db, s3, path):
    url = s3.upload(path)
    with netCDF4.Dataset(path) as file:
        name = max(file.variables, key=lambda name: file[name].size * ("bounds" not in name))
    local, remote = (db.sql("FROM read($1, variable => $2)", [each, name]).to_xarray() for each in (str(path), url))
    xr.testing.assert_identical(local, remote)


def test_netcdf_features_read_as_they_do_on_a_disk(db, s3, tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.empty, file.names = "", ["a", "b"]
        file.createDimension("t", None)
        file.createDimension("site", 2)
        file.createVariable("site", str, ("site",))[:] = np.array(["x", "é"], object)
        file.createGroup("g").createVariable("v", "f4", ("t", "site"))[2] = [1, 2]
        file["g/v"].setncatts({"note": "", "range": [1.5, 2.5], "count": np.int16(3)})
    db.sql("COPY near FROM $1; COPY far FROM $2", [str(path), s3.upload(path)])
    xr.testing.assert_identical(db["near"].to_xarray(), db["far"].to_xarray())
    assert db["near"].schema == db["far"].schema and np.isnan(db["far"][0]).all()


def test_a_variable_shorter_than_its_unlimited_dimension_is_padded(db, s3, tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("t", None)
        file.createVariable("long", "f8", ("t",))[:] = [1, 2, 3]
        file.createVariable("short", "f8", ("t",))[:1] = [1]
    found = db.sql("FROM read($1, variable => 'short')", [s3.upload(path)]).to_numpy()
    assert np.array_equal(found, [1, np.nan, np.nan], equal_nan=True)


def test_globs_and_partitioned_folders(db, s3, tmp_path):
    for number in 1, 2, 10:
        np.save(tmp_path / f"run{number}.npy", VALUES[number, :2, :2])
        s3.upload(tmp_path / f"run{number}.npy")
    stacked = db.sql("FROM read($1, stack => 'run')", [f"{s3.bucket}/run*.npy"])
    assert np.array_equal(stacked.to_numpy(), VALUES[[1, 2, 10], :2, :2])
    assert db.sql("FROM read($1, stack => 'run')", [f"{s3.bucket}/run?.npy"]).shape == (2, 2, 2)
    pq.write_to_dataset(pa.table({"year": [2023, 2024], "v": [1, 2]}), tmp_path / "rows", ["year"])
    (tmp_path / "rows" / "_SUCCESS").touch()
    assert db.sql("SELECT year, v FROM read($1)", [s3.upload(tmp_path / "rows")]).fetchall() == [(2023, 1), (2024, 2)]


def test_zarr_groups_with_and_without_consolidated_metadata(db, s3, web, tmp_path):
    SMALL.to_zarr(tmp_path / "plain.zarr", consolidated=False)
    SMALL.to_zarr(tmp_path / "indexed.zarr", consolidated=True, zarr_format=2)
    for url in s3.upload(tmp_path / "plain.zarr"), web.upload(tmp_path / "indexed.zarr"):
        xr.testing.assert_identical(db.sql("FROM read($1)", [url]).to_xarray().drop_vars(["x", "y"]), SMALL)
    with pytest.raises(arraydb.QueryError, match="consolidated metadata"):
        db.sql("FROM read($1)", [web.upload(tmp_path / "plain.zarr")])


def test_a_chunk_that_was_never_written_holds_the_fill_value(db, server, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(4,), chunks=(2,), dtype="f8", fill_value=7)[:2] = 1
    assert db.sql("FROM read($1)", [server.upload(tmp_path / "a.zarr")]).to_numpy().tolist() == [1, 1, 7, 7]


def test_chunks_are_fetched_at_the_same_time(db, server, tmp_path):
    """The server answers no request for a chunk until eight have arrived."""
    url, barrier = server.upload(chunked(tmp_path / "a.zarr")), threading.Barrier(8, timeout=20)

    def wait_for_others(environ, start_response):
        if "/c/" in environ["PATH_INFO"]:
            barrier.wait()

    server.fault = wait_for_others
    db.sql("SET threads = 1")
    assert db.sql("SELECT sum(v) FROM read($1)", [url]).fetchall()[0][0] == pytest.approx(VALUES.sum())
    assert not barrier.broken
