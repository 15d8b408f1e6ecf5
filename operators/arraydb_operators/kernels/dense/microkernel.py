"""The dense microkernel: out[j, i] (+)= the sum over k of matrix[k, j] * array[k, i], inside any nest of outer loops.

A tile of the result stays in vector registers while k runs. One operand is loaded as vectors, and the other is
broadcast an element at a time. The array is the vector operand where it is contiguous along i. Otherwise the vectors
run along j. The array is never packed: it is read where it lies, in its own type, while the next block is prefetched.
"""

from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ...compiler import (
    Array,
    Pointer,
    Value,
    Variable,
    constant,
    fma,
    kernel,
    lane_numbers,
    loop,
    minimum,
    processor,
    repeat_while,
    select,
    shuffle,
    splat,
    stack_array,
    when,
)
from .packing import LINE_BYTES

Number = TypeVar("Number")
Masks = Sequence[Value | None]
_MOST_LOOPS = 72  # A NumPy array has at most 64 axes.
_FRACTION_BITS = 16
MOST_LEAD = 63
"""One less than a power of two."""


class Loop(NamedTuple, Generic[Number]):
    """A row of the kernel's table: a number of steps, and what each step adds."""

    steps: Number
    array: Number
    """The stride in bytes, as for the matrix and the result."""
    matrix: Number
    out: Number
    terms: Number
    """1 if the steps add to the same results."""
    k: Number
    i: Number


class Tile(NamedTuple):
    """What the kernel is compiled for: a tile of `rows` broadcast elements by `vectors` vectors."""

    rows: int
    vectors: int
    array_in_vectors: bool
    transposes: bool
    """Whether the result is contiguous across the tile's rows, instead of along its vectors."""

    def sides(self, lanes: int) -> tuple[int, int]:
        """Its extent in j and in i."""
        return (self.rows, self.vectors * lanes) if self.array_in_vectors else (self.vectors * lanes, self.rows)


class _Side(NamedTuple):
    """What is left of the result in one direction from a tile's corner."""

    length: Value
    stride: Value


@kernel
def multiply_blocks(
    array: Pointer, matrix: Pointer, out: Pointer, loops: Array, lead: Value, adds: Value, *, tile: Tile
) -> None:
    """`loops` has a row for each of j, k and i, and then for each outer loop, innermost first.

    The rows of k and i give the size of a block in their own columns, and outer loops step from block to block. The
    block `lead` blocks ahead is prefetched. `matrix` comes from `pack_khatri_rao`, and is padded to whole tiles.
    Nothing is checked: `loop_nest.py` derives the table from the operands' own shapes and strides.
    """
    over_j, over_k, over_i = (_row(loops, row) for row in range(3))
    matrix, (tile_j, tile_i) = matrix.aligned(LINE_BYTES), tile.sides(processor().lanes(out.dtype))
    # The tiles along j read the same elements, so each prefetches its share of the coming block's.
    share = constant(1 << _FRACTION_BITS) // ((over_j.steps + (tile_j - 1)) // tile_j)
    for here, ahead in _blocks(loops, lead):
        depth, length = minimum(over_k.steps - here.k, over_k.k), minimum(over_i.steps - here.i, over_i.i)
        for j, i in _corners(over_j.steps, length, tile_j, tile_i, tile):
            source, coming = array.moved(here.array + i * over_i.array), array.moved(ahead.array + i * over_i.array)
            rows = [source.moved(minimum(length - i - 1, row) * over_i.array) for row in range(tile.rows)]
            sums, earlier = _Sums(tile, out.dtype), j // tile_j * depth
            # The matrix is padded, so its vectors need no masks.
            for masks in sums.masks(length - i, tile.vectors) if tile.array_in_vectors else [[None] * tile.vectors]:
                for k in loop(depth):
                    _prefetch(coming, (earlier + k) * share >> _FRACTION_BITS, over_k.array, over_i.array, tile, tile_i)
                    weights = matrix.moved(here.matrix + k * over_k.matrix) + j
                    if tile.array_in_vectors:
                        sums.add([weights + row for row in range(tile.rows)], source.moved(k * over_k.array), masks)
                    else:
                        sums.add([row.moved(k * over_k.array) for row in rows], weights, masks)
            sides = [_Side(over_j.steps - j, over_j.out), _Side(length - i, over_i.out)]
            across, along = sides if tile.array_in_vectors else sides[::-1]
            corner = out.moved(here.out + i * over_i.out + j * over_j.out)
            sums.write(corner, across, along, adds | (here.terms > 0), ahead.out - here.out)


def _corners(rows: Value, length: Value, tile_j: int, tile_i: int, tile: Tile) -> Iterator[tuple[Value, Value]]:
    """The j and i of each tile of a block. The operand in vectors stays in the nearest cache while the other passes."""
    if tile.array_in_vectors:
        return ((j, i) for i in loop(0, length, tile_i) for j in loop(0, rows, tile_j))
    return ((j, i) for j in loop(0, rows, tile_j) for i in loop(0, length, tile_i))


def _row(loops: Array, row: Value | int) -> Loop[Value]:
    return Loop(*(loops[row, column] for column in range(len(Loop._fields))))


def _blocks(loops: Array, lead: Value) -> Iterator[tuple[Loop[Value], Loop[Value]]]:
    """Run the outer loops. Yield the totals of their steps for each block, and for the block `lead` blocks later.

    The loops turn like an odometer, which runs ahead and leaves its readings in a ring.
    """
    counters, ring = stack_array([_MOST_LOOPS], np.int64), stack_array([MOST_LEAD + 1, len(Loop._fields)], np.int64)
    totals, count = Loop(*(Variable(0) for _ in Loop._fields)), Variable(1)
    for row in loop(3, loops.shape[0]):
        counters[row] = 0
        count *= loops[row, 0]
    level, carries = Variable(0), Variable(False)
    for turn in loop(count + lead):
        ahead = Loop(*(total.get() for total in totals))
        for column, total in enumerate(ahead):
            ring[turn & MOST_LEAD, column] = total
        level.set(3)
        carries.set(turn < count - 1)
        for _ in repeat_while(carries.get):
            step, done = _row(loops, level), counters[level] + 1
            carries.set(done == step.steps)
            counters[level] = select(carries, 0, done)
            for total, each in zip(totals, step, strict=True):
                total += each * select(carries, 1 - done, 1)
            level.set(level + 1)
        with when(turn >= lead):
            yield _row(ring, (turn - lead) & MOST_LEAD), ahead


def _prefetch(corner: Pointer, step: Value, k_stride: Value, i_stride: Value, tile: Tile, tile_i: int) -> None:
    """As `step` runs over k, this covers the elements that a tile reads."""
    if tile.array_in_vectors:
        for offset in range(0, tile_i * corner.dtype.itemsize, LINE_BYTES):
            corner.moved(step * k_stride + offset).prefetch(2)
    else:  # The rows take turns. Their number is a power of two.
        corner.moved((step & (tile.rows - 1)) * i_stride + (step & -tile.rows) * k_stride).prefetch(2)


class _Sums:
    """A tile of the result, in registers."""

    def __init__(self, tile: Tile, dtype: np.dtype[np.floating]) -> None:
        self._tile, self._dtype, self._lanes = tile, dtype, processor().lanes(dtype)
        self._grid = [[Variable(splat(0, self._lanes, dtype)) for _ in range(tile.vectors)] for _ in range(tile.rows)]

    def masks(self, length: Value, vectors: int) -> Iterator[Masks]:
        """The masks of vectors that hold `length` elements. Where masks are slow, whole vectors get their own code."""
        lanes, index = self._lanes, np.dtype(f"i{self._dtype.itemsize}")
        length = minimum(length, vectors * lanes).astype(index)
        if processor().has_masks:
            yield [lane_numbers(lanes, index) < length - at * lanes for at in range(vectors)]
            return
        with when(length == vectors * lanes):
            yield [None] * vectors
        with when(length != vectors * lanes):
            yield [lane_numbers(lanes, index) < length - at * lanes for at in range(vectors)]

    def add(self, scalars: Sequence[Pointer], first: Pointer, masks: Masks) -> None:
        """Add the outer product of some elements and the vectors that begin at `first`."""
        lanes, dtype = self._lanes, self._dtype
        vectors = [(first + at * lanes).load(lanes, mask).astype(dtype) for at, mask in enumerate(masks)]
        for row, pointer in zip(self._grid, scalars, strict=True):
            scalar = pointer.load().astype(dtype)
            for total, vector in zip(row, vectors, strict=True):
                total.set(fma(scalar, vector, total))

    def write(self, corner: Pointer, across: _Side, along: _Side, is_added: Value, ahead: Value) -> None:
        """Store or add the tile, and prefetch the results that lie `ahead` bytes further on."""
        grid: Sequence[Sequence[Value]] = self._grid
        if self._tile.transposes:
            grid, across, along = self._transposed(), along, _Side(minimum(across.length, len(grid)), across.stride)
        for masks in self.masks(along.length, len(grid[0])):
            for number, row in enumerate(grid):
                with when(across.length > number):
                    places = [corner.moved(number * across.stride) + at * self._lanes for at in range(len(row))]
                    totals = [Variable(vector) for vector in row]
                    with when(is_added):
                        for total, place, mask in zip(totals, places, masks, strict=True):
                            total += place.load(self._lanes, mask)
                    for total, place, mask in zip(totals, places, masks, strict=True):
                        place.store(total, mask)
                        place.moved(ahead).prefetch(2)

    def _transposed(self) -> list[list[Value]]:
        """The tile is transposed a square at a time. Its last row is repeated to fill a square."""
        grid, lanes = self._grid, self._lanes
        result: list[list[Value]] = [[] for _ in range(len(grid[0]) * lanes)]
        halves = [[start + lane // 2 + lane % 2 * lanes for lane in range(lanes)] for start in (0, lanes // 2)]
        for first in range(0, len(grid), lanes):
            for at in range(len(grid[0])):
                square: list[Value] = [grid[min(first + row, len(grid) - 1)][at] for row in range(lanes)]
                for _ in range(lanes.bit_length() - 1):  # Each round interleaves the upper rows with the lower.
                    pairs = zip(square[: lanes // 2], square[lanes // 2 :], strict=True)
                    square = [shuffle(upper, lower, picks) for upper, lower in pairs for picks in halves]
                for row, vector in enumerate(square):
                    result[at * lanes + row].append(vector)
        return result
