"""The first pass of PCA: the mean and the variance of each feature, and which samples and features have values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import sqrt

import numpy as np

from arraydb_storage import DataError
from arraydb_storage.schema.values import Values

from ..kernels.cell_numbers import unravel
from ..kernels.masked.cells import plus_residual
from ..runtime.run import Run
from ..tensors.approximation import Approximation
from ..tensors.dense.norms import check_range
from ..tensors.dense.tensor import DenseTensor
from ..tensors.sparse.nonzeros import Nonzeros
from ..tensors.tensor import Tensor
from .matrices import DenseMatrix
from .sides import FEATURES, SAMPLES, Sides

Moments = Callable[[Values | None, Values | None], tuple[Values, Values]]
"""A pass that computes `column_moments` for a whole matrix, given the samples' weights and the features' shifts."""
_RESOLVED = 1e-6
"""The smallest variance, relative to the mean square, that is taken from a difference of sums."""


@dataclass(frozen=True)
class Survey:
    counts: tuple[Values, Values]
    """The observed cells of each sample and of each feature."""
    sum_of_squares: float
    mean: Values
    variance: Values
    """For each feature, the weighted sum of the squares of its anomalies."""
    plain_variance: float
    """The sum of the squares of all anomalies, without weights."""

    @property
    def observed(self) -> int:
        return int(self.counts[SAMPLES].sum())

    @property
    def has_scattered_holes(self) -> bool:
        """Whether there are holes besides whole samples and whole features. Without any, an SVD is the best fit."""
        return self.observed != int(np.count_nonzero(self.counts[SAMPLES])) * int(np.count_nonzero(self.counts[1]))


def survey(moments: Moments, sample_weights: Values | None) -> Survey:
    """The mean is exact under the weights only without scattered holes. A second pass refines a very large mean."""
    sample_counts, (counts, sums, squares) = moments(None, None)
    divisor = np.maximum(counts, 1)
    with np.errstate(all="ignore"):  # The caller refuses sums that are not finite.
        total, mean = float(squares.sum()), sums / divisor
        variance = squares - sums * mean
        if np.isfinite(total) and (variance < _RESOLVED * squares).any() and variance.sum() < _RESOLVED * total:
            _, (_, sums, squares) = moments(None, mean)
            mean, variance = mean + sums / divisor, squares - sums * sums / divisor
        plain = float(variance.sum())
        if sample_weights is not None and np.isfinite(total):
            _, (_, sums, squares) = moments(sample_weights, mean)
            change = sums / (sample_weights @ (sample_counts > 0) or 1)
            mean, variance, plain = mean + change, squares - sums * change, plain + float(counts @ change**2)
        return Survey((sample_counts, counts), total, mean, np.maximum(variance, 0), plain)


def sparse_moments(
    values: Nonzeros,
    counts: tuple[Values, Values],
    sides: Sides,
    run: Run,
    weights: Values | None,
    shift: Values | None,
) -> tuple[Values, Values]:
    """`Moments` for an array that has no scattered holes. Its zeros are added in one step for each feature."""
    length = sides.lengths[FEATURES]
    shift = np.zeros(length) if shift is None else shift
    weights = np.ones(sides.lengths[SAMPLES]) if weights is None else weights
    sums = np.zeros((3, length))
    for numbers, found in values.batches(run):
        positions = unravel(numbers, sides.shape)
        own, features = weights[sides.numbers(positions, SAMPLES)], sides.numbers(positions, FEATURES)
        for power, total in enumerate(sums):
            np.add.at(total, features, own * (found - shift[features]) ** power)
    of_zeros = np.maximum(0, weights @ (counts[SAMPLES] > 0) * (counts[FEATURES] > 0) - sums[0])
    return counts[SAMPLES], np.stack([counts[FEATURES], sums[1] - of_zeros * shift, sums[2] + of_zeros * shift**2])


class SurveyedTensor(DenseTensor):
    """A dense tensor whose only holes, if any, are whole samples and whole features. It needs no mask of its cells."""

    def __init__(self, source: DenseTensor, found: Survey) -> None:
        super().__init__(source.array)
        self.source, self.survey, self.observed = source, found, found.observed

    def squared_norm(self, run: Run, known: float | None = None, *, strict: bool = True) -> float:
        return self.survey.sum_of_squares

    def distance(self, model: Approximation, run: Run) -> float:
        subtract = partial(plus_residual, model_weight=0, residual_weight=1)
        residual = self.source.mapped(subtract, np.dtype(np.float64), model.reconstruction())
        return sqrt(residual.squared_norm(run, strict=False))


def surveyed(sides: Sides, tensor: Tensor, run: Run) -> Tensor | None:
    """The tensor with its survey, or `None` if it needs the usual first stage, which also names any wrong cell."""
    weights = sides.split_weights(tensor.weights)
    if not isinstance(tensor, DenseTensor) or weights is None:
        return None
    found = survey(DenseMatrix(tensor, sides, run).moments, weights[SAMPLES])
    try:
        check_range(found.sum_of_squares, True)
    except DataError:
        return None
    return None if found.has_scattered_holes else SurveyedTensor(tensor, found)
