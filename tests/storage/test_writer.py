import errno
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from numpy.testing import assert_array_equal

from arraydb_storage import Attribute, BufferPool, DataError, Dimension, InputOutputError, QueryError, Schema, Store
from arraydb_storage.grid import shape_of, slices, whole
from arraydb_storage.schema import TYPES

quick = settings(max_examples=60, derandomize=True, database=None, deadline=None)
chunk_cells = st.sampled_from([2, 7, 10**5])


def lending(cells):
    """A reservation that cuts chunks into parts of at most `cells` cells, yet has room for their pages."""
    return type("Pool", (BufferPool,), {"chunk_cells": cells})(10**6).reserve()


def boxes(shape):
    def spans(n):
        return st.builds(range, st.integers(0, n // 2), st.integers((n + 1) // 2, n), st.integers(1, 3))

    return st.tuples(*map(spans, shape))


@st.composite
def layouts(draw):
    shape = draw(st.lists(st.integers(1, 7), max_size=3))
    return tuple(shape), tuple(draw(st.integers(1, 8)) for _ in shape)


def save(store, reservation, values, chunks=None):
    with store.create("x", Schema.of(values.shape, values.dtype, chunks=chunks)) as writer:
        writer.write(reservation, values)
    return store.snapshot("x").column()


def files(store):
    return {path: path.stat().st_size for path in store.path.rglob("*.seg")}


@quick
@given(layouts(), st.sampled_from(TYPES), chunk_cells, chunk_cells, st.data())
def test_any_array_comes_back_at_any_chunking(layout, dtype, writing, reading, data):
    shape, chunks = layout
    values = np.random.default_rng(0).integers(-100, 100, shape).astype(dtype)
    with tempfile.TemporaryDirectory() as folder:
        column, reservation = save(Store(folder), lending(writing), values, chunks), lending(reading)
        assert_array_equal(column.read(reservation), values, strict=True)
        assert column.sum_of_squares() == pytest.approx((values.astype(float) ** 2).sum())
        box = data.draw(boxes(shape))
        with column.lend(box, reservation) as lent:
            assert_array_equal(lent, values[slices(box)], strict=True)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1, 1, 6)])
def test_degenerate_shapes(store, reservation, shape):
    values = np.full(shape, 2.5)
    assert_array_equal(save(store, reservation, values).read(reservation), values, strict=True)


@pytest.mark.parametrize(
    "arrange",
    [np.asfortranarray, lambda a: a.astype(">f8"), lambda a: a[::-1, ::2], lambda a: np.broadcast_to(a[0], a.shape)],
)
def test_the_memory_layout_of_the_input_does_not_matter(store, reservation, arrange):
    values = arrange(np.random.default_rng(0).random((6, 7)))
    assert_array_equal(save(store, reservation, values, (4, 3)).read(reservation), values)


def test_a_chunk_larger_than_the_pool_passes_through_in_parts(store):
    values = np.random.default_rng(0).random((61, 67, 71))
    reservation = BufferPool(1_000_000).reserve()
    save(store, reservation, values, values.shape)
    with store.update("x") as writer:
        writer.write(reservation, np.zeros((61, 1, 36)), box=(range(61), range(5, 6), range(0, 71, 2)))
    values[:, 5, ::2] = 0
    assert_array_equal(store.snapshot("x").column().read(reservation), values)
    assert reservation.counters.peak_bytes <= 1_000_000


def test_pages_are_what_reading_pins(store, reservation):
    column = save(store, reservation, np.arange(100.0).reshape(10, 10), (4, 4))
    box = range(3, 5), range(0, 10, 9)
    pages = column.pages(box, reservation.pool)
    column.read(reservation, box)
    assert [page.nbytes for page in pages] == [128, 64, 128, 64]
    assert reservation.counters.bytes_read == 384


def test_parts_are_separate_arrays(store, reservation):
    parts = {"weights": np.arange(3.0), "factor": np.eye(5, 3)}
    with store.create("m", {name: Schema.of(a.shape) for name, a in parts.items()}, kind="model") as writer:
        for name, values in parts.items():
            writer.write(reservation, values, part=name)
    for name, values in parts.items():
        assert_array_equal(store.snapshot("m").column(part=name).read(reservation), values)


def test_threads_write_different_chunks(store, reservation):
    values = np.random.default_rng(0).random((90, 90))
    schema = Schema.of(values.shape, chunks=(11, 13))

    def write(key):
        writer.write_chunk(key, whole(values.shape), lambda box: nullcontext([values[slices(box)]]), reservation)

    with store.create("x", schema) as writer, ThreadPoolExecutor(4) as threads:
        list(threads.map(write, schema.grid.keys()))
    assert_array_equal(store.snapshot("x").column().read(reservation), values)


class Versions(RuleBasedStateMachine):
    """Every version of an array with two attributes, beside NumPy arrays of its values and its presence."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.store = Store(self.folder.name)
        self.history = []
        self.rng = np.random.default_rng(0)

    def teardown(self):
        self.folder.cleanup()

    def write(self, writer, before, box, cells):
        new = self.rng.random(shape_of(box)), self.rng.integers(0, 9, shape_of(box))
        writer.write(lending(cells), *new, box=box)
        after = [array.copy() for array in before]
        for array, values in zip(after, (*new, True), strict=True):
            array[slices(box)] = values
        self.history.append(after)

    @initialize(layout=layouts(), cells=chunk_cells, data=st.data())
    def create(self, layout, cells, data):
        self.replace(layout, cells, data)

    @rule(layout=layouts(), cells=chunk_cells, data=st.data())
    def replace(self, layout, cells, data):
        shape, chunks = layout
        attributes = Attribute("v"), Attribute("n", "int16", default=-1)
        with self.store.create(
            "x", Schema(tuple(map(Dimension, "ijk", shape)), attributes, chunks), replace=True
        ) as writer:
            empty = np.full(shape, np.nan), np.full(shape, -1), np.full(shape, False)
            self.write(writer, empty, data.draw(boxes(shape)), cells)

    @rule(cells=chunk_cells, data=st.data())
    def update(self, cells, data):
        with self.store.update("x") as writer:
            self.write(writer, self.history[-1], data.draw(boxes(self.history[-1][0].shape)), cells)

    @rule()
    def abandon_an_update(self):
        shape = self.history[-1][0].shape
        with pytest.raises(KeyboardInterrupt), self.store.update("x") as writer:
            writer.write(lending(100), np.ones(shape), np.ones(shape))
            raise KeyboardInterrupt

    @rule()
    def reopen(self):
        del self.store
        self.store = Store(self.folder.name)

    @invariant()
    def every_version_matches(self):
        assert len(self.store.versions("x")) == len(self.history)
        reservation = lending(20)
        for number, expected in enumerate(self.history, 1):
            snapshot = self.store.snapshot("x", number)
            columns = snapshot.column("v"), snapshot.column("n"), snapshot.presence()
            for column, values in zip(columns, expected, strict=True):
                assert_array_equal(column.read(reservation), values)
            assert snapshot.version.present[""] == expected[2].sum()


TestVersions = Versions.TestCase
TestVersions.settings = settings(quick, max_examples=30, stateful_step_count=10)


def test_an_update_costs_the_chunks_that_it_changes(store, reservation):
    save(store, reservation, np.zeros((500, 500)), (50, 50))
    before = files(store)
    with store.update("x") as writer:
        writer.write(reservation, [[1, 2]], box=(range(7, 8), range(49, 51)))
    (added,) = [size for path, size in files(store).items() if path not in before]
    changed = 2 * prod((50, 50)) * 8
    assert changed < added < changed + 2000
    assert before.items() < files(store).items()


@pytest.mark.parametrize(
    ("values", "box", "error"),
    [
        ([1, 2, 3], None, QueryError),
        ([1, 2], (range(3, 5),), QueryError),
        ([1], (range(3, 2, -1),), QueryError),
        ([[1]], (range(1), range(1)), QueryError),
        ([1, 2, 3, 300], None, DataError),
        ([1, 2, 3, np.nan], None, DataError),
        ([1j] * 4, None, DataError),
    ],
)
def test_a_bad_write_changes_nothing(store, reservation, values, box, error):
    save(store, reservation, np.zeros(4, "u1"), (2,))
    before = files(store)
    with pytest.raises(error), store.update("x") as writer:
        writer.write(reservation, values, box=box)
    assert (store.latest("x").number, files(store)) == (1, before)


def test_a_chunk_is_written_once_in_a_version(store, reservation):
    with pytest.raises(QueryError, match="already written"), store.create("x", Schema.of((2,))) as writer:
        writer.write(reservation, [1], box=(range(1),))
        writer.write(reservation, [2], box=(range(1, 2),))
    assert store.names() == []


@pytest.mark.parametrize("name", ["x", "new"])
@pytest.mark.parametrize(("call", "allowed"), [*(("pwrite", count) for count in range(5)), ("fsync", 0), ("fsync", 1)])
def test_a_full_disk_changes_nothing(store, reservation, monkeypatch, name, call, allowed):
    save(store, reservation, np.arange(4.0), (2,))
    before, real, calls = sorted(store.path.glob("*/**/*.seg")), getattr(os, call), iter(range(allowed))

    def filling(*arguments):
        if next(calls, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(os, call, filling)
    schema = Schema.of((4,), chunks=(2,))
    with pytest.raises(InputOutputError, match="No space"), store.create(name, schema, replace=True) as writer:
        writer.write(reservation, np.ones(4))
    assert (store.names(), sorted(files(store))) == (["x"], before)
    assert len(list((store.path / "arrays").iterdir())) == 1
    assert_array_equal(store.snapshot("x").column().read(reservation), np.arange(4))


def test_short_writes_are_continued(store, reservation, monkeypatch):
    real = os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda file, data, offset: real(file, data[:13], offset))
    assert_array_equal(save(store, reservation, np.arange(50.0)).read(reservation), np.arange(50))
