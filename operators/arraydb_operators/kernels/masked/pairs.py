"""The products of each pair of a factor's components, from which the normal equations of its rows are summed."""

import numpy as np

from arraydb_storage.schema.values import Values

from ...compiler import Array, Variable, kernel, loop, require


def pair_products(factor: Values, dtype: np.dtype[np.floating]) -> Values:
    """For S x R x I: a row for each model and each entry of an upper triangle, in row-major order."""
    count, rank, side = factor.shape
    out = np.empty((count * rank * (rank + 1) // 2, side), dtype)
    _pair_products(np.ascontiguousarray(factor, np.float64), out)
    return out


@kernel
def _pair_products(factor: Array, out: Array) -> None:
    count, rank, side = factor.shape
    require(out.has_shape(count * rank * (rank + 1) // 2, side), "the result does not have a row for each pair")
    row = Variable(0)
    for model in loop(count):
        for first in loop(rank):
            for second in loop(first, rank):
                for at in loop(side):
                    out[row, at] = factor[model, first, at] * factor[model, second, at]
                row += 1
