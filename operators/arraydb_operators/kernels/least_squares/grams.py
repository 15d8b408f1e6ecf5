"""The products of a factor's rows with each other."""

from itertools import product

from ...compiler import (
    Array,
    Value,
    Variable,
    fma,
    kernel,
    loop,
    minimum,
    processor,
    reduce_lanes,
    require,
    stack_array,
)
from .blocks import columns_of, zeros

STRIP = 512
"""The columns that are taken at once, so that all rows of them stay in the cache."""


@kernel
def fill_grams(grams: Array, factor: Array) -> None:
    """For an S x R x I factor. The digits are those of a mode's update, so that a fit resumes exactly."""
    count, rank, length = factor.shape
    require(grams.has_shape(count, rank, rank), "the Gram matrices have the wrong shape")
    for model in loop(count):
        clear(grams.part(model))
        for first in loop(0, length, STRIP):
            add_gram(grams.part(model), factor.part(model), first, minimum(first + STRIP, length))


def clear(matrix: Array) -> None:
    for row in loop(matrix.shape[0]):
        for column in loop(matrix.shape[1]):
            matrix[row, column] = 0.0


def add_gram(gram: Array, factor: Array, first: Value | int, stop: Value) -> None:
    """Add the Gram matrix of some columns of an R x I factor, a square tile of it at a time."""
    rank, lanes, side = factor.shape[0], processor().lanes(float), 4 if processor().registers > 16 else 3
    tile, cells = stack_array((side, side), float), list(product(range(side), repeat=2))
    for top in loop(0, rank, side):
        for left in loop(0, top + 1, side):
            # A tile at the edge repeats the last row.
            rows = [[factor.part(minimum(corner + at, rank - 1)) for at in range(side)] for corner in (top, left)]
            sums = [Variable(zeros(lanes)) for _ in cells]
            for column, mask in columns_of(stop, lanes, first):
                ours, theirs = ([row.at(column).load(lanes, mask) for row in each] for each in rows)
                for total, (down, across) in zip(sums, cells, strict=True):
                    total.set(fma(ours[down], theirs[across], total))
            for total, cell in zip(sums, cells, strict=True):
                tile[cell] = reduce_lanes(total.get())
            for row in loop(top, minimum(top + side, rank)):
                for column in loop(left, minimum(left + side, row + 1)):
                    gram[row, column] = gram[column, row] = gram[row, column] + tile[row - top, column - left]
