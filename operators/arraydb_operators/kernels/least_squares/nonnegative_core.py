"""Least squares for a non-negative Tucker core, by projected gradient steps with Nesterov's momentum."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from arraydb_storage.cancel import check_cancelled
from arraydb_storage.schema.values import Values

from ...compiler import (
    Array,
    Value,
    Variable,
    fma,
    kernel,
    lane_numbers,
    loop,
    maximum,
    minimum,
    processor,
    require,
    splat,
)

_WORK_PER_CALL, _TILE_ROWS = 1 << 28, 4


def nonnegative_core(start: Values, grams: Sequence[Values], right: Values, steps: int) -> Values:
    """The normal equations say that the core, multiplied in each mode by its factor's Gram matrix, equals `right`."""
    # The row sums of a matrix bound it from above, and follow the scale of each cell.
    bound = reduce(np.multiply.outer, [abs(gram).sum(1) for gram in grams])
    sides, stacked = np.array(start.shape), np.zeros((len(grams), max(start.shape), max(start.shape)))
    for padded, gram in zip(stacked, grams, strict=True):
        padded[: len(gram), : len(gram)] = gram
    cores = np.empty((6, *start.shape))
    cores[:2], cores[2], cores[3] = start, right, 1 / np.maximum(bound, 1e-300)
    at_once = max(1, _WORK_PER_CALL // (start.size * sum(start.shape)))
    for first in range(0, steps, at_once):
        check_cancelled()
        _descend(cores.reshape(6, -1), stacked, sides, first, min(steps, first + at_once))
    return np.array(cores[0])


@kernel
def _descend(cores: Array, grams: Array, sides: Array, first: Value, stop: Value) -> None:
    """The rows of `cores` are the core, the extrapolated core, the right side, the step lengths, and two for work."""
    order, cells, product = sides.shape[0], cores.shape[1], Variable(1)
    require((cores.shape[0] == 6) & grams.has_shape(order, grams.shape[1], grams.shape[1]), "the shapes do not agree")
    for mode in loop(order):
        require((sides[mode] > 0) & (sides[mode] <= grams.shape[1]), "a Gram matrix is too small")
        product *= sides[mode]
    require(product == cells, "the sides are not those of the core")
    core, ahead, right, lengths = map(cores.part, range(4))
    for done in loop(first, stop):
        source, momentum = Variable(1), done.astype(float) / (done + 3).astype(float)
        for mode in loop(order):
            _multiply_first_mode(cores.part(source), grams.part(mode), sides[mode], cores.part(4 + mode % 2))
            source.set(4 + mode % 2)
        lanes = processor().lanes(float)
        for at in loop(0, cells, lanes):
            inside = lane_numbers(lanes) < cells - at
            old, point, wanted, length, image = (
                each.at(at).load(lanes, inside) for each in (core, ahead, right, lengths, cores.part(source))
            )
            core.at(at).store(new := maximum(fma(length, wanted - image, point), 0), inside)
            ahead.at(at).store(fma(momentum, new - old, new), inside)


def _multiply_first_mode(source: Array, gram: Array, side: Value, target: Array) -> None:
    """The mode becomes the last one. A tile that hangs over the end repeats the last row."""
    lanes, rest = processor().lanes(float), source.shape[0] // side
    for top in loop(0, rest, _TILE_ROWS):
        rows = [minimum(top + offset, rest - 1) for offset in range(_TILE_ROWS)]
        for at in loop(0, side, lanes):
            inside, sums = lane_numbers(lanes) < side - at, [Variable(splat(0, lanes, float)) for _ in rows]
            for term in loop(side):
                weights = gram.at(term, at).load(lanes, inside)
                for row, total in zip(rows, sums, strict=True):
                    total.set(fma(source[term * rest + row], weights, total))
            for row, total in zip(rows, sums, strict=True):
                target.at(row * side + at).store(total, inside)
