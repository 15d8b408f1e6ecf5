import errno
import os
from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from arraydb import formats
from arraydb.formats.files import row_major as dense
from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_operators.arrays.materialise import to_numpy
from arraydb_operators.relational.cells.tensor_adapters import Cells
from arraydb_storage import DataError, Grid, InputOutputError, QueryError, Schema
from arraydb_storage.grid import slices, whole
from formats.files import new_run, save

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
shapes = array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=9) | array_shapes(min_side=4, max_side=12)
dtypes = st.sampled_from(["?", "i1", ">u2", "<i4", ">i8", "<f2", ">f2", "<f4", "<f8", ">f8"])


def read(path):
    return formats.read(path, {}, new_run()).array.tensors[0]


def write(array, path, run):
    save(formats.Gridded(Schema.of(array.shape, array.dtype), Cells(array)), path, run=run)


def sample(shape, dtype="f8", order="C"):
    values = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 120, shape)
    return np.array(values, dtype, order=order)


class Tiled(MemoryArray):
    """Records the boxes that it lends, and can fail at the third."""

    def __init__(self, values, chunks, failure=None):
        super().__init__(values)
        self.chunks, self.failure, self.lent = chunks, failure, []

    def grid(self, run, summed=()):
        return Grid.regular(self.shape, self.chunks)

    def lend(self, box, run):
        self.lent.append(box)
        if self.failure and len(self.lent) == 3:
            raise self.failure
        return super().lend(box, run)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return str(tmp_path_factory.mktemp("npy") / "x.npy")


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "x.npy")


@quick
@given(shapes, dtypes, st.sampled_from("CF"), st.sampled_from([1, 2, 3]), st.data())
def test_any_box_equals_numpy(scratch, shape, dtype, order, version, data):
    with open(scratch, "wb") as file:
        np.lib.format.write_array(file, sample(shape, dtype, order), (version, 0))
    expected, array = np.load(scratch), read(scratch)
    assert array.shape == shape and array.dtype.isnative
    assert np.array_equal(to_numpy(array, new_run(1 << 14)), expected)
    box = tuple(
        range(data.draw(st.integers(0, n // 2)), n - data.draw(st.integers(0, n // 2)), data.draw(st.integers(1, 3)))
        for n in shape
    )
    for limit in (128, 1 << 10, 1 << 13, 1 << 20):
        with array.lend(box, new_run(limit)) as values:
            assert values.dtype == array.dtype and np.array_equal(values, expected[slices(box)])


@pytest.mark.parametrize("order", "CF")
def test_boxes_take_few_reads(path, order, monkeypatch):
    np.save(path, sample((40, 40, 40), order=order))
    array, run, reads, preadv = read(path), new_run(), [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *arguments: reads.append(preadv(*arguments)) or reads[-1])
    to_numpy(array, run)
    assert len(reads) == array.grid(run).count and sum(reads) == array.nbytes
    reads.clear()
    with array.lend((range(10, 20),) * 3, run):
        assert len(reads) <= 10 and max(reads) <= 8 * run.chunk_cells


@quick
@given(shapes, dtypes, st.sampled_from([1 << 13, 1 << 14, 1 << 20]), st.data())
def test_numpy_reads_what_is_written(scratch, shape, dtype, limit, data):
    array = Tiled(sample(shape, dtype), [data.draw(st.integers(1, 3)) for _ in shape])
    run = new_run(limit)
    write(array, scratch, run)
    written = np.load(scratch)
    assert written.dtype == array.dtype and np.array_equal(written, array.values)
    assert array.lent == list(array.grid(run).boxes())


def test_writes_are_long_and_inside_the_limit(path, monkeypatch):
    values, run, sizes, write_at = sample((96, 128, 128)), new_run(1 << 23), [], dense.write_at
    monkeypatch.setattr(dense, "write_at", lambda *arguments: sizes.append(len(arguments[1])) or write_at(*arguments))
    for array in (Tiled(values, (32, 32, 32)), MemoryArray(values), MemoryArray(np.asfortranarray(values))):
        write(array, path, run)
        assert np.array_equal(np.load(path), values)
    assert min(sizes) >= 1 << 15 and run.reservation.counters.peak_bytes <= 1 << 23


def test_a_file_can_be_written_over_itself(path):
    np.save(path, values := sample((50, 60, 70)))
    os.chmod(path, 0o600)
    write(read(path), path, new_run())
    assert np.array_equal(np.load(path), values) and os.stat(path).st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("failure", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), InputOutputError)]
)
def test_a_failed_write_changes_nothing(tmp_path, path, failure, raised):
    np.save(path, [1, 2])
    with pytest.raises(raised):
        write(Tiled(sample((8, 8)), (2, 2), failure), path, new_run())
    assert os.listdir(tmp_path) == ["x.npy"] and np.load(path).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("dtype", "cause"), [("c16", "complex128"), ("O", "object"), ("i4,f8", "structured"), ("M8[s]", "datetime64")]
)
def test_other_types_are_refused(path, dtype, cause):
    np.save(path, np.zeros(3, dtype))
    with pytest.raises(DataError, match=cause):
        read(path)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: b"a,b\n1,2\n", "not a .npy file"),
        (lambda data: data[:7], "cut-off"),
        (lambda data: data[:40], "cut-off"),
        (lambda data: data[:-1], "cut off"),
        (lambda data: data.replace(b"NUMPY\x01", b"NUMPY\x09"), "version 9"),
        (lambda data: data.replace(b"(10,)", b"(-1,)"), "damaged"),
        (lambda data: data.replace(b"(10,)", b"((((("), "damaged"),
    ],
)
def test_damaged_files_are_refused(tmp_path, path, damage, cause):
    np.save(path, sample((10,)))
    (tmp_path / "x.npy").write_bytes(damage((tmp_path / "x.npy").read_bytes()))
    with pytest.raises(DataError, match=cause):
        read(path)


@pytest.mark.parametrize("box", [whole((9, 9)), (range(9), range(0, 9, 2))])
def test_a_file_cut_off_later_is_noticed(path, box):
    np.save(path, sample((9, 9)))
    array = read(path)
    os.truncate(path, 8 * prod(array.shape))
    with pytest.raises(DataError, match="cut off"):
        array.lend(box, new_run())


def test_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    array = MemoryArray(sample((3,)))
    write(array, "~/X.NPY", new_run())
    assert read("~/X.NPY").shape == np.load(tmp_path / "X.NPY").shape == (3,)
    with pytest.raises(QueryError, match=r"\.xls is not supported; use \.npy"):
        read("~/x.xls")
    with pytest.raises(InputOutputError, match="No such file"):
        read("~/missing.npy")
    with pytest.raises(InputOutputError, match="No such file"):
        write(array, "~/missing/x.npy", new_run())
