"""Dividing all the cells of a tensor, even the zeros of a sparse one, into folds for cross-validation.

Each position of each mode has a random number, and a cell's fold is the sum of its positions' numbers, modulo the
number of folds. A CP model can then be summed over a fold without visiting its cells, by a cyclic convolution.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ...kernels.cell_numbers import unravel
from ...kernels.least_squares import others
from ...runtime.run import Run
from ..loss_pass import LossPass
from ..weights import Weights
from .loss_pass import listed_loss_pass
from .nonzeros import Nonzeros
from .tensor import SparseTensor


@dataclass(frozen=True)
class Folds:
    count: int
    numbers: Sequence[Values]

    @classmethod
    def drawn(cls, shape: Shape, count: int, along: int | None, random: "np.random.Generator") -> "Folds":
        """Each fibre `along` that mode lies in one fold."""
        numbers = [random.permutation(max(side, count))[:side] % count for side in shape]
        return cls(count, [own * (mode != along) for mode, own in enumerate(numbers)])

    def of_cells(self, positions: Sequence[Values]) -> Values:
        return np.asarray(sum(own[at] for own, at in zip(self.numbers, positions, strict=True)) % self.count)

    def mttkrps(self, is_chosen: Values, factors: Sequence[Values]) -> list[Values]:
        """Those of the tensor that is 1 in the chosen folds, and 0 in the others."""
        pairs = zip(factors, self.numbers, strict=True)
        spectra = [np.fft.rfft([np.bincount(own, row, self.count) for row in factor]) for factor, own in pairs]
        chosen = np.fft.rfft(is_chosen)
        by_number = (np.fft.irfft(chosen * others(spectra, mode).conj(), self.count) for mode in range(len(factors)))
        return [np.maximum(sums, 0)[:, own] for sums, own in zip(by_number, self.numbers, strict=True)]


class InFolds(SparseTensor):
    """Some folds of a sparse tensor. Only its `loss_pass` knows that the cells of the other folds are not zeros."""

    def __init__(self, nonzeros: Nonzeros, holes: Nonzeros | None, folds: Folds, is_chosen: Values) -> None:
        super().__init__(nonzeros)
        self._holes, self._folds, self._is_chosen = holes, folds, is_chosen

    def loss_pass(self, weights: Weights | None, run: Run) -> AbstractContextManager[LossPass]:
        assert weights is None
        holes = ((at, np.full(len(at), np.nan)) for at, _ in self._holes.batches(run)) if self._holes else ()
        chosen = (
            (numbers[kept := self._is_chosen[self._folds.of_cells(unravel(numbers, self.shape))]], values[kept])
            for numbers, values in chain(self.array.batches(run), holes)
        )
        return listed_loss_pass(chosen, self.shape, None, lambda own, _: self._folds.mttkrps(self._is_chosen, own), run)
