""".npz, .mat and .tns, against NumPy, SciPy and files laid out as MATLAB and pyttb write them."""

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from arraydb_storage import DataError, LimitError, QueryError
from formats.files import cells, gridded, load, new_run, rows, save

VALUES = np.arange(24.0).reshape(2, 3, 4)
SUBS, VALS = np.array([[1.0, 1, 2], [2, 3, 1]]), np.array([[1.5], [-2]])
ENTRIES = [(0, 0, 1, 1.5), (1, 2, 0, -2)]
MATRIX = scipy.sparse.csc_array([[0, 1.5, 0], [2, 0, 0]])


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_npz(tmp_path, savez):
    savez(path := tmp_path / "x.npz", np.asfortranarray(VALUES), note="text", objects=np.array([{}]), seed=3)
    assert cells(load(path)) == VALUES.tolist() and load(path).schema.attributes[0].name == "v"
    with pytest.raises(DataError, match="object"):
        load(path, variable="objects")
    with np.load(save(gridded(VALUES), path)) as archive:
        assert archive.files == ["v"] and np.array_equal(archive["v"], VALUES)


@pytest.mark.parametrize("compress", [False, True])
def test_mat_5(tmp_path, compress):
    tensor = np.array([[(VALUES, np.array([[2.0, 3, 4, 1]]))]], [("data", object), ("size", object)])
    variables = {
        "full": VALUES.astype("i2"),
        "tensor": scipy.io.matlab.MatlabObject(tensor, "tensor"),
        "sptensor": {"subs": SUBS, "vals": VALS, "size": [2.0, 3, 9]},
        "matrix": MATRIX,
        "wave": np.array([1j, 2]),
        "settings": {"a": 1},
    }
    scipy.io.savemat(path := tmp_path / "x.mat", variables, do_compression=compress)
    check_mat(path)


def test_mat_73(tmp_path):
    def put(group, name, values, kind="double"):
        group.create_dataset(name, data=np.atleast_2d(values).T).attrs["MATLAB_class"] = np.bytes_(kind)

    with h5py.File(path := tmp_path / "x.mat", "w", userblock_size=512, track_order=True) as file:
        put(file, "full", VALUES.astype("i2"), "int16")
        for name, kind, fields in [
            ("tensor", "tensor", {"data": VALUES, "size": [2.0, 3, 4, 1]}),
            ("sptensor", "struct", {"subs": SUBS, "vals": VALS, "size": [2.0, 3, 9]}),
            ("settings", "struct", {"a": 1.0}),
        ]:
            file.create_group(name).attrs["MATLAB_class"] = np.bytes_(kind)
            for field, values in fields.items():
                put(file[name], field, values)
        file.create_group("matrix").attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(2))
        file["matrix"].update(data=MATRIX.data, ir=MATRIX.indices.astype("u8"), jc=MATRIX.indptr.astype("u8"))
        put(file, "wave", np.zeros(2, [("real", "f8"), ("imag", "f8")]))
    check_mat(path)


def check_mat(path):
    full, sptensor, matrix = (load(path, variable=name) for name in ("full", "sptensor", "matrix"))
    assert cells(full) == VALUES.tolist() and full.array.types == ("int16",)
    assert cells(load(path, variable="tensor")) == VALUES[..., None].tolist()
    assert rows(sptensor) == ENTRIES and sptensor.schema.shape == (2, 3, 9)
    assert rows(matrix) == [(1, 0, 2), (0, 1, 1.5)] and matrix.schema.attributes[0].default == 0
    with pytest.raises(QueryError, match=r"several arrays: (?!.*settings).*sptensor"):
        load(path)
    for name, kind in [("wave", "complex"), ("settings", "struct")]:
        with pytest.raises(DataError, match=kind):
            load(path, variable=name)


def test_scipy_and_h5py_read_our_mat_files(tmp_path):
    path = tmp_path / "x.mat"
    assert np.array_equal(scipy.io.loadmat(save(gridded(VALUES), path, variable="X"))["X"], VALUES)
    sparse = gridded(MATRIX.toarray(), present=MATRIX.toarray() != 0, default=0)
    assert np.array_equal(scipy.io.loadmat(save(sparse, path), spmatrix=False)["v"].toarray(), MATRIX.toarray())
    with h5py.File(save(gridded(VALUES), path, version=7.3)) as file:
        assert np.array_equal(file["v"][...].T, VALUES) and scipy.io.matlab.matfile_version(path) == (2, 0)


def test_mat_5_keeps_to_the_memory_limit(tmp_path):
    array, path = gridded(np.zeros((100, 100))), tmp_path / "x.mat"
    with pytest.raises(LimitError, match=r"version '7.3'"):
        save(array, path, new_run(1 << 17), version=5)
    with pytest.raises(LimitError, match=r"x.mat.*-v7.3"):
        load(save(array, path), new_run(1 << 17))


@pytest.mark.parametrize(
    "text",
    [
        "1 1 2 1.5\n2 3 1 -2\n",
        "0 0 1 1.5\n1 2 0 -2",
        "\ufeff# a comment\r\n\r\n1\t1  2 1.5 # another\r\n% a third\r\n 2 3 1 -2e0\r\n",
        "sptensor\n3\n2 3 2\n2\n1 1 2 1.5000000000000000e+00\n2 3 1 -2.0000000000000000e+00\n",
    ],
)
def test_tns_spellings_are_one_array(tmp_path, text):
    (path := tmp_path / "x.tns").write_bytes(text.encode())
    assert rows(load(path)) == ENTRIES and str(load(path).schema).startswith("<v: float64 DEFAULT 0> [d0=0:1:")
    assert load(path).schema.shape == (2, 3, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 1 1.5\n# note\n2 x 1\n", "line 3 is '2 x 1'"),
        ("1 1 1.5\n2 1\n", "line 2"),
        ("1 1.5 2\n", "line 1"),
        ("1 1 2\n1.9 1 2\n", "line 2"),
        ("1e0 1 2\n", "line 1"),
        ("tensor\n1\n3\n1\n2\n", "promises 3 values, and it has 2"),
        ("tensor\n1\n1\n1\n2\n", "line 5 follows"),
        ("matrix\n2\n1 2\n1\nx\n", "line 5 is 'x'"),
        ("1 -1 2\n", "coordinate -1"),
        ("sptensor\n2\n2 2\n2\n1 1 1\n", "promises 2"),
        ("sptensor\n2\n2 2\n1\n1 3 1\n", "length is 2"),
        ("ktensor\n", "ktensor"),
        ("", "no entries"),
    ],
)
def test_bad_tns_files_say_why(tmp_path, text, cause):
    (path := tmp_path / "x.tns").write_text(text)
    with pytest.raises(DataError, match=f"x.tns.*{cause}"):
        load(path)


def test_tns_is_written_from_1_without_zeros(tmp_path):
    path = save(gridded(np.array([[0, 0.1], [0, 3]])), tmp_path / "x.tns")
    assert np.loadtxt(path).tolist() == [[1, 2, 0.1], [2, 2, 3]]
    path.write_text("1 2 5")
    assert rows(load(path, base=0)) == [(1, 2, 5)]
