"""The loss of a list of cells and the MTTKRPs of its derivative, from one visit to each cell.

The matrices have a row for each position, and are padded with zeros to whole vectors. The caller guarantees that each
position is less than the length of its matrices.
"""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from operator import mul

import numpy as np

from arraydb_storage.schema.values import Values

from ...compiler import (
    Array,
    Value,
    Variable,
    kernel,
    lane_numbers,
    loop,
    minimum,
    processor,
    reduce_lanes,
    require,
    select,
    splat,
    stack_array,
)
from ...runtime import scratch
from .formulas import Formula, cell_terms

_BATCH, _AHEAD = 128, 16
"""The cells whose losses are computed together, and how many cells ahead the matrices' rows are prefetched."""
_CACHED_BYTES = 1 << 21


def _lanes(width: int) -> int:
    return min(processor().lanes(np.float64), 4 if width <= 4 else 8)


def padded_rows(factor: Values) -> Values:
    """The transpose of an R x I matrix, in the form that `add_sums` takes."""
    rank, length = factor.shape
    rows = padded_zeros(length, rank + -rank % _lanes(rank))
    rows[:, :rank] = factor.T
    return rows


def padded_zeros(length: int, width: int) -> Values:
    """A matrix that begins on a cache line."""
    memory = scratch.full((length * width + 8,), 0.0, np.float64)
    first = -memory.ctypes.data % 64 // 8
    return memory[first : first + length * width].reshape(length, width)


def add_sums(
    cells: tuple[Values, Values | None, tuple[Values, ...]],
    factors: Sequence[Values],
    against: Sequence[Values],
    outs: Sequence[Values],
    formula: Formula,
    parameter: float,
    *,
    less_model: bool,
) -> float:
    """Add each mode's MTTKRP to `outs`, and return the deviance. `cells` are values, weights and positions.

    With `less_model`, the model's value is subtracted from the loss of each cell, also in a hole.
    """
    lanes = _lanes(factors[0].shape[1]), _lanes(against[0].shape[1])
    prefetches = sum([each.nbytes for each in (*factors, *outs)]) > _CACHED_BYTES
    constants = {"formula": formula, "lanes": lanes, "less_model": less_model, "prefetches": prefetches}
    return float(_visit(*cells, tuple(factors), tuple(against), tuple(outs), parameter, **constants))


@kernel
def _visit(
    values: Array,
    weights: Array | None,
    positions: tuple[Array, ...],
    factors: tuple[Array, ...],
    against: tuple[Array, ...],
    outs: tuple[Array, ...],
    parameter: Value,
    *,
    formula: Formula,
    lanes: tuple[int, int],
    less_model: bool,
    prefetches: bool,
) -> Value:
    count, rank, width = values.shape[0], factors[0].shape[1], outs[0].shape[1]
    agree = (rank % lanes[0] == 0) & (width % lanes[1] == 0) & (True if weights is None else weights.has_shape(count))
    for at, factor, other, out in zip(positions, factors, against, outs, strict=True):
        side = factor.shape[0]
        agree &= at.has_shape(count) & factor.has_shape(side, rank) & other.has_shape(side, width)
        agree &= out.has_shape(side, width)
    require(agree, "the cells and the matrices have different shapes")
    cells_at_once = processor().lanes(np.float64)
    batch, total = stack_array((_BATCH,), np.float64), Variable(splat(0, cells_at_once, np.float64))
    for first in loop(0, count, _BATCH):
        stop = minimum(first + _BATCH, count)
        for cell in loop(first, stop):
            rows = [factor.at(at[cell]) for factor, at in zip(factors, positions, strict=True)]
            summed = Variable(splat(0, lanes[0], np.float64))
            for column in loop(0, rank, lanes[0]):
                for at, factor, out in zip(positions, factors, outs, strict=True) if prefetches else ():
                    factor.at(at[minimum(cell + _AHEAD, count - 1)], column).prefetch()
                    out.at(at[cell], column).prefetch(2)
                vectors = [(row + column).load(lanes[0]) for row in rows]
                summed += prod(vectors[1:], start=vectors[0])
            batch[cell - first] = reduce_lanes(summed.get())

        for cell in loop(first, stop, cells_at_once):
            mask = lane_numbers(cells_at_once) < stop - cell
            data, model = (each.load(cells_at_once, mask) for each in (values.at(cell), batch.at(cell - first)))
            deviance, derivative = cell_terms(formula, data, model, parameter, mask)
            if less_model:
                deviance = deviance - model
                derivative = derivative - select(mask, 1.0, 0.0) if formula.derivative == 1 else derivative
            if weights is not None:
                weight = weights.at(cell).load(cells_at_once, mask)
                deviance, derivative = weight * deviance, weight * derivative
            total += deviance
            batch.at(cell - first).store(derivative)

        for cell in loop(first, stop):
            places, derivative = [at[cell] for at in positions], batch[cell - first].broadcast(lanes[1])
            for column in loop(0, width, lanes[1]):
                vectors = [other.at(at, column).load(lanes[1]) for other, at in zip(against, places, strict=True)]
                before = list(accumulate(vectors[:-1], mul, initial=derivative))
                after = [*reversed(list(accumulate(vectors[:0:-1], mul))), None]
                for out, position, head, tail in zip(outs, places, before, after, strict=True):
                    place = out.at(position, column)
                    place.store(place.load(lanes[1]) + (head if tail is None else head * tail))
    return reduce_lanes(total.get())
