"""The MTTKRP of an array of zeros and ones, by the method of the Four Russians.

The cells of one summed mode are taken in groups of five. A table holds the sum of that mode's factor rows for each
subset of a group, so one addition from the table does the work of five multiplications and additions.
"""

import sys

import numpy as np

from arraydb_storage.schema.values import Values

from ...compiler import (
    Array,
    Pointer,
    Value,
    Variable,
    fma,
    kernel,
    loop,
    minimum,
    processor,
    require,
    splat,
    stack_array,
    when,
)
from .bits import packed_bits
from .loops import rows

GROUP_CELLS = 5
TABLE_GROUPS = 16
"""How many groups have their sums in the table at once. It then fits in the first-level cache."""
ROWS = 8
"""How many rows of the result are summed together."""
_SUBSETS, _CODE_STEP = 1 << GROUP_CELLS, 1 << (8 - GROUP_CELLS)
"""A code is its subset's number times the step, which lets an x86 load scale it to an offset in the table."""


def subset_codes(marks: Values, kept: int, grouped: int) -> Values:
    """A byte for each group of cells along one mode, in the order in which `add_marked` reads them.

    The axes are: blocks of rows of the kept mode, the cells of all other modes, the groups, and the rows of a block.
    """
    bits = np.moveaxis(packed_bits(marks, grouped, GROUP_CELLS), (kept, grouped), (0, -1))
    codes = np.zeros((-(-len(bits) // ROWS), *bits.shape[1:], ROWS), np.uint8)
    _interleave(bits, codes)
    return codes.reshape(len(codes), -1, *codes.shape[-2:])


@kernel
def _interleave(bits: Array, codes: Array) -> None:
    length, *sides = bits.shape
    require(codes.has_shape((length + (ROWS - 1)) // ROWS, *sides, ROWS), "the codes have another shape")
    for block, *cell in rows(codes.shape):
        for row in range(ROWS):
            with when(block * ROWS + row < length):
                codes[block, *cell, row] = bits[block * ROWS + row, *cell]


def _code(codes: Pointer, row: int) -> Value:
    """Loads limit the speed, so four codes are taken from each."""
    word = (Pointer(codes.address, np.dtype(np.uint32)) + row // 4).load().astype(np.int64)
    return (word >> 8 * (row % 4 if sys.byteorder == "little" else 3 - row % 4)) & 255


@kernel
def add_marked(codes: Array, factor: Array, weights: Array, out: Array) -> None:
    """Add to each row of `out`, for each of its marked cells, the row of `factor` times the row of `weights`.

    `factor` belongs to the grouped mode, and `weights` to the other summed modes. All are padded to whole groups,
    blocks and vectors.
    """
    lanes, (blocks, fibres, groups, _), width = processor().lanes(np.float64), codes.shape, out.shape[1]
    agree = codes.has_shape(blocks, fibres, groups, ROWS) & out.has_shape(ROWS * blocks, width) & (width % lanes == 0)
    agree &= factor.has_shape(GROUP_CELLS * groups, width) & weights.has_shape(fibres, width)
    require(agree, "the factors do not have the shapes of the codes")
    # With the spare row, no byte can lead outside the table.
    table = stack_array((TABLE_GROUPS * _SUBSETS + 1, lanes), np.float64)
    parts = (groups + (TABLE_GROUPS - 1)) // TABLE_GROUPS
    size, together = (groups + parts - 1) // parts, min(ROWS, processor().registers // 4)
    for column in loop(0, width, lanes):
        for first in loop(0, groups, size):
            count = minimum(groups - first, size)
            for group in loop(count):
                sums = [splat(0, lanes, np.float64)]
                for cell in reversed(range(GROUP_CELLS)):
                    row = factor.at((first + group) * GROUP_CELLS + cell, column).load(lanes)
                    sums += [each + row for each in sums]
                for subset, each in enumerate(sums):
                    table.at(group * _SUBSETS + subset).store(each)
            for block in loop(blocks):
                for lowest in loop(0, ROWS, together):
                    places = [out.at(block * ROWS + lowest + row, column) for row in range(together)]
                    totals = [Variable(place.load(lanes)) for place in places]
                    for fibre in loop(fibres):
                        inner = [Variable(splat(0, lanes, np.float64)) for _ in totals]
                        for group in loop(count):
                            own, subsets = codes.at(block, fibre, first + group, lowest), table.at(group * _SUBSETS)
                            for at, each in enumerate(inner):
                                each.set(each + subsets.moved(_code(own, at) * (8 * lanes // _CODE_STEP)).load(lanes))
                        weight = weights.at(fibre, column).load(lanes)
                        for total, each in zip(totals, inner, strict=True):
                            total.set(fma(weight, each, total))
                    for place, total in zip(places, totals, strict=True):
                        place.store(total.get())
