"""The Khatri-Rao product as a lazy matrix, since it is far larger than its operands."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from math import prod

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import shape_of, slices
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, float_type
from ...runtime.run import Run


class KhatriRao(ChunkedArray):
    """The column-wise Kronecker product of I x R matrices; the last one's row runs fastest."""

    def __init__(self, matrices: Sequence[Values]) -> None:
        self._matrices = matrices
        self.shape = (prod(map(len, matrices)), matrices[0].shape[1])
        self.dtype = float_type(*(matrix.dtype for matrix in matrices))

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        out = np.ones(shape_of(box), self.dtype)
        rows = np.arange(box[0].start, box[0].stop, box[0].step)
        for matrix in reversed(self._matrices):
            rows, own = np.divmod(rows, len(matrix))
            out *= matrix[own, slices(box)[1]]
        return nullcontext(out)

    def footprint(self, cells: int, run: Run) -> int:
        return 4 * 8 * cells
