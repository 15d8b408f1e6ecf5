import h5py
import netCDF4
import numpy as np
import pyarrow.parquet
import pytest
import xarray
import zarr

import arraydb
from textbook import g

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def size(path):
    return sum(each.stat().st_size for each in [path, *path.rglob("*")] if each.is_file())


@pytest.mark.parametrize("suffix", ["nc", "zarr", "h5"])
@pytest.mark.parametrize(("factor_type", "zlib"), [(np.float32, False), (np.float64, True)])
def test_packed_input_is_no_larger_on_the_way_out(db, tmp_path, suffix, factor_type, zlib):
    steps = (3000 * np.sin(np.arange(600_000) / 900) + 40 * g(600_000)).astype(np.int16).reshape(60, 100, 100)
    steps[:, :9] = -32767
    with netCDF4.Dataset(source := tmp_path / "in.nc", "w") as file:
        dims = [file.createDimension(name, side) for name, side in zip("tyx", steps.shape, strict=True)]
        variable = file.createVariable("air", "i2", dims, fill_value=-32767, zlib=zlib)
        variable[...] = steps
        variable.setncatts(
            {"scale_factor": factor_type(0.013), "add_offset": factor_type(280.1), "valid_min": np.int16(-9000)}
        )
    db.sql("COPY air FROM $1; COPY air TO $2; COPY back FROM $2", [source, out := tmp_path / f"out.{suffix}"])
    assert size(out) < 1.03 * size(source) + 20_000
    np.testing.assert_array_equal(db["back"], db["air"], strict=True)
    assert db["back"].metadata == db["air"].metadata == db["air"].to_xarray().attrs and len(db["air"].metadata) == 1
    with xarray.open_dataset(out, engine="zarr" if suffix == "zarr" else "netcdf4") as theirs:
        np.testing.assert_allclose(theirs.air, db["air"], 1e-6)
    db.sql("UPDATE air SET air = 281.00001 WHERE t = 59 AND y = 50; COPY air TO $1; COPY back FROM $1 (replace)", [out])
    np.testing.assert_array_equal(db["back"], db["air"], strict=True)


def test_compression_and_chunks_reach_the_files(db, tmp_path):
    db.create("x", x := g(6, 50, 40).round(1), dims=["t", "y", "z"])
    for name, options in {
        "x.nc": "compression 'zlib', chunks {t: 1}",
        "x.h5": "compression 'gzip', chunks [2, 99, 10]",
        "x.zarr": "compression 'lz4', chunks 5",
        "two.zarr": "compression 'zstd', zarr_format 2",
        "x.parquet": "compression 'zstd'",
        "x.arrow": "compression 'lz4'",
        "x.npz": "compression 'zlib'",
    }.items():
        db.sql(f"COPY x TO $1 ({options})", [tmp_path / name])
        np.testing.assert_array_equal(db.sql("FROM ?", [tmp_path / name]), x)
    with netCDF4.Dataset(tmp_path / "x.nc") as file, h5py.File(tmp_path / "x.h5") as other:
        assert file["v"].filters()["zlib"] and file["v"].chunking()[0] == 1
        assert (other["v"].compression, other["v"].chunks) == ("gzip", (2, 50, 10))
    assert zarr.open(tmp_path / "x.zarr")["v"].chunks == (5, 5, 5) and size(tmp_path / "x.npz") < x.nbytes / 3
    assert pyarrow.parquet.read_metadata(tmp_path / "x.parquet").row_group(0).column(0).compression == "ZSTD"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("x.h5", "compression 'lz4'", "use zlib"),
        ("x.csv", "chunks 3", "does not apply"),
        ("x.nc", "chunks [1]", "1 sides"),
    ],
)
def test_refusals(db, tmp_path, name, options, message):
    db["x"] = g(2, 3)
    with pytest.raises(arraydb.QueryError, match=message):
        db.sql(f"COPY x TO ? ({options})", [tmp_path / name])


@pytest.mark.parametrize("suffix", ["npy", "npz", "nc", "h5", "zarr", "mat", "parquet", "arrow", "csv", "xlsx"])
@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_missing_applies_to_every_format(db, tmp_path, suffix, dtype):
    db["x"] = np.array([[1, -999], [-999, 4]], dtype)
    db.sql("COPY x TO ?", [path := tmp_path / f"x.{suffix}"])
    assert db.sql("SELECT count(*), count(COLUMNS('v|x')) FROM read(?, missing => -999)", [path]).fetchall() == [(4, 2)]
