from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from arraydb_storage import Grid, LimitError, PositionError
from arraydb_storage.grid import CHUNK_CELLS, MAX_CHUNKS_PER_DIMENSION, automatic_chunks, slices

quick = settings(max_examples=80, derandomize=True, database=None, deadline=None)


@st.composite
def grids(draw):
    shape = draw(st.lists(st.integers(0, 9), max_size=4))
    cells = np.arange(prod(shape)).reshape(shape)
    return cells, Grid.regular(shape, [draw(st.integers(1, 10)) for _ in shape])


def coverage(cells, grid):
    counts = np.zeros(cells.shape, int)
    for box in grid.boxes():
        counts[slices(box)] += 1
    return counts


def test_the_last_chunk_is_ragged():
    grid = Grid.regular((7, 4), (3, 9))
    assert list(grid.boxes()) == [(range(3), range(4)), (range(3, 6), range(4)), (range(6, 7), range(4))]
    assert (grid.count, grid.largest) == (3, (3, 4))


@quick
@given(grids())
def test_chunks_cover_every_cell_once(case):
    cells, grid = case
    assert (coverage(cells, grid) == 1).all()
    assert [grid.box(key) for key in grid.keys()] == list(grid.boxes())


@quick
@given(grids(), st.data())
def test_overlaps_assemble_what_numpy_selects(case, data):
    cells, grid = case
    parts = [
        slice(*data.draw(st.tuples(st.integers(0, n // 2), st.integers(n // 2, n), st.integers(1, 5))))
        for n in cells.shape
    ]
    box = tuple(range(n)[part] for n, part in zip(cells.shape, parts, strict=True))
    expected = cells[tuple(parts)]
    found = np.full(expected.shape, -1)
    for key, in_chunk, in_box in grid.overlaps(box):
        assert found[in_box].size and (found[in_box] == -1).all()
        found[in_box] = cells[slices(grid.box(key))][in_chunk]
    assert_array_equal(found, expected)


@pytest.mark.parametrize("box", [(range(11),), (range(-1, 3),), (range(5, 2, -1),), (range(3, 2, -1),), ()])
def test_a_box_outside_the_grid_is_refused(box):
    with pytest.raises(PositionError):
        list(Grid.regular((10,), (4,)).overlaps(box))


@quick
@given(grids(), st.integers(1, 60))
def test_refining_cuts_chunks_into_small_contiguous_runs(case, limit):
    cells, grid = case
    fine = grid.refine(limit)
    assert (coverage(cells, fine) == 1).all()
    for box in list(fine.boxes())[:40]:
        (overlap,) = grid.overlaps(box)
        chunk = cells[slices(grid.box(overlap.key))]
        run = np.arange(chunk.size).reshape(chunk.shape)[overlap.in_chunk].ravel()
        assert run.size <= limit
        assert (np.diff(run) == 1).all()


def test_refining_takes_the_axes_in_the_given_order():
    assert Grid.single((8, 8)).refine(16, axes=[1, 0]).largest == (8, 2)


@quick
@given(st.lists(st.none() | st.integers(0, 50) | st.integers(0, 10**5), max_size=12))
def test_automatic_chunks_are_bounded(shape):
    chunks = automatic_chunks(shape)
    assert all(1 <= side <= max(1, n) for side, n in zip(chunks, shape, strict=True) if n is not None)
    assert prod(chunks) <= 1.5 * CHUNK_CELLS


@pytest.mark.parametrize("shape", [(400, 400, 400), (512, 3, 3, 512), (3000, 3000, 2), (10**9,), (30,) * 6])
def test_automatic_chunks_of_a_large_array_are_not_tiny(shape):
    assert prod(automatic_chunks(shape)) >= CHUNK_CELLS / 4


@pytest.mark.parametrize("shape", [(2**62,), (10**9, 10**9), (10**15, 3), (10**5,) * 3])
def test_automatic_chunks_of_a_huge_array_are_within_the_limit(shape):
    assert all(n <= side * MAX_CHUNKS_PER_DIMENSION for n, side in zip(shape, automatic_chunks(shape), strict=True))


@pytest.mark.parametrize("shape", [(10**5,) * 3, (10**6, 10**5, 365), (10**12,), (2000,) * 4])
@pytest.mark.parametrize("population", [10**6, 10**7, 10**8])
def test_automatic_chunks_follow_the_population(shape, population):
    chunks = automatic_chunks(shape, population=population)
    assert 100_000 <= population * prod(chunks) / prod(shape) <= 250_000
    assert automatic_chunks((400, 400, 400), population=400**3 // 2) == (100, 100, 100)


@pytest.mark.parametrize("shape", [(None,), (None, 3), (100, 100, None), (None, 720, 1440), (None, None, 10)])
def test_an_append_rewrites_little(shape):
    chunks = automatic_chunks(shape)
    bounded = tuple(side for side, n in zip(chunks, shape, strict=True) if n)
    assert bounded == automatic_chunks([n for n in shape if n])
    assert 2**14 <= prod(chunks) <= max(2**17, prod(bounded))


def test_a_small_array_is_one_chunk():
    assert automatic_chunks((20, 30, 40)) == (20, 30, 40)


def test_too_many_chunks_are_refused():
    with pytest.raises(LimitError, match="chunks along one dimension"):
        Grid.regular((10**12,), (1,))
