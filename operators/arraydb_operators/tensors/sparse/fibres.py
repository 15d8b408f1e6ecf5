"""Compressed sparse fibres (Smith and Karypis, 2015).

Sorted non-zeros form a forest. A root stands for a cell of the modes that are kept, and each level below it for one
mode that is summed. Only the roots are compressed. Below them most fibres hold one or two non-zeros, and a loop over so
few costs more in mispredicted branches than it saves, so each non-zero lists its position at every level.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ...arrays.chunked import Modes
from ...kernels.cell_numbers import ascending_order, changes, ravel, unravel
from ...kernels.sparse.fibre_products import Span
from .batches import Batch


class Fibres(NamedTuple):
    values: Values
    rows: Values
    """The number of each root's cell, ascending."""
    starts: Values
    """Where each root's non-zeros start, and at last their count."""
    positions: tuple[Values, ...]
    """For each level, leaves first: each non-zero's position in the level's mode."""

    @classmethod
    def of(cls, batch: Batch, shape: Shape, kept: Modes, levels: Modes) -> "Fibres":
        """`batch` is in any order. `levels` are the other modes, from the leaves up."""
        positions = unravel(batch[0], shape)
        order = _fibre_order(positions, shape, (*kept, *levels[:0:-1]))
        roots = numbers_in(positions, shape, kept).take(order)
        starts = np.flatnonzero(np.concatenate([[True], changes(roots), [True]]))
        below = (positions[mode].astype(np.int32 if shape[mode] < 1 << 31 else np.int64) for mode in levels)
        return cls(
            batch[1].take(order), roots[starts[:-1]], starts.astype(np.int32), tuple(at.take(order) for at in below)
        )

    @classmethod
    def of_sorted(cls, batch: Batch, shape: Shape, depth: int) -> "Fibres":
        """`batch` is sorted and numbered in `shape`, whose last `depth` modes become the levels."""
        modes = tuple(range(len(shape)))
        return cls.of(batch, shape, modes[: len(shape) - depth], modes[::-1][:depth])

    @classmethod
    def unpacked(cls, vectors: list[Values]) -> "Fibres":
        return cls(vectors[0], vectors[1], vectors[2], tuple(vectors[3:]))

    @property
    def vectors(self) -> list[Values]:
        return [self.values, self.rows, self.starts, *self.positions]

    def span(self, leaves: range, first_row: int = 0) -> Span:
        return Span(self.values, self.positions, self.starts, self.rows, first_row, leaves.start, leaves.stop)

    def cut(self, leaves: range) -> "Fibres":
        """Some non-zeros. A fibre may be cut through, since its parts add up."""
        first, last = leaves.start, leaves.stop
        low, high = np.searchsorted(self.starts, np.array([first + 1, last], self.starts.dtype)).tolist()
        starts = self.starts[low - 1 : high + 1] - first
        starts[0], starts[-1] = 0, last - first
        positions = tuple(at[first:last] for at in self.positions)
        return Fibres(self.values[first:last], self.rows[low - 1 : high], starts, positions)

    def as_matrix(self, side: int) -> Any:
        """With one level: a sparse matrix that has a row for each root."""
        from scipy.sparse import csr_array  # It is imported late to save start-up time.

        return csr_array((self.values, self.positions[0], self.starts), (len(self.starts) - 1, side))


def numbers_in(positions: Sequence[Values], shape: Shape, modes: Modes) -> Values:
    """The cells' numbers in the array that has only these modes, in this order."""
    if not modes:
        return np.zeros(len(positions[0]), np.int64)
    return ravel([positions[mode] for mode in modes], [shape[mode] for mode in modes])


def _fibre_order(positions: Sequence[Values], shape: Shape, modes: Modes) -> Values:
    """The indices that sort cells by some modes. Sorting keys that end in their index is faster than `np.argsort`."""
    keys, bits = numbers_in(positions, shape, modes), len(positions[0]).bit_length()
    if prod(shape[mode] for mode in modes) << bits >= 1 << 63:
        return ascending_order(keys)
    keys = keys << bits
    keys |= np.arange(len(keys))
    keys.sort()
    keys &= (1 << bits) - 1
    return keys
