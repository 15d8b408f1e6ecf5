import errno
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from arraydb_storage import (
    Attribute,
    Block,
    BufferPool,
    DataError,
    Dimension,
    InputOutputError,
    LimitError,
    PositionError,
    QueryError,
    Schema,
    Store,
    Vector,
)
from arraydb_storage.grid import slices, whole
from arraydb_storage.schema.types import NUMBERS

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
@given(layouts(), st.sampled_from(NUMBERS), chunk_cells, chunk_cells, st.data())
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
        box = schema.grid.box(key)
        writer.write_chunk(key, [Block.dense(box, {0: Vector(values[slices(box)])})], reservation)

    with store.create("x", schema) as writer, ThreadPoolExecutor(4) as threads:
        list(threads.map(write, schema.grid.keys()))
    assert_array_equal(store.snapshot("x").column().read(reservation), values)


def test_an_update_costs_the_cells_that_it_changes(store, reservation):
    save(store, reservation, np.random.default_rng(0).random((500, 500)), (50, 50))
    before = files(store)
    with store.update("x") as writer:
        writer.write(reservation, [[1, 2]], box=(range(7, 8), range(49, 51)))
    (added,) = [size for path, size in files(store).items() if path not in before]
    assert added < 2000
    assert before.items() < files(store).items()


@pytest.mark.parametrize(
    ("values", "box", "error"),
    [
        ([1, 2, 3], None, QueryError),
        ([1, 2], (range(3, 5),), QueryError),
        ([1], (range(3, 2, -1),), QueryError),
        ([[1]], (range(1), range(1)), QueryError),
        ([1, 2, 3, 300], None, DataError),
        ([1, 2, 3, 0.5], None, DataError),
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
@pytest.mark.parametrize(("call", "allowed"), [*(("pwrite", count) for count in range(4)), ("fsync", 0), ("fsync", 1)])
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


def listed(positions, *vectors):
    positions = tuple(np.asarray(along, np.int64) for along in positions)
    return Block(positions[0].shape, dict(enumerate(vectors)), None, positions)


ONE = Vector(np.array(1))


@pytest.mark.parametrize(
    ("key", "blocks", "error", "message"),
    [
        ((0,), [listed([[1, 0]], ONE)], QueryError, "row-major"),
        ((0,), [listed([[1, 1]], ONE)], QueryError, "each once"),
        ((0,), [Block.dense((range(0, 3, 2),), {0: ONE}), listed([[1]], ONE)], QueryError, "row-major"),
        ((0,), [listed([[4]], ONE)], PositionError, "within its chunk"),
        ((1,), [Block.dense((range(3, 5),), {0: ONE})], PositionError, "within its chunk"),
        ((2,), [listed([[8]], ONE)], PositionError, "no chunk"),
        ((0,), [listed([[0]])], QueryError, "no values for 'v'"),
        ((0,), [listed([[0]], Vector(np.array([300])))], DataError, "300"),
    ],
)
def test_bad_blocks_are_refused_and_their_iterator_is_closed(store, reservation, key, blocks, error, message):
    given = (block for block in blocks)
    with pytest.raises(error, match=message), store.create("x", Schema.of((8,), "u1", chunks=(4,))) as writer:
        writer.write_chunk(key, given, reservation)
    assert given.gi_frame is None


def test_values_that_do_not_count_are_not_converted(store, reservation):
    vector = Vector(np.array([1, 999, np.nan, 0.5]), np.array([False, True, False, False]))
    with store.create("x", Schema.of((4,), "u1")) as writer:
        writer.write_chunk((0,), [Block.dense((range(4),), {0: vector}, np.arange(4) < 3)], reservation)
    part = store.snapshot("x").cells()
    assert (part.population, part.nullable, part.bounds((range(4),), 0)) == (3, (True,), (1, 1))


def test_no_blocks_change_nothing(store, reservation):
    save(store, reservation, np.arange(4.0))
    with store.update("x") as writer:
        writer.write_chunk((0,), [], reservation)
        writer.write_chunk((0,), [Block.dense((range(4),), {0: ONE}, np.array(False))], reservation)
    first, second = (store.snapshot("x", number).cells().index.all() for number in (1, 2))
    assert first == second


def test_a_chunk_too_large_to_be_dense_is_refused_only_when_it_is_filled(store, reservation):
    schema = Schema.of((2**31, 2**31), chunks=(2**31, 2**31))
    with pytest.raises(LimitError, match="smaller chunks"), store.create("x", schema) as writer:
        writer.write_chunk((0, 0), [Block.dense(whole(schema.shape), {0: ONE})], reservation)
    with store.create("x", schema) as writer:
        writer.write_chunk((0, 0), [listed([[0, 7, 2**31 - 1], [5, 5, 2**31 - 1]], ONE)], reservation)
    with store.update("x") as writer:
        writer.write_chunk((0, 0), [Block.dense((range(1, 2**31), range(2**30)), {})], reservation, erase=True)
    corners = (range(0, 2**31, 2**31 - 1), range(5, 2**31, 2**31 - 6))
    assert_array_equal(store.snapshot("x").column().read(reservation, corners), [[1, np.nan], [np.nan, 1]])
    assert store.snapshot("x").cells().population == 2


@pytest.mark.parametrize("type", ["text", "timestamp"])
def test_only_numbers_are_read_as_a_tensor(store, type):
    with store.create("x", Schema((), (Attribute("w", type),), ())):
        pass
    with pytest.raises(QueryError, match=f"'w' is {type}"):
        store.snapshot("x").column()


@pytest.mark.parametrize(
    ("lengths", "type", "chunks"),
    [((3, 2), "int8", (2, 2)), ((2, 1), "int8", (2, 2)), ((2, 2), "int16", (2, 2)), ((2, 2), "int8", (1, 2))],
)
def test_alter_refuses_what_would_need_a_rewrite(store, lengths, type, chunks):
    def schema(lengths, type, chunks):
        dimensions = Dimension("i", lengths[0]), Dimension("t", lengths[1], unbounded=True)
        return Schema(dimensions, (Attribute(type=type),), chunks)

    with store.create("x", schema((2, 2), "int8", (2, 2))):
        pass
    with pytest.raises(QueryError, match="cannot"), store.update("x") as writer:
        writer.alter(schema(lengths, type, chunks))


@pytest.mark.parametrize("change", ["alter", "clear"])
def test_the_schema_is_fixed_by_the_first_chunk(store, reservation, change):
    save(store, reservation, np.zeros(2))
    with pytest.raises(QueryError, match="before any chunk"), store.update("x") as writer:
        writer.write(reservation, [1, 2])
        getattr(writer, change)(writer.base.schema)
