"""The normal equations for each factor of a CP model in turn, for several models that share passes over a tensor."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from arraydb_storage.schema.values import Values

from ..kernels.least_squares import others
from ..runtime.run import Run

Mttkrps = Generator[tuple[int, Values], None, None]
"""Each mode with its MTTKRP."""


def pair_count(rank: int) -> int:
    """The number of distinct entries in a symmetric R x R matrix."""
    return rank * (rank + 1) // 2


class NormalEquations:
    """Each factor is S x R x I, for S models."""

    def __init__(
        self, mttkrps: Callable[[Sequence[Values]], Mttkrps], factors: Sequence[Values], dtype: np.dtype[Any], run: Run
    ) -> None:
        self._mttkrps, self._dtype, self._run = mttkrps, dtype, run
        self._grams, self._stacked = list(factors), list(factors)
        for mode, factor in enumerate(factors):
            self.replace(mode, factor)

    def replace(self, mode: int, factor: Values) -> None:
        self._grams[mode] = factor @ factor.mT
        self._stacked[mode] = self._run.device.put(factor.reshape(-1, factor.shape[2]), self._dtype)

    def each_mode(self) -> Generator[tuple[int, Values, Values], None, None]:
        """Yield a mode, its matrices and their right sides, sweep after sweep.

        They are S x R x R and S x R x I or, if each row of the factor has its own, S x I x R x R and S x I x R x 1.
        """
        count, rank, _ = self._grams[0].shape
        with closing(self._mttkrps(self._stacked)) as rights:
            for mode, right in rights:
                yield mode, others(self._grams, mode), right.reshape(count, rank, -1)
