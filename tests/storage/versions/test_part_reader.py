from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from arraydb_storage import Attribute, Block, BufferPool, Dimension, PositionError, Schema, Vector
from arraydb_storage.grid import automatic_chunks, shape_of, slices, whole


def disk(store):
    return sum(path.stat().st_size for path in store.path.rglob("*.seg"))


def put(writer, offsets, values, reservation, **options):
    """Write cells of an array that is one chunk."""
    shape = writer.parts[""].shape
    block = Block(offsets.shape, {0: Vector(values)}, None, np.unravel_index(offsets, shape))
    writer.write_chunk((0,) * len(shape), [block], reservation, **options)


def cells(part, boxes, reservation):
    offsets, values = [np.empty(0, int)], [np.empty(0)]

    def visit(block):
        block = block.to_listed()
        offsets.append(np.ravel_multi_index(block.listed, part.schema.shape))
        values.append(block.vectors[0].values.copy())

    for box in boxes:
        part.read(box, [0], reservation, visit)
    return np.concatenate(offsets), np.concatenate(values)


@pytest.mark.parametrize("spread", [10**15, 10**6], ids=["scattered", "clustered"])
def test_a_huge_sparse_chunk_is_written_merged_and_read_under_a_small_pool(store, spread):
    rng, reservation, shape = np.random.default_rng(0), BufferPool(1_000_000).reserve(), (100_000,) * 3
    first, second, erased = (np.unique(rng.integers(spread, size=size)) for size in (60_000, 30_000, 20_000))
    erased = np.union1d(erased, first[::3])
    with store.create("x", Schema.of(shape, chunks=shape)) as writer:
        put(writer, first, np.array(1), reservation)
    with store.update("x") as writer:
        put(writer, second, np.array(2), reservation)
    with store.update("x") as writer:
        put(writer, erased, np.array(0), reservation, erase=True)
    part, expected = store.snapshot("x").cells(), np.setdiff1d(np.union1d(first, second), erased)

    boxes = part.boxes(whole(shape), reservation.pool)
    offsets, values = cells(part, boxes, reservation)
    assert_array_equal(offsets, expected)
    assert_array_equal(values, 1 + np.isin(expected, second))
    assert max(cells(part, [box], reservation)[0].size for box in boxes) <= reservation.pool.chunk_cells
    assert len(boxes) < 100 and part.grid(reservation.pool).count == 1

    region = range(0, 90_000, 3), range(1, 100_000, 2), range(500, 70_000)
    inside = np.all([np.isin(at, span) for at, span in zip(np.unravel_index(expected, shape), region, strict=True)], 0)
    assert_array_equal(cells(part, part.boxes(region, reservation.pool), reservation)[0], expected[inside])


@pytest.mark.parametrize(("density", "sparse"), [(0.02, True), (0.2, True), (0.6, False), (1, False)])
@pytest.mark.parametrize("capacity", [1_000_000, 100_000_000])
def test_the_encoding_follows_the_density_and_pages_are_what_reading_pins(store, density, sparse, capacity):
    values, reservation = np.random.default_rng(0).random((300, 400)), BufferPool(capacity).reserve()
    present = values < density
    with store.create("x", Schema.of(values.shape, chunks=values.shape)) as writer:
        writer.write_chunk((0, 0), [Block.dense(whole(values.shape), {0: Vector(values)}, present)], reservation)
    snapshot, box = store.snapshot("x"), (range(20, 290, 7), range(3, 400, 2))
    pin, pinned, blocks = reservation.pin, [], []

    @contextmanager
    def recording(page):
        pinned.append(page)
        with pin(page) as data:
            yield data

    reservation.pin = recording
    snapshot.cells().read(box, [0], reservation, blocks.append)
    assert {(block.box is None, block.present is None) for block in blocks} == {(sparse, sparse or density == 1)}
    assert pinned == snapshot.cells().pages(box, [0], reservation.pool)
    pinned.clear()
    with reservation.declare(pages := snapshot.column().pages(box, reservation.pool)):
        assert_array_equal(snapshot.column().read(reservation, box), np.where(present, values, np.nan)[slices(box)])
    assert pinned == pages


def test_fifty_attributes_pass_through_a_small_pool_and_only_the_wanted_are_read(store):
    values, reservation = np.random.default_rng(0).random((50, 90, 100)), BufferPool(1_000_000).reserve()
    schema = Schema((Dimension("i", 90), Dimension("j", 100)), tuple(Attribute(f"a{n}") for n in range(50)), (90, 100))
    with store.create("x", schema) as writer:
        writer.write(reservation, *values)
    with store.update("x") as writer:
        writer.write(reservation, *values[:, :1], box=(range(1), range(100)))
    part, found = store.snapshot("x").cells(), np.zeros_like(values)

    def visit(block):
        for number, vector in block.vectors.items():
            found[number, *slices(block.box)] = vector.values

    part.read(whole(schema.shape), range(50), reservation, visit)
    assert_array_equal(found, values)
    for wanted in [], [7, 3]:
        reservation = BufferPool(100_000_000).reserve()
        part.read(whole(schema.shape), wanted, reservation, visit)
        assert reservation.counters.bytes_read == values[wanted].nbytes + values[wanted, :1].nbytes


def test_absent_and_erased_chunks_cost_nothing(store, reservation):
    schema, corner = Schema.of((10**9, 10**9), chunks=(10, 10)), (range(10**8, 10**8 + 20), range(10))
    with store.create("x", schema) as writer:
        writer.write(reservation, np.ones((20, 10)), box=corner)
    with store.update("x") as writer:
        writer.write_chunk((10**7, 0), [Block.dense((corner[0][:10], range(10)), {})], reservation, erase=True)
    part = store.snapshot("x").cells()
    assert part.boxes(whole(schema.shape), reservation.pool) == [(corner[0][10:], range(10))]
    assert list(map(shape_of, part.boxes((range(0, 10**9, 22), range(3, 10**9, 99)), reservation.pool))) == [(1, 1)]
    with pytest.raises(PositionError):
        part.boxes((range(10**9 + 1), range(1)), reservation.pool)


def test_one_cell_far_out_in_unbounded_dimensions_takes_a_few_kilobytes(store, reservation):
    dimensions = tuple(Dimension(name, 1001, unbounded=True) for name in "ijkl")
    with store.create("x", Schema(dimensions, (Attribute(),), automatic_chunks([None] * 4))) as writer:
        writer.write(reservation, [[[[5]]]], box=(range(1000, 1001),) * 4)
    assert disk(store) < 3000
    assert store.read("x", lambda schema: (range(1000, 1001),) * 4, reservation).tolist() == [[[[5]]]]


@pytest.mark.parametrize("ends", [(-(2**63), 2**63 - 1), (2**64 - 2, 2**64 - 1)])
def test_bounds_are_exact_and_follow_the_box(store, reservation, ends):
    values = np.array([*ends, 5, 6], "int64" if ends[0] < 0 else "uint64")
    with store.create("x", Schema.of((6,), values.dtype, chunks=(2,))) as writer:
        writer.write(reservation, values, box=(range(4),))
    part = store.snapshot("x").cells()
    assert [part.bounds((range(at, at + 2),), 0) for at in (0, 2, 4)] == [ends, (5, 6), None]


@pytest.mark.parametrize(
    ("make", "shrinks"),
    [
        (lambda noise: noise, False),
        (lambda noise: (noise + 300).astype("f4"), False),
        (lambda noise: (noise * 2**63).astype("u8"), False),
        (lambda noise: np.where(noise < 0.02, noise, 0), True),
        (lambda noise: (noise * 100).astype("i4"), True),
        (lambda noise: np.where(np.arange(noise.size) < noise.size / 5, noise * 2**63, 0).astype("u8"), True),
    ],
)
@pytest.mark.parametrize("capacity", [1_000_000, 100_000_000])
def test_data_is_compressed_where_it_pays(store, make, shrinks, capacity):
    values, reservation = make(np.random.default_rng(0).random(200_003)), BufferPool(capacity).reserve()
    with store.create("x", Schema.of(values.shape, values.dtype)) as writer:
        writer.write(reservation, values)
    assert disk(store) < values.nbytes * 0.4 if shrinks else disk(store) > values.nbytes
    assert_array_equal(store.snapshot("x").column().read(reservation), values, strict=True)
