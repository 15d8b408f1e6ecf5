"""The jackknife for CP (Riu and Bro, 2003): refits that each leave out some samples, and the spread of their loadings.

A refit leaves out a sample by keeping its scores at 0. All refits can therefore be swept side by side over the
whole tensor, as in Psarras, Karlsson, Bro and Bientinesi (2022).
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice

import numpy as np

from arraydb_storage.schema.values import Values

from ..arrays.chunked import other_modes, replaced
from ..fitting.convergence import FLOAT64
from ..kernels.least_squares import others
from ..runtime.run import Run
from ..tensors.dimension_tree import Node
from ..tensors.tensor import Tensor
from .als import Updates, als
from .model import CpModel
from .perturbation import near_model

_MOST_SWEEPS, _CHECKED_EVERY = 2000, 3
_TOLERANCE = 0.012
"""The refits have converged when their deviations from the model will change by less than this share."""


class Spread:
    """The running sums of the refits' deviations from the model."""

    def __init__(self, model: CpModel, mode: int, groups: Values) -> None:
        self.model, self.mode, self.groups, self.converged = model, mode, groups, True
        self._sums, self._squares = ([np.zeros(each.shape) for each in model.factors] for _ in range(2))
        self._noise: Values | float = 0.0

    def deviations(self, numbers: Sequence[int], arrays: Sequence[Values]) -> list[Values]:
        """`arrays` has the weights, S x R, and each factor, S x R x I, of the refits with these numbers.

        Each component is first given the model's scale and sign, in every mode but that of the samples.
        """
        scale, *factors = arrays
        scale = np.divide(scale, self.model.weights, where=self.model.weights != 0, out=np.zeros(scale.shape))
        for mode in other_modes(len(factors), [self.mode]):
            own, known = factors[mode], self.model.factors[mode]
            size = np.vecdot(own, known) / (np.vecdot(known, known) + 1e-300)
            factors[mode], scale = own / np.where(size == 0, 1, size)[..., None], scale * size
        factors[self.mode] = factors[self.mode] * scale[..., None]
        found = [own - known for own, known in zip(factors, self.model.factors, strict=True)]
        found[self.mode] *= (self.groups != np.asarray(numbers)[:, None])[:, None]
        return found

    def add(self, numbers: Sequence[int], arrays: Sequence[Values], converged: bool) -> None:
        self.converged &= converged
        for sums, squares, found in zip(self._sums, self._squares, self.deviations(numbers, arrays), strict=True):
            sums += found.sum(0)
            squares += np.einsum("sri,sri->ri", found, found)

    def add_noise(self, variances: Values) -> None:
        """No refit shows how a sample's own noise moves its scores, so that variance is added."""
        self._noise = variances

    def unknown_for_samples(self) -> None:
        self._noise = np.nan

    @property
    def errors(self) -> list[Values]:
        count, found = int(self.groups.max()) + 1, []
        for mode, (sums, squares) in enumerate(zip(self._sums, self._squares, strict=True)):
            refits, noise = (count - 1, self._noise) if mode == self.mode else (count, 0)
            found.append(np.sqrt(np.maximum(squares - sums**2 / refits, 0) * (refits - 1) / refits + noise))
        return found


def left_out_fits(
    spread: Spread, together: int, tensor: Tensor, sum_of_squares: float, tree: Node, updates: Updates, run: Run
) -> None:
    """Add every refit to `spread`, sweeping so many of them `together`."""
    model, mode, count = spread.model.normalised(), spread.mode, int(spread.groups.max()) + 1
    with near_model(tensor, model, sum_of_squares, run) as approximation:
        for first in range(0, count, together):
            numbers = range(first, min(count, first + together))
            is_in = spread.groups != np.asarray(numbers)[:, None]
            starts = [CpModel(model.weights, replaced(model.factors, mode, model.factors[mode] * own)) for own in is_in]
            kept = mode, is_in[:, None].astype(float)
            source = approximation or tensor
            with closing(als(source, sum_of_squares, tree, run, starts, FLOAT64, updates, kept)) as sweeps:
                spread.add(numbers, *_until_settled(spread, numbers, (models for models, _, _ in sweeps), run))
            run.report("Jackknife", numbers.stop, count)


def _until_settled(
    spread: Spread, numbers: range, sweeps: Iterator[list[CpModel]], run: Run
) -> tuple[list[Values], bool]:
    """Slow progress is not convergence, so the change is extrapolated at the rate at which it shrinks."""
    before, last_change = None, np.inf
    for models in islice(sweeps, _CHECKED_EVERY - 1, _MOST_SWEEPS, _CHECKED_EVERY):
        run.check()
        arrays = [np.array(each) for each in zip(*(model.arrays for model in models), strict=True)]
        found = spread.deviations(numbers, arrays)
        now = np.concatenate(found[: spread.mode] + found[spread.mode + 1 :], 2)
        if before is not None:
            change, size = np.linalg.norm(now - before), np.linalg.norm(now)
            rate = min(0.95, change / (last_change or 1))
            if change <= _TOLERANCE * (1 - rate) / max(rate, 0.2) * size + 1e-10 * len(numbers):
                return arrays, True
            last_change = float(change)
        before = now
    return arrays, False


def own_noise(model: CpModel, mode: int, tensor: Tensor, run: Run) -> Values:
    """R x I: the variance of each entry of the samples' factor, if the other factors are known and the noise's is 1."""
    factors = [each[None] for each in model.factors]
    if tensor.is_masked:
        path = Node(tuple(range(tensor.order)), children=(Node((mode,), other_modes(tensor.order, [mode])),))
        with closing(tensor.normal_equations(path, factors, FLOAT64, run).each_mode()) as modes:
            matrices = next(modes).matrices(0, np.arange(tensor.shape[mode]))
    else:
        matrices = others([each @ each.T for each in model.factors], mode)[None]
    variances = np.diagonal(np.linalg.pinv(matrices, hermitian=True), axis1=1, axis2=2).T
    return np.asarray(variances / np.where(model.weights == 0, np.inf, model.weights**2)[:, None])
