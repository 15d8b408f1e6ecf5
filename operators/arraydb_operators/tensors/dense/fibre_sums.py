"""Weighted sums of a dense array's fibres: the product of an unfolding with a matrix that has no Kronecker form."""

from math import prod

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import slices
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, other_modes
from ...kernels.dense.products import multiply_mode
from ...runtime.run import Run


def weights_in(box: Box, mode: int, weights: Values) -> Values:
    """The weights of the fibres that cross a box."""
    return weights[(slice(None), *slices(box[:mode] + box[mode + 1 :]))]


def sum_fibres(array: ChunkedArray, mode: int, weights: Values, run: Run) -> Values:
    """`Tensor.sum_fibres` for a dense array."""
    sums, grid = np.zeros((len(weights), array.shape[mode])), array.grid(run, other_modes(array.order, [mode]))

    def in_box(box: Box, values: Values) -> Values:
        # The other modes are merged in the order in which they lie, which usually needs no copy.
        fibres = np.moveaxis(values, mode, -1)
        order = sorted(range(array.order - 1), key=lambda axis: -abs(fibres.strides[axis]))
        own = weights_in(box, mode, weights).transpose(0, *[axis + 1 for axis in order])
        return multiply_mode(own.reshape(len(own), -1), fibres.transpose(*order, -1).reshape(-1, len(box[mode])), 0)

    def add(box: Box, part: Values) -> None:
        sums[:, slices(box)[mode]] += part

    cells = prod(grid.largest)
    scratch = cells * array.dtype.itemsize + 16 * len(weights) * cells // grid.largest[mode]
    array.scan(run, in_box, add, grid=grid, scratch_bytes=scratch)
    return sums
