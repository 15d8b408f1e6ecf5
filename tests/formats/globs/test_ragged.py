import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import xarray as xr
import zarr

import arraydb
from arraydb import DataError, NotFoundError, QueryError
from formats.matlab.test_structs import put

LENGTHS = {1: 3, 2: 5, 10: 2}
TRIALS = {f"t{n}": n + np.arange(1.0, 1 + 2 * length).reshape(length, 2) for n, length in LENGTHS.items()}
PAD = "stack 'trial', pad true"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def expected(arrays):
    out = np.full((len(arrays), *np.max([each.shape for each in arrays], axis=0)), np.nan)
    for at, each in enumerate(arrays):
        out[(at, *map(slice, each.shape))] = each
    return out


def imported(db, path, options):
    db.sql("DROP ARRAY IF EXISTS x")
    db.sql(f"COPY x FROM '{path}' ({options})")
    return db["x"]


def series(name, **values_by_time):
    times = [float(time[1:]) for time in values_by_time]
    xr.DataArray(list(values_by_time.values()), {"time": times}, name="y").to_netcdf(name)


@pytest.mark.parametrize("suffix", ["npy", "npz", "nc", "h5", "zarr", "mat", "tns", "parquet", "arrow", "csv"])
def test_files_of_every_format_are_padded(db, suffix):
    for name, values in TRIALS.items():
        db.sql(f"COPY (FROM $x) TO '{name}.{suffix}'" + " (matrix true)" * (suffix == "csv"), {"x": values})
    found = imported(db, f"t*.{suffix}", PAD)
    np.testing.assert_array_equal(found.to_numpy(), expected(list(TRIALS.values())))
    assert list(found.labels["trial"]) == list(TRIALS)


def test_without_pad_the_error_mentions_it(db):
    for name, values in TRIALS.items():
        np.save(name, values)
    with pytest.raises(DataError, match=r"'t2.npy' is on another grid.*5 positions, not 3.*pad true"):
        imported(db, "t*.npy", "stack 'trial'")
    with pytest.raises(QueryError, match="pad needs stack"):
        imported(db, "t*.npy", "pad true")


def test_integers_keep_every_digit(db):
    np.save("a", np.array([2**62 + 1, 0, -3]))
    np.save("b", np.array([7], np.int8))
    imported(db, "*.npy", PAD)
    assert [v for (v,) in db.sql("SELECT v FROM x").fetchall()] == [2**62 + 1, 0, -3, 7, None, None]


def test_large_arrays_are_padded_in_pieces_along_every_mode(tmp_path):
    arrays = [np.random.default_rng(0).random(shape) for shape in [(300, 90), (170, 400), (0, 5)]]
    for at, each in enumerate(arrays):
        np.save(f"a{at}", each)
    with arraydb.connect(tmp_path / "test.adb", memory_limit="2MB") as db:
        np.testing.assert_array_equal(imported(db, "a*.npy", PAD).to_numpy(), expected(arrays))
        part = db.sql("FROM read('a*.npy', stack => 'trial', pad => true)[:, 150:290:7, ::3]").to_numpy()
    np.testing.assert_array_equal(part, expected(arrays)[:, 150:290:7, ::3])


def test_labels_are_matched_and_not_positions(db):
    series("a.nc", t1=10, t2=20, t4=40)
    series("b.nc", t0=1, t2=2)
    series("c.nc", t2=5, t4=6)
    found = imported(db, "*.nc", PAD)
    assert list(found.labels["time"]) == [0, 1, 2, 4]
    rows = db.sql("SELECT trial, time, y FROM x WHERE y IS NOT NULL").fetchall()
    assert rows == [("a", 1, 10), ("a", 2, 20), ("a", 4, 40), ("b", 0, 1), ("b", 2, 2), ("c", 2, 5), ("c", 4, 6)]
    imported(db, "*.nc", f"{PAD}, drop_labels ['time']")
    assert db.sql("SELECT y FROM x WHERE trial = 'c'").fetchall() == [(5,), (6,), (None,)]


def test_text_labels_in_another_order_carry_their_further_labels(db):
    for name, ions in {"a": ["na", "k", "cl"], "b": ["cl", "mg", "na"]}.items():
        coords = {"ion": ions, "letters": ("ion", list(map(len, ions)))}
        xr.DataArray([1.0, 2.0, 3.0], coords, ["ion"], name="y").to_netcdf(f"{name}.nc")
    assert list(imported(db, "*.nc", PAD).labels["ion"]) == ["na", "k", "cl", "mg"]
    rows = db.sql("SELECT ion, letters, y FROM x WHERE trial = 'b'").fetchall()
    assert rows == [("na", 2, 3), ("k", None, None), ("cl", 2, 1), ("mg", 2, 2)]


def test_labels_that_cannot_be_matched_are_refused(db):
    series("a.nc", t1=1, t2=2)
    xr.DataArray([1, 2, 3], dims="time", name="y").to_netcdf("b.nc")
    xr.DataArray([1, 2], {"time": [5.0, 5.0]}, name="y").to_netcdf("c.nc")
    with pytest.raises(DataError, match=r"none in 'b.nc'.*drop_labels"):
        imported(db, "[ab].nc", PAD)
    with pytest.raises(DataError, match=r"'c.nc' repeat.*drop_labels"):
        imported(db, "[ac].nc", PAD)


def write_hdf5():
    with h5py.File("s.h5", "w") as file:
        for name, values in {**TRIALS, "count": 3, "deeper/t4": np.ones(4)}.items():
            file[f"trials/{name}"] = values


def write_netcdf():
    with netCDF4.Dataset("s.nc", "w") as file:
        group = file.createGroup("trials")
        group.createDimension("cell", 2)
        for name, values in TRIALS.items():
            group.createDimension(f"time_{name[1:]}", len(values))
            group.createVariable(name, "f8", (f"time_{name[1:]}", "cell"))[:] = values


def write_zarr():
    group = zarr.create_group("s.zarr").create_group("trials")
    for name, values in TRIALS.items():
        group.create_array(name, data=values)


WRITERS = {
    "h5": write_hdf5,
    "nc": write_netcdf,
    "zarr": write_zarr,
    "npz": lambda: np.savez("s.npz", other=np.ones(3), **{f"trials/{name}": each for name, each in TRIALS.items()}),
    "mat": lambda: scipy.io.savemat("s.mat", {"trials": {**TRIALS, "note": "text"}}),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_glob_of_variables(db, suffix):
    WRITERS[suffix]()
    found = imported(db, f"s.{suffix}", f"variable 'trials/*', {PAD}")
    np.testing.assert_array_equal(found.to_numpy(), expected(list(TRIALS.values())))
    assert list(found.labels["trial"]) == list(TRIALS)
    assert found.dims == (("trial", "time", "cell") if suffix == "nc" else ("trial", "d0", "d1"))
    with pytest.raises(QueryError, match=r"3 variables match.*stack"):
        imported(db, f"s.{suffix}", "variable 'trials/*'")
    with pytest.raises(NotFoundError, match=r"matches 'trails/\*'"):
        imported(db, f"s.{suffix}", f"variable 'trails/*', {PAD}")


def save_73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, each in variables.items():
            put(file, name, each)


@pytest.mark.parametrize("version", ["5", "7.3", "sparse"])
def test_a_cell_array_of_matrices(db, version):
    arrays = [*TRIALS.values(), np.zeros((0, 0)), *[np.eye(2)] * 7]
    cells = np.fromiter(map(scipy.sparse.csc_array, arrays) if version == "sparse" else arrays, object)
    (save_73 if version == "7.3" else scipy.io.savemat)("s.mat", {"runs": cells})
    found = imported(db, "s.mat", f"variable 'runs/*', {PAD}")
    np.testing.assert_array_equal(found.to_numpy(), expected(arrays))
    assert list(found.labels["trial"]) == list(map(str, range(1, 12)))
    with pytest.raises(DataError, match="pad true"):
        imported(db, "s.mat", "variable 'runs/*', stack 'trial'")


def test_an_element_that_is_no_array_is_not_skipped(db):
    scipy.io.savemat("s.mat", {"runs": np.fromiter([np.eye(2), "lost"], object)})
    with pytest.raises(DataError, match="'runs/2' is a MATLAB char"):
        imported(db, "s.mat", f"variable 'runs/*', {PAD}")


@pytest.mark.parametrize("suffix", ["h5", "mat"])
def test_several_globs_in_several_files(db, suffix):
    for day in ("mon", "tue"):
        trials = {name: {"spikes": each, "lfp": -each} for name, each in TRIALS.items()}
        scipy.io.savemat(f"{day}.mat", {"trials": trials})
        with h5py.File(f"{day}.h5", "w") as file:
            file.update({f"trials/{name}/{key}": x for name, each in trials.items() for key, x in each.items()})
    found = imported(db, f"*.{suffix}", f"variable ['trials/*/spikes', 'trials/*/lfp'], {PAD}")
    assert list(found.labels["trial"]) == [f"{day}/{name}" for day in ("mon", "tue") for name in TRIALS]
    np.testing.assert_array_equal(db.sql("SELECT -lfp FROM x").to_numpy(), expected([*TRIALS.values()] * 2))


def test_variables_may_begin_with_the_name_of_the_new_dimension(db):
    np.savez("s.npz", trial2=[1, 2], trial10=[3], rate2=[4, 5], rate10=[6])
    imported(db, "s.npz", f"variable 'trial*', {PAD}")
    assert db.sql("SELECT trial, sum(v) FROM x GROUP BY trial").fetchall() == [("trial2", 3), ("trial10", 3)]
    imported(db, "s.npz", "variable ['trial*', 'rate*'], stack 'run', pad true")
    assert db.sql("SELECT run, sum(trial * rate) FROM x GROUP BY run").fetchall() == [("2", 14), ("10", 18)]
