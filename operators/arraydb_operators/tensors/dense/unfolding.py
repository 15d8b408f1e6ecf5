"""The unfolding of an array as a matrix that is read in blocks, with the products that an SVD needs of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import whole
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, Modes, other_modes
from ...kernels.subspaces.gram import MOST_ROWS, gram_of_middle_mode
from ...runtime.run import Run
from ...runtime.threads import interruptibly


@dataclass(frozen=True)
class Unfolding:
    """The matrix whose rows are the modes `rows` of an array, a block of columns at a time."""

    array: ChunkedArray
    rows: Modes
    run: Run

    @property
    def height(self) -> int:
        return prod(self.array.shape[mode] for mode in self.rows)

    def scan(self, function: Callable[[Values], Values], consume: Callable[[Box, Values], object], size: int) -> None:
        """`function` gets float64 blocks on the run's device, and returns about `size` cells, which are fetched."""
        array, run = self.array, self.run
        columns = other_modes(array.order, self.rows)

        def unfolded(_: Box, values: Values) -> Values:
            return run.device.get(function(unfold_block(values, self.rows)))

        if array.is_small(run):
            with array.lend(box := whole(array.shape), run) as values:
                consume(box, unfolded(box, values))
            return
        grid = array.grid(run, self.rows)
        for mode in self.rows:
            grid = grid.with_edges(mode, (0, array.shape[mode]))
        # The parts of a page are read one after another if the last mode is cut, so it is loaded only once.
        grid = grid.refine(min(run.chunk_cells, 4 * run.block_cells), columns if array.in_memory else columns[::-1])
        array.scan(run, unfolded, consume, grid=grid, scratch_bytes=8 * (prod(grid.largest) + size))

    def sum(self, function: Callable[[Values], Values], width: int) -> Values:
        total = np.zeros((self.height, width))
        self.scan(function, lambda _, part: np.add(total, part, out=total), total.size)
        return total

    def gram(self) -> Values:
        return self.sum(lambda block: block @ block.T, self.height)

    def gram_times(self, columns: Values) -> Values:
        columns = self.run.device.put(columns)
        return self.sum(lambda block: block @ (block.T @ columns), columns.shape[1])

    def sum_of_squares(self) -> float:
        return float(self.sum(lambda block: (block * block).sum(axis=1, keepdims=True), 1).sum())

    def triangle(self) -> Values:
        """R with R'R equal to the Gram matrix, but to full precision."""
        folded = [np.zeros((self.height, self.height))]
        self.scan(
            lambda block: _triangle(block.T),
            lambda _, part: folded.append(merge_triangles(folded.pop(), part)),
            2 * self.height**2,
        )
        return folded[0]


def unfold_block(values: Values, rows: Modes) -> Values:
    """A float64 matrix. Its columns are in the order of the block's memory, which often saves a copy."""
    columns = other_modes(values.ndim, rows)[:: -1 if values.strides[0] < values.strides[-1] else 1]
    matrix = values.transpose(rows + columns).reshape(prod([values.shape[mode] for mode in rows]), -1)
    return matrix.astype(np.float64, copy=False)


def gram_of_block(values: Values, mode: int) -> Values:
    """The Gram matrix of one mode's unfolding, for an array in main memory."""
    if not values.flags.c_contiguous:
        values, mode = values.T, values.ndim - 1 - mode
    length, after = values.shape[mode], prod(values.shape[mode + 1 :])
    if length <= MOST_ROWS and after > 2 and values.flags.c_contiguous:
        return gram_of_middle_mode(values.astype(np.float64, copy=False).reshape(-1, length, after))
    matrix = unfold_block(values, (mode,))
    return np.asarray(matrix @ matrix.T)


def lapack(function: Callable[..., Any], matrix: Values, *options: Any) -> Any:
    is_long = matrix.size * min(matrix.shape) > 1 << 29
    return interruptibly(partial(function, matrix, *options)) if is_long else function(matrix, *options)


def _triangle(matrix: Values) -> Values:
    triangle: Values = lapack(np.linalg.qr, matrix, "r")
    return triangle


def merge_triangles(upper: Values, lower: Values) -> Values:
    return _triangle(np.vstack([upper, lower]))
