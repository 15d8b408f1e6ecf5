"""The two passes of a sweep, which multiply an array by the cores before one bond or by the cores after it.

Each chunk is multiplied by its own part of the cores' product, which is computed on the spot and stays in the cache.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import Shape, slices, whole
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray, Modes
from ..kernels.dense.products import multiply_mode
from ..runtime import scratch
from ..runtime.run import Run
from ..tensors.dense.partial_sums import Place
from .cores import as_rows, in_box, left_interface, right_interface

_ONE_BLOCK_CELLS = 1 << 18
_SHRINKAGE = 6
"""Enough cores are multiplied together first that their product makes a chunk this many times smaller."""


def times_left(array: ChunkedArray, cores: Sequence[Values], run: Run) -> Values:
    """Sum the first modes against their cores. The result has the axes (bond, the other modes...)."""
    count = len(cores)
    shape, multiply = (cores[-1].shape[2], *array.shape[count:]), partial(_left_of_chunk, cores)
    return _added_up(array, multiply, tuple(range(count)), shape, lambda box: (slice(None), *box[count:]), run)


def times_right(array: ChunkedArray, cores: Sequence[Values], run: Run) -> Values:
    """Sum the last modes against their cores. The result has the axes (the other modes..., bond)."""
    kept = array.order - len(cores)
    shape, multiply = (*array.shape[:kept], len(cores[0])), partial(_right_of_chunk, cores)
    return _added_up(array, multiply, tuple(range(kept, array.order)), shape, lambda box: box[:kept], run)


def _added_up(
    array: ChunkedArray,
    multiply: Callable[[Box, Values], Values],
    summed: Modes,
    shape: Shape,
    place: Callable[[Place], Place],
    run: Run,
) -> Values:
    """`place` gives the part of the result to which a box's product is added."""
    grid = array.grid(run, summed)
    if grid.count == 1 and array.cells <= _ONE_BLOCK_CELLS and not run.cluster:
        with array.lend(box := whole(array.shape), run) as values:
            return multiply(box, values)

    def add(box: Box, part: Values) -> None:
        target = out[place(slices(box))]
        target += part

    out = scratch.full(shape, 0, float)
    array.scan(run, multiply, add, grid=grid, scratch_bytes=12 * prod(grid.largest), pure=True)
    return out


def _left_of_chunk(cores: Sequence[Values], box: Box, values: Values) -> Values:
    count = len(cores)
    cores, rest = in_box(cores, box[:count]), values.shape[count:]
    first = _first_step(values.shape[:count], [core.shape[2] for core in cores])
    values = multiply_mode(left_interface(cores[:first]).T, values.reshape(-1, *values.shape[first:]), 0)
    for core in cores[first:]:
        values = multiply_mode(left_interface([core]).T, values.reshape(len(core) * core.shape[1], -1), 0)
    return values.reshape(-1, *rest)


def _right_of_chunk(cores: Sequence[Values], box: Box, values: Values) -> Values:
    kept = values.ndim - len(cores)
    cores, rest = in_box(cores, box[kept:]), values.shape[:kept]
    first = _first_step(values.shape[kept:][::-1], [len(core) for core in cores[::-1]])
    leading = values.shape[:-first]
    values = multiply_mode(right_interface(cores[-first:]), values.reshape(*leading, -1), len(leading))
    for core in cores[:-first][::-1]:
        values = multiply_mode(as_rows(core), np.reshape(values, (-1, core.shape[1] * core.shape[2])), 1)
    return values.reshape(*rest, -1)


def _first_step(sides: Shape, ranks: Sequence[int]) -> int:
    """How many modes to sum in the product that reads the chunk."""
    counts = (count for count, rank in enumerate(ranks, 1) if prod(sides[:count]) >= _SHRINKAGE * rank)
    return next(counts, len(sides))
