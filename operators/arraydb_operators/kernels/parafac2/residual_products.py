"""The products of a chunk's residual, which is 0 in the holes, computed a few rows at a time and never stored."""

from collections.abc import Iterator

import numpy as np

from arraydb_storage.schema.values import Values

from ...compiler import Array, Value, Variable, fma, kernel, lane_numbers, loop, minimum, reduce_lanes, require, select
from .lanes import lane_count, padded, zeros

_ROWS = 4


def residual_sums(values: Values, scores: Values, shared: Values) -> tuple[Values, float]:
    """The sums of the residual's rows with the scores as weights, and its squared norm.

    `values` is K x J x I, with NaN in the holes. Its model is the product of K x R x J `scores` and R x I `shared`.
    """
    sums = np.zeros(shared.shape)
    return sums, _residual_products(values, scores, shared, _work(values), sums, None)


def residual_in_basis(values: Values, scores: Values, shared: Values, basis: Values) -> Values:
    """The products of the residual's rows with those of an L x I basis, as K x L x J."""
    out = np.empty((len(values), len(basis), values.shape[1]))
    _residual_products(values, scores, shared, _work(values), None, (basis, out))
    return out


def _work(values: Values) -> Values:
    return np.empty((_ROWS, padded(values.shape[2])))


@kernel
def _residual_products(
    values: Array, scores: Array, shared: Array, work: Array, sums: Array | None, projection: tuple[Array, Array] | None
) -> Value:
    (count, length, width), rank, lanes = values.shape, shared.shape[0], lane_count()
    agree = scores.has_shape(count, rank, length) & shared.has_shape(rank, width)
    agree &= work.has_shape(_ROWS, (width + lanes - 1) // lanes * lanes)
    if sums:
        agree &= sums.has_shape(rank, width)
    if projection:
        basis, out = projection
        agree &= (basis.shape[1] == width) & out.has_shape(count, basis.shape[0], length)
    require(agree, "the chunk, its model and the results have different shapes")

    def columns() -> Iterator[tuple[Value, Value]]:
        for column in loop(0, width, lanes):
            yield column, lane_numbers(lanes, np.int32) < minimum(width - column, lanes).astype(np.int32)

    squares = Variable(zeros())
    for at in loop(count):
        for top in loop(0, length, _ROWS):
            # At the edge, the last row is repeated. Its copies count as holes.
            rows = [minimum(top + row, length - 1) for row in range(_ROWS)]
            for column, mask in columns():
                left = [Variable(values.at(at, row, column).load(lanes, mask).astype(float)) for row in rows]
                for row in rows:
                    for lane in range(0, lanes, 64 // values.dtype.itemsize):
                        values.at(at, row + 2 * _ROWS, column + lane).prefetch()
                for component in loop(rank):
                    entries = -shared.at(component, column).load(lanes, mask)
                    for remainder, row in zip(left, rows, strict=True):
                        remainder.set(fma(scores[at, component, row], entries, remainder))
                residuals = [select((each == each) & (top + n < length), each, 0.0) for n, each in enumerate(left)]
                for number, each in enumerate(residuals):
                    work.at(number, column).store(each)
                if sums:
                    squares += sum(each * each for each in residuals)
                    for component in loop(rank):
                        total = sums.at(component, column).load(lanes, mask)
                        for each, row in zip(residuals, rows, strict=True):
                            total = fma(scores[at, component, row], each, total)
                        sums.at(component, column).store(total, mask)
            for vector in loop(basis.shape[0]) if projection else ():
                totals = [Variable(zeros()) for _ in rows]
                for column, mask in columns():
                    entries = basis.at(vector, column).load(lanes, mask)
                    for number, each in enumerate(totals):
                        each.set(fma(work.at(number, column).load(lanes), entries, each))
                for row, each in reversed(list(zip(rows, totals, strict=True))):  # A repeated row's own sum comes last.
                    out[at, vector, row] = reduce_lanes(each.get())
    return reduce_lanes(squares.get())
