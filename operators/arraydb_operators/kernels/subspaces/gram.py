"""The Gram matrix of a short mode's unfolding, without a transposed copy of the array.

The fibres are copied a panel at a time to the stack, where a tile of dot products is kept in vector registers. For so
few rows, that is two to five times as fast as BLAS even where BLAS needs no copy.
"""

import numpy as np

from arraydb_storage.schema.values import Values

from ...compiler import (
    Array,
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
    require,
    shuffle,
    splat,
    stack_array,
    when,
)

MOST_ROWS = 160
_PANEL_CELLS, _MOST_DEPTH, _TILE_COLUMNS = 1 << 15, 496, 4


def gram_of_middle_mode(block: Values) -> Values:
    """The sum of `slab @ slab.T` over the slabs of a float64 array with the shape (slabs, rows, columns)."""
    gram = np.zeros((block.shape[1],) * 2)
    _add_gram(block, gram)
    return gram


@kernel
def _add_gram(block: Array, gram: Array) -> None:
    (slabs, rows, columns), lanes = block.shape, processor().lanes(float)
    require(gram.has_shape(rows, rows) & (rows > 0) & (rows <= MOST_ROWS), "the Gram matrix has the wrong shape")
    # Each row of the panel has room for one more vector, which may be stored where the last fibre ends.
    depth = minimum(constant(_PANEL_CELLS // 16) // rows * 16 - 16, _MOST_DEPTH)
    panel = Array(stack_array([_PANEL_CELLS], float).start, (rows, depth), (8 * (depth + 8), constant(8)))
    slab, column = Variable(0), Variable(0)
    for _ in repeat_while(lambda: slab < slabs):  # noqa: B023
        filled = Variable(0)
        for _ in repeat_while(lambda: (slab < slabs) & (filled < depth)):  # noqa: B023
            taken = minimum(columns - column, depth - filled)
            for row in loop(rows):
                for at in loop(0, taken, lanes):
                    fibres = block.at(slab, row, column + at).load(lanes, lane_numbers(lanes) < taken - at)
                    panel.at(row, filled + at).store(fibres)
            filled += taken
            column += taken
            with when(column == columns):
                slab += 1
                column.set(0)
        for row in loop(rows):
            panel.at(row, filled).store(splat(0, lanes, float))
        _add_lower_tiles(panel, filled.get(), gram)
    for row in loop(rows):
        for below in loop(row + 1, rows):
            gram[row, below] = gram[below, row]


def _add_lower_tiles(panel: Array, depth: Value, gram: Array) -> None:
    """A tile that hangs over the edge repeats the last row, and leaves those sums out."""
    rows, lanes, height = panel.shape[0], processor().lanes(float), processor().registers // 8
    for top in loop(0, rows, height):
        for left in loop(0, minimum(top + height, rows), _TILE_COLUMNS):
            down = [panel.part(minimum(top + at, rows - 1)) for at in range(height)]
            across = [panel.part(minimum(left + at, rows - 1)) for at in range(_TILE_COLUMNS)]
            sums = [[Variable(splat(0, lanes, float)) for _ in across] for _ in down]
            for at in loop(0, depth, lanes):
                seconds = [each.at(at).load(lanes) for each in across]
                for row, totals in zip(down, sums, strict=True):
                    first = row.at(at).load(lanes)
                    for second, total in zip(seconds, totals, strict=True):
                        total.set(fma(first, second, total))
            for offset, totals in enumerate(sums):
                inside = (lane_numbers(_TILE_COLUMNS) < rows - left) & (top + offset < rows)
                target = gram.at(top + offset, left)
                target.store(target.load(_TILE_COLUMNS, inside) + _sum_of_each([*map(Variable.get, totals)]), inside)


def _sum_of_each(vectors: list[Value]) -> Value:
    """A vector of the four vectors' sums."""
    lanes = vectors[0].lanes or 1
    first, second = (shuffle(vectors[at], vectors[at + 1], range(2 * lanes)) for at in (0, 2))
    joined = shuffle(first, second, range(4 * lanes))
    while (lanes := joined.lanes or 1) > 4:
        joined = shuffle(joined, joined, range(0, lanes, 2)) + shuffle(joined, joined, range(1, lanes, 2))
    return joined
