"""Files that lie about their contents, or that hold code."""

import json
import os
import pickle
import struct
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
import scipy.io
import scipy.sparse

from arraydb import DataError, LimitError, QueryError
from arraydb.formats.schema_json import described

BY_MATLAB = Path(scipy.io.__file__).parent / "matlab/tests/data"


class Trap:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(("name", "save"), [("x.npy", np.save), ("x.npz", np.savez), ("x.npz", np.savez_compressed)])
def test_object_arrays_are_not_unpickled(db, tmp_path, name, save):
    save(tmp_path / name, np.array([Trap(sprung := tmp_path / "sprung")]))
    with pytest.raises((DataError, QueryError)):
        db.sql("FROM ?", [tmp_path / name]).fetchall()
    assert not sprung.exists()


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("name", ["v", "i"])
@pytest.mark.filterwarnings("ignore")
def test_zarr_chunks_are_not_unpickled(db, tmp_path, zarr_format, name):
    db.sql("CREATE ARRAY x AS build(<v: int64> [i=0:1], 1); ALTER ARRAY x SET LABELS OF i = [5, 6]")
    db.sql("COPY x TO ? (zarr_format ?)", [store := tmp_path / "x.zarr", zarr_format])
    (store / ".zmetadata").unlink(missing_ok=True)
    if zarr_format == 2:
        note, chunk, changes = ".zarray", "0", {"compressor": {"id": "pickle"}}
    else:
        codecs = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "numcodecs.pickle"}]
        note, chunk, changes = "zarr.json", "c/0", {"codecs": codecs}
        group = json.loads((store / note).read_text())
        (store / note).write_text(json.dumps(group | {"consolidated_metadata": None}))
    (store / name / note).write_text(json.dumps(json.loads((store / name / note).read_text()) | changes))
    (store / name / chunk).write_bytes(pickle.dumps(Trap(sprung := tmp_path / "sprung")))
    with pytest.raises(DataError):
        db.sql("FROM ?", [store]).fetchall()
    assert not sprung.exists()


@pytest.mark.parametrize(
    ("name", "write"), [("x.arrow", pyarrow.feather.write_feather), ("x.parquet", pyarrow.parquet.write_table)]
)
def test_arrow_extension_types_are_not_unpickled(db, tmp_path, name, write):
    payload = pickle.dumps(Trap(sprung := tmp_path / "sprung"))
    marks = {"ARROW:extension:name": "arrow.py_extension_type", "ARROW:extension:metadata": payload}
    write(pa.table([[1, 2]], pa.schema([pa.field("n", pa.int64(), metadata=marks)])), tmp_path / name)
    assert db.sql("FROM ?", [tmp_path / name]).fetchall() == [(1,), (2,)] and not sprung.exists()


@pytest.mark.parametrize(
    ("value", "offset", "number"),
    [
        (np.eye(2), 176, 99),  # The type of the values.
        (np.eye(2), 180, 1 << 30),  # Their size.
        (np.eye(2), 160, 1000),  # The number of rows.
        (scipy.sparse.csc_array(np.eye(2)), 184, 1 << 30),  # An entry's row.
        (scipy.sparse.csc_array(np.eye(2)), 204, 1 << 30),  # Where a column starts.
    ],
)
def test_a_mat_variable_whose_parts_disagree(db, tmp_path, value, offset, number):
    scipy.io.savemat(path := tmp_path / "x.mat", {"a": value})
    struct.pack_into("<I", data := bytearray(path.read_bytes()), offset, number)
    path.write_bytes(data)
    with pytest.raises(DataError, match=r"x\.mat"):
        db.sql("FROM ?", [path]).fetchall()


def test_a_compressed_struct_counts_as_its_true_size(db, tmp_path):
    tensor = {"data": np.zeros((1000, 1000)), "size": [1000.0, 1000.0]}
    scipy.io.savemat(path := tmp_path / "x.mat", {"t": tensor}, do_compression=True)
    with pytest.raises(LimitError, match="8 MB"):
        db.sql("SET memory_limit = '4MB'; FROM ?", [path])


def test_a_compressed_variable_is_read_no_further_than_it_claims(db, tmp_path):
    scipy.io.savemat(path := tmp_path / "x.mat", {"a": np.eye(2)})
    packed = zlib.compress((data := path.read_bytes())[128:] + bytes(10**6))
    path.write_bytes(data[:128] + struct.pack("<II", 15, len(packed)) + packed)
    with pytest.raises(DataError, match="damaged"):
        db.sql("FROM ?", [path])


@pytest.mark.skipif(not BY_MATLAB.exists(), reason="this SciPy comes without its test files")
@pytest.mark.parametrize("pattern", ["test3dmatrix_*", "testmatrix_*", "testsparse_*", "logical_sparse*"])
def test_what_matlab_wrote_reads_as_in_scipy(db, pattern):
    paths = list(BY_MATLAB.glob(pattern))
    assert paths
    for path in paths:
        (expected,) = (
            value for name, value in scipy.io.loadmat(path, spmatrix=False).items() if not name.startswith("__")
        )
        expected = expected.toarray() if scipy.sparse.issparse(expected) else expected
        np.testing.assert_array_equal(db.sql("FROM ?", [path]).to_numpy(), expected)


@pytest.mark.parametrize(
    "change",
    [
        {"length": 2.0},
        {"start": 0.5},
        {"unbounded": "yes"},
        {"labels": [{"name": "", "type": "int64", "values": [[1], [2]]}]},
        {"labels": [{"name": "", "type": "text", "values": ["a", None]}]},
        {"labels": [{"name": "", "type": "date", "values": [1, None]}]},
    ],
)
def test_a_description_of_the_wrong_types_is_ignored(change):
    def text(changes):
        dimension = {"name": "i", "length": 2, "start": 0, "unbounded": False, "labels": [], **changes}
        return json.dumps({"dimensions": [dimension], "attributes": [{"name": "v"}], "metadata": {}})

    assert described(text({})).schema.shape == (2,) and described(text(change)) is None


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("code", "machine"), [(2000, "VAX D"), (3000, "VAX G"), (4000, "Cray")])
def test_mat_4_from_a_machine_with_other_floats_is_refused(db, tmp_path, order, code, machine):
    def variable(name, code):
        return struct.pack(f"{order}5i2s4d", code, 2, 2, 0, 2, name, 1, 2, 3, 4)

    (path := tmp_path / "x.mat").write_bytes(sound := variable(b"a", 1000 * (order == ">")))
    assert db.sql(f"SELECT sum(a) FROM '{path}'").fetchone() == (10,)
    for data in variable(b"b", code), sound + variable(b"b", code):
        path.write_bytes(data)
        with pytest.raises(DataError, match=f"in {machine} format"):
            db.sql(f"COPY x FROM '{path}' (variable 'b')")
