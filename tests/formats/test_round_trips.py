"""What goes out comes back, or is refused; and every format fails in the same ways."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from arraydb.formats import Gridded
from arraydb.formats.schema_json import automatic_schema, unnamed
from arraydb_storage import Attribute, DataError, Dimension, InputOutputError, LimitError, QueryError
from arraydb_storage.schema.types import NUMBERS
from formats.files import (
    Listed,
    cells,
    expected,
    gridded,
    labels,
    load,
    long_form,
    metadata,
    new_run,
    rows,
    save,
    table,
)

WITH_NULLS = [(".nc", {}), (".h5", {}), (".zarr", {}), (".zarr", {"zarr_format": 2})]
DESCRIBED = [*WITH_NULLS, (".npz", {}), (".mat", {}), (".mat", {"version": "7.3"})]
DENSE = [*DESCRIBED, (".npy", {})]
SPARSE = [(".tns", {}), (".tns.gz", {}), (".mat", {}), (".mat", {"version": "7.3"})]
ALL = [*DENSE, (".tns.gz", {}), (".parquet", {}), (".arrow", {}), (".csv.gz", {})]

DIMENSIONS = [
    Dimension("time", 2, 0, True, (labels("timestamp_360_day", ["2001-02-30 12:00", "0850-01-01"]),)),
    Dimension("site", 3, labels=(labels("text", ["=é", "007", ""]), labels("float32", [0.1, np.nan, 3], "height"))),
    Dimension("i", 2, -5, labels=(labels("date", ["2020-01-01", "1500-03-01"], "day"), labels("bool", [1, 0], "ok"))),
    Dimension("j", 2, labels=(labels("int16", [0, 1]),)),
    Dimension("k", 1, labels=(labels("timestamp_ns", ["2020-01-01 00:00:00.000000001"]),)),
]
METADATA = {"units": "K", "scale_factor": 2, "nested": {"a": [1, None]}, "flag": True}
VALUES = np.arange(24).reshape(2, 3, 2, 2, 1)


def each_of(formats):
    return pytest.mark.parametrize(("suffix", "options"), formats, ids=lambda each: str(each or ""))


def by_name(dimensions):
    return [replace(each, labels=tuple(sorted(each.labels, key=lambda x: x.name))) for each in dimensions]


@each_of(DESCRIBED)
def test_a_dense_export_keeps_the_schema(tmp_path, suffix, options):
    values = {"n": VALUES.astype("u1"), "x": np.where(VALUES == 3, np.nan, VALUES / 7)}
    array = gridded(values, DIMENSIONS, present=VALUES != 5, default=9, metadata=METADATA)
    back = load(save(array, tmp_path / f"x{suffix}", **options))
    assert by_name(back.schema.dimensions) == by_name(DIMENSIONS) and back.schema.automatic
    assert (
        list(map(str, back.schema.attributes)) == list(map(str, array.schema.attributes)) and metadata(back) == METADATA
    )
    for number, each in enumerate(values.values()):
        assert cells(back, number) == expected(np.where(VALUES == 5, 9, each))


@pytest.mark.parametrize("suffix", [".parquet", ".arrow", ".arrows"])
def test_a_long_export_keeps_the_schema(tmp_path, suffix):
    array = gridded(np.ma.masked_equal(VALUES, 3), DIMENSIONS, present=VALUES != 5, default=0, metadata=METADATA)
    back = load(save(array, tmp_path / f"x{suffix}"))
    assert (back.schema, metadata(back), rows(back)) == (array.schema, METADATA, rows(long_form(array)))


@each_of(SPARSE)
def test_a_sparse_export_keeps_the_schema(tmp_path, suffix, options):
    array = gridded(VALUES.astype("i2"), DIMENSIONS, present=VALUES % 5 == 1, default=0, metadata=METADATA)
    back = load(save(array, tmp_path / f"x{suffix}", **options))
    assert (back.schema, metadata(back), rows(back)) == (array.schema, METADATA, rows(long_form(array)))


@each_of(DESCRIBED)
def test_every_type_survives(tmp_path, suffix, options):
    def extremes(type):
        limits = np.finfo(type) if "float" in type else np.iinfo(type if type != "bool" else "u1")
        return np.array([[limits.min, 0, limits.max]], type)

    values = {f"a_{type}": extremes(type) for type in NUMBERS}
    if (suffix, options) in WITH_NULLS:
        values |= {f"b_{type}": np.ma.array(extremes(type), mask=[0, 1, 0]) for type in NUMBERS}
    back = load(save(gridded(values), tmp_path / f"x{suffix}", **options))
    assert back.array.types == tuple(each.dtype.name for each in values.values())
    assert [cells(back, number) for number in range(len(values))] == list(map(expected, values.values()))


@each_of(DENSE)
@pytest.mark.parametrize("shape", [(), (5,), (0, 3), (3, 1, 1), (37, 29, 23)])
def test_any_shape_survives_a_tight_limit(tmp_path, suffix, options, shape):
    values, run = np.random.default_rng(0).random(shape), new_run(1 << 19)
    back = load(save(gridded(values), tmp_path / f"x{suffix}", run, **options), run)
    assert back.schema.shape == shape and cells(back, run=run) == values.tolist()


@each_of(DENSE)
def test_zeros_stay_zeros_and_nulls_stay_null(tmp_path, suffix, options):
    values, path = np.ma.masked_equal(np.array([[0, 1], [2, 0]], "i4"), 2), tmp_path / f"x{suffix}"
    array = gridded(values, present=np.array([[1, 0], [1, 1]], bool))
    if (suffix, options) in WITH_NULLS:
        assert cells(load(save(array, path, **options))) == [[0, None], [None, 0]]
    else:
        with pytest.raises(DataError, match="NULLs or empty cells"):
            save(array, path, **options)
        assert os.listdir(tmp_path) == []


def test_exports_that_would_lose_something_are_refused(tmp_path):
    ones, some = np.ones((2, 2)), np.eye(2, dtype=bool)
    for name, content, cause in [
        ("x.npy", gridded({"a": ones, "b": ones}), "one attribute"),
        ("x.tns", gridded(ones * np.nan, default=0), "NULLs"),
        ("x.tns", gridded(np.ma.array(ones.astype(int), mask=some), default=0), "NULLs"),
        ("x.tns", gridded(ones, present=some), "empty cells are NULL"),
        ("x.tns", gridded(ones, present=some, default=1), "empty cells are 1"),
        ("x.nc", gridded(np.ma.masked_equal(np.arange(257), 256).astype("u1")), "no uint8 is left"),
        ("x.zarr", gridded({"../a": ones}), "cannot be the name"),
        ("x.mat", gridded({"sum(v)": ones}), "variable 'X'"),
        ("x.nc", table(a=("int64", [1])), "this is a table"),
    ]:
        with pytest.raises((DataError, QueryError), match=f"{name}.*{cause}"):
            save(content, tmp_path / name)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("count", [0, 2])
def test_a_huge_sparse_array_is_never_made_dense(tmp_path, count):
    shape, entries = (100_000,) * 3, [(0, 5, 99_998, 1.5), (7, 0, 3, -1e-300)][:count]
    source = Listed(shape, np.array([each[:3] for each in entries], int).reshape(-1, 3), [e[3] for e in entries])
    array = Gridded(automatic_schema(unnamed(shape), [Attribute(default=0)]), source)
    for suffix, options in [*SPARSE, (".tns", {"header": True})]:
        back = load(save(array, tmp_path / f"x{suffix}", **options))
        assert (back.schema, rows(back)) == (array.schema, entries)
    for suffix in (".npy", ".npz", ".nc", ".h5", ".zarr"):
        with pytest.raises(LimitError, match="free"):
            save(array, tmp_path / f"x{suffix}")


@each_of(ALL)
def test_a_file_is_replaced_whole_or_not_at_all(tmp_path, suffix, options, monkeypatch):
    array, path = gridded(np.arange(1.0, 7).reshape(2, 3)), tmp_path / f"x{suffix}"
    back = load(save(array, path, **options))
    contents = cells if isinstance(back, Gridded) else rows
    before = contents(back)
    if suffix != ".tns.gz":
        save(back, path, **options)
    monkeypatch.setattr(os, "fsync", lambda descriptor: (_ for _ in ()).throw(OSError(28, "full")))
    with pytest.raises(InputOutputError, match=f"cannot write '{path}': No space"):
        save(gridded(np.ones((1, 1))), path, **options)
    assert contents(load(path)) == before and os.listdir(tmp_path) == [path.name]


@each_of([each for each in ALL if each[0] != ".zarr"])
def test_damaged_files_are_named(tmp_path, suffix, options):
    path = save(gridded(np.random.default_rng(0).random((30, 30))), tmp_path / f"x{suffix}", **options)
    data = path.read_bytes()
    for damaged in (b"", b"\x93 something else \xff" * 40, data[: len(data) // 2]):
        path.write_bytes(damaged)
        with pytest.raises((DataError, InputOutputError), match=path.name):
            back = load(path)
            (cells if isinstance(back, Gridded) else rows)(back)


def test_a_file_that_changes_is_not_read_as_before(tmp_path):
    back = load(save(gridded(np.ones(3)), tmp_path / "x.nc"))
    save(gridded(np.zeros(3)), tmp_path / "x.nc")
    with pytest.raises(DataError, match="has changed"):
        cells(back)


def test_options_and_paths_are_checked(tmp_path):
    path = save(gridded(np.ones(3)), tmp_path / "x.dat", format="npy")
    assert cells(load(path, format="npy")) == [1, 1, 1]
    with pytest.raises(QueryError, match="delimiter does not apply to the format npy"):
        load(path, format="npy", delimiter=";")
    with pytest.raises(QueryError, match="did you mean 'variable'"):
        load(path, varaible="v")
    with pytest.raises(QueryError, match="not a URL that can be used"):
        load("file:///x.nc")
    (tmp_path / "work.zarr").mkdir()
    (tmp_path / "work.zarr/thesis").touch()
    with pytest.raises(InputOutputError, match="not a Zarr store"):
        save(gridded(np.ones(3)), tmp_path / "work.zarr")
    assert os.listdir(tmp_path / "work.zarr") == ["thesis"]


def test_a_missing_extra_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    with pytest.raises(QueryError, match=r"needs netCDF4; run pip install '\.\[formats\]'"):
        save(gridded(np.ones(3)), tmp_path / "x.nc")


def test_nothing_heavy_is_imported_before_it_is_used():
    heavy = {"pyarrow", "scipy", "xarray", "pandas", "zarr", "h5py", "netCDF4"}
    script = "import sys, arraydb.formats.spreadsheet_escaping, arraydb.formats.objects.convert as o"
    script += "; o.from_object([1]); print(*sys.modules)"
    assert not heavy & set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_floats_that_were_never_packed_cannot_be_exported_packed(db, tmp_path):
    db["a"] = np.array([0.1, 0.2])
    with pytest.raises(QueryError, match="did not come from a packed file"):
        db.sql("COPY a TO ? (packed true)", [str(tmp_path / "a.nc")])
