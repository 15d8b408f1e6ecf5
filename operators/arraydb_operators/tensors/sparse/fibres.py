"""Compressed sparse fibres (Smith and Karypis, 2015), and the arithmetic on them.

Sorted non-zeros form a forest. A root stands for a cell of the modes that are kept, and each level below it for one
mode that is summed. What the cells of a fibre share is multiplied once, after they have been added up.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ...kernels.cell_numbers import changes, split_last
from .batches import Batch

Combine = Callable[[Values, Values, Values], Values]
"""Takes a row of a matrix and a row of sums for each node, and where each parent's nodes start. Gives the parents'."""


class Fibres(NamedTuple):
    values: Values
    rows: Values
    """The number of each root's cell, ascending."""
    positions: list[Values]
    """For each level, leaves first: each node's position in the level's mode."""
    starts: list[Values]
    """For each level: where the children of each node above it start, and at last their count."""

    @classmethod
    def of(cls, batch: Batch, shape: Shape, depth: int) -> "Fibres":
        """`batch` is sorted and numbered in `shape`, whose last `depth` modes become the levels."""
        (numbers, values), positions, starts = batch, [], []
        for order in range(len(shape), len(shape) - depth, -1):
            above, at = split_last(numbers, shape[:order])
            positions.append(at.astype(np.int32 if shape[order - 1] < 1 << 31 else np.int64))
            first = np.flatnonzero(np.concatenate([[True], changes(above), [True]]))
            starts.append(first.astype(np.int32))
            numbers = above[first[:-1]]
        return cls(values, numbers, positions, starts)

    @classmethod
    def unpacked(cls, vectors: list[Values]) -> "Fibres":
        middle = 1 + len(vectors) // 2
        return cls(vectors[0], vectors[1], vectors[2:middle], vectors[middle:])

    @property
    def vectors(self) -> list[Values]:
        return [self.values, self.rows, *self.positions, *self.starts]

    def leaves_of(self, rows: range) -> range:
        """The non-zeros below the roots whose numbers are among `rows`."""
        ends = np.searchsorted(self.rows, [rows.start, rows.stop])
        for starts in reversed(self.starts):
            ends = starts[ends]
        return range(*ends.tolist())

    def cut(self, leaves: range) -> "Fibres":
        """Some non-zeros. A fibre may be cut through, since its parts add up."""
        first, last, positions, starts = leaves.start, leaves.stop, [], []
        for at, begins in zip(self.positions, self.starts, strict=True):
            positions.append(at[first:last])
            low, high = np.searchsorted(begins, np.array([first + 1, last], begins.dtype)).tolist()
            starts.append(begins[low - 1 : high + 1] - first)
            starts[-1][0], starts[-1][-1] = 0, last - first
            first, last = low - 1, high
        return Fibres(self.values[leaves.start : leaves.stop], self.rows[first:last], positions, starts)

    def lowest(self, side: int) -> Any:
        """The fibres of the leaves' mode, as the rows of a sparse matrix."""
        return _matrix(self.values, self.positions[0], self.starts[0], side)

    def times(self, matrices: Sequence[Values], combine: Combine) -> Values:
        """A row for each root. There is an I x R matrix for each level."""
        if not matrices:
            return self.values[:, None].copy()
        sums: Values = self.lowest(len(matrices[0])) @ matrices[0]
        for matrix, positions, starts in zip(matrices[1:], self.positions[1:], self.starts[1:], strict=True):
            sums = combine(matrix.take(positions, 0), sums, starts)
        return sums


def _matrix(values: Values, columns: Values, starts: Values, width: int) -> Any:
    from scipy.sparse import csr_array  # It is imported late to save start-up time.

    return csr_array((values, columns, starts), (len(starts) - 1, width))


def _adder(starts: Values) -> Any:
    """A sparse matrix that sums consecutive rows, which is many times as fast as `np.add.reduceat`."""
    count = int(starts[-1])
    return _matrix(np.ones(count), np.arange(count, dtype=starts.dtype), starts, count)


def hadamard(rows: Values, sums: Values, starts: Values) -> Values:
    """Combine for an MTTKRP, where each column is multiplied only by the same column."""
    sums *= rows
    return np.asarray(_adder(starts) @ sums)


def kronecker(rows: Values, sums: Values, starts: Values) -> Values:
    """Combine for a TTM chain, where all pairs of columns are multiplied. The columns of `sums` vary fastest."""
    adder, out = _adder(starts), np.empty((len(starts) - 1, rows.shape[1], sums.shape[1]))
    few, many, parts = (rows, sums, out) if rows.shape[1] <= sums.shape[1] else (sums, rows, out.mT)
    for column, weights in enumerate(np.ascontiguousarray(few.T)):
        adder.data = weights
        parts[:, column] = adder @ many
    return out.reshape(len(out), -1)
