"""`Approximation`, the interface of a model that a tensor can measure its distance from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray
from ..runtime.run import Run

Lift = Callable[[Values], Any]
"""Converts float64 to the numbers to compute with, which may be double-doubles."""


class Approximation(ABC):
    """A model that gives a value for every cell of a tensor."""

    @abstractmethod
    def reconstruction(self) -> ChunkedArray:
        """The model's values, computed a box at a time."""

    @abstractmethod
    def values_at(self, positions: Sequence[Values]) -> Values:
        """The model's values at some cells, given their positions in each mode."""

    @property
    @abstractmethod
    def norm(self) -> float:
        """The Frobenius norm of the reconstruction."""

    @property
    def magnitude(self) -> float:
        """The size of the model's terms before any of them cancel, which sets the size of its rounding errors."""
        return self.norm

    @property
    def scratch_per_value(self) -> int:
        """About how many numbers `values_at` holds for each cell."""
        return 64

    def lifted_values_at(self, positions: Sequence[Values], scale: float, lift: Lift) -> Any:
        """`values_at`, divided by `scale`.

        A model that computes this and `lifted_squared_norm` in lifted numbers throughout gets an accurate distance from
        a sparse tensor even when it fits almost exactly.
        """
        return lift(self.values_at(positions) / scale)

    def lifted_squared_norm(self, scale: float, lift: Lift, gram: Callable[[Values], Any]) -> Any:
        """The square of the norm divided by `scale`. `gram` computes a matrix's Gram matrix in lifted numbers."""
        return lift(np.asarray((self.norm / scale) ** 2))


def values_at(model: Approximation, positions: Sequence[Values], run: Run) -> Values:
    """The model's values at any number of cells, computed in batches that respect the memory limit."""
    out, step = np.empty(len(positions[0])), max(1, min(1 << 18, run.chunk_cells // 4) // model.scratch_per_value)
    for start in range(0, len(out), step):
        out[start : start + step] = model.values_at([at[start : start + step] for at in positions])
    return out
