"""Choosing the microkernel's tile, blocks and order of loops, from the shapes and strides of a product's operands."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from arraydb_storage.grid import Shape, ceil_div
from arraydb_storage.schema.values import Values

from ...compiler import processor
from .microkernel import MOST_LEAD, Loop, Tile
from .packing import LINE_BYTES

_BLOCK_BYTES, _LEAD_BYTES = 40 << 10, 32 << 10
"""The most of the array that a block holds, and how far ahead smaller blocks are prefetched."""
_VECTOR_DEPTH, _BROADCAST_DEPTH = 34, 1024
"""The most terms in a block, where the array is in vectors and where it is broadcast. In the first case each term is a
stream of its own through memory. Summing in blocks also bounds the rounding error."""
_COPY_CYCLES = 2.0
"""The cost of copying one result into place, for comparison with the cycles of the kernel."""


class Axis(NamedTuple):
    """An axis of the array, and the strides in bytes along it. An axis that is summed has no stride in the result."""

    length: int
    array: int
    out: int = 0
    term: int = 0
    """How many rows of the matrix a step passes."""
    component: int = 0
    """How many columns of the matrix a step passes."""


class LoopNest(NamedTuple):
    loops: Values
    lead: int
    tile: Tile
    matrix_shape: Shape
    cycles: float


def loop_nest(axes: Sequence[Axis], rows: int, row_stride: int, itemsize: int, array_itemsize: int) -> LoopNest | None:
    """The result has `rows` values of j. Returns `None` if it is contiguous in no direction that a tile has."""
    merged, lanes = _merged(axes), processor().vector_bytes // itemsize
    summed, kept = [axis for axis in merged if axis.term], [axis for axis in merged if not axis.term]
    free = [axis for axis in kept if not axis.component]
    inner = free[0] if free else Axis(1, 0, itemsize)
    deep = summed[0] if summed else Axis(1, 0, term=1)
    is_contiguous = {"i": inner.out == itemsize, "j": row_stride == itemsize and rows > 1}
    options = [
        (_cycles(tile, rows, inner.length, deep, lanes), tile)
        for tile in _tiles(inner.array == array_itemsize, is_contiguous)
    ]
    if not options:
        return None
    cycles, tile = min(options)
    tile_j, tile_i = tile.sides(lanes)
    columns = prod(axis.length for axis in kept if axis.component) - 1 + _round_up(rows, tile_j)
    lines = ceil_div(columns * itemsize, LINE_BYTES)
    lines |= lines > 2  # An odd number spreads a column over all of the cache's sets.
    matrix_shape = prod(axis.length for axis in summed) + 1, lines * LINE_BYTES // itemsize

    def step(axis: Axis, size: int = 1, k: int = 0, i: int = 0) -> Loop[int]:
        matrix = (axis.term * matrix_shape[1] + axis.component) * itemsize
        strides = (size * stride for stride in (axis.array, matrix, axis.out))
        return Loop(ceil_div(axis.length, size), *strides, int(axis.term > 0), k, i)  # type: ignore[call-arg]

    depth = _even_part(deep.length, _VECTOR_DEPTH if tile.array_in_vectors else _BROADCAST_DEPTH)
    length = _round_up(_even_part(inner.length, max(1, _BLOCK_BYTES // (depth * array_itemsize))), tile_i)
    outer = [step(axis) for axis in merged if axis is not inner and axis is not deep]
    outer += [step(deep, depth, k=depth), step(inner, length, i=length)]
    outer = sorted((each for each in outer if each.steps > 1), key=lambda each: abs(each.array))
    lead = min(MOST_LEAD, max(1, _LEAD_BYTES // (depth * min(length, inner.length) * array_itemsize)))
    loops = [Loop(rows, 0, itemsize, row_stride, 0, 0, 0), step(deep, k=depth), step(inner, i=length), *outer]
    repeats = prod(axis.length for axis in merged) // (inner.length * deep.length)
    return LoopNest(np.array(loops, np.int64), lead, tile, matrix_shape, cycles * repeats)


def is_worth_a_copy(direct: LoopNest, through_copy: LoopNest, results: int) -> bool:
    """Whether to compute a result in the layout that suits the kernel best, and then to copy it into place."""
    return through_copy.cycles + _COPY_CYCLES * results < direct.cycles


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    """The axes in the array's order, fastest first. Neighbours that step evenly through every operand become one."""
    merged: list[Axis] = []
    for axis in sorted((axis for axis in axes if axis.length > 1), key=lambda axis: abs(axis.array)):
        if merged and all(own == merged[-1].length * last for own, last in zip(axis[1:], merged[-1][1:], strict=True)):
            merged[-1] = merged[-1]._replace(length=merged[-1].length * axis.length)
        else:
            merged.append(axis)
    return merged


def _tiles(array_is_contiguous: bool, is_contiguous: dict[str, bool]) -> Iterator[Tile]:
    """The tiles that fit in the registers, beside one vector of each column and one broadcast element."""
    for rows in (1, 2, 3, 4, 5, 6, 8, 10):
        for vectors in range(1, min(4, (processor().registers - 1) // (rows + 1)) + 1):
            if array_is_contiguous and (is_contiguous["i"] or is_contiguous["j"]):
                yield Tile(rows, vectors, True, not is_contiguous["i"])
            if rows in (4, 8) and (is_contiguous["i"] or is_contiguous["j"]):
                yield Tile(rows, vectors, False, not is_contiguous["j"])


def _cycles(tile: Tile, rows: int, length: int, deep: Axis, lanes: int) -> float:
    """For a core that starts two multiply-adds and two loads in a cycle, and finishes a multiply-add in four."""
    tile_j, tile_i = tile.sides(lanes)
    sums = tile.rows * tile.vectors
    loads = tile.rows + tile.vectors + (1 if tile.array_in_vectors else 2) * tile.vectors
    # Fewer loads are also better where they are hidden behind the arithmetic.
    each_term = max(sums / 2, loads / 2, 4) + loads / 8
    if not tile.array_in_vectors and abs(deep.array) > LINE_BYTES:
        each_term *= 3  # Each term begins a new cache line in every row.
    writing = 10 + (3 * _round_up(tile.rows, lanes) * tile.vectors if tile.transposes else sums)
    return ceil_div(rows, tile_j) * ceil_div(length, tile_i) * (deep.length * each_term + writing)


def _round_up(number: int, unit: int) -> int:
    return ceil_div(number, unit) * unit


def _even_part(length: int, most: int) -> int:
    """The size of the fewest nearly equal parts that are no larger than `most`."""
    return ceil_div(length, ceil_div(length, most))
