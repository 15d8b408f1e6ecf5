"""The normal equations for each factor of a CP model in turn, for several models that share passes over a tensor."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from arraydb_storage.schema.values import Values

from ..kernels.least_squares import Equations, fill_grams
from ..runtime.run import Run

Mttkrps = Generator[tuple[int, Values], None, None]
"""Each mode with its MTTKRP."""


def pair_count(rank: int) -> int:
    """The number of distinct entries in a symmetric R x R matrix."""
    return rank * (rank + 1) // 2


class NormalEquations:
    """Each factor is S x R x I, for S models."""

    has_marks = False
    """Whether each slice has a matrix of its own."""

    def __init__(
        self, mttkrps: Callable[[Sequence[Values]], Mttkrps], factors: Sequence[Values], dtype: np.dtype[Any], run: Run
    ) -> None:
        self._mttkrps, self._dtype, self._run = mttkrps, dtype, run
        count, rank, _ = factors[0].shape
        self.grams, self._stacked = np.empty((len(factors), count, rank, rank)), list(factors)
        for mode, factor in enumerate(factors):
            self.replace(mode, factor)

    def replace(self, mode: int, factor: Values) -> None:
        fill_grams(self.grams[mode], np.ascontiguousarray(factor, float))
        self.place(mode, factor)

    def place(self, mode: int, factor: Values) -> None:
        """Replace a factor whose Gram matrix is already in `grams`."""
        self._stacked[mode] = self._run.device.put(factor.reshape(-1, factor.shape[2]), self._dtype)

    def each_mode(self) -> Generator[Equations, None, None]:
        """Yield the equations of each mode in turn, sweep after sweep."""
        _, count, rank, _ = self.grams.shape
        with closing(self._mttkrps(self._stacked)) as rights:
            for mode, right in rights:
                yield Equations(mode, self.grams, np.ascontiguousarray(right, float).reshape(count, rank, -1))
