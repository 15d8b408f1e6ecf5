"""The whole fit of a PCA model: it chooses between an SVD and a fit of the observed cells, and fixes the signs."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from math import inf, sqrt

import numpy as np

from arraydb_storage import DataError
from arraydb_storage.schema.values import Values

from ..fitting.convergence import FLOAT64, Estimate, Fitted, Stopping
from ..kernels.cell_numbers import unravel
from ..runtime.run import Run
from ..tensors.dense.tensor import DenseTensor
from ..tensors.masked.tensor import DenseWithHoles, MaskedTensor
from ..tensors.sparse.nonzeros import Nonzeros
from ..tensors.tensor import Tensor
from .anomalies import Anomalies
from .matrices import DenseMatrix, sparse_matrix
from .model import PcaModel
from .observed_cells import (
    AlternatingLeastSquares,
    ObservedCells,
    all_weights,
    dense_cells,
    principal_axes,
    sparse_cells,
)
from .sides import FEATURES, SAMPLES, Sides
from .singular_vectors import BlockKrylov, Singular, by_gram, gram_bytes, steps_worth_a_gram
from .survey import SurveyedTensor, sparse_moments, survey

USUAL_STEPS = 3
"""The Krylov steps that well separated components need."""
Counts = tuple[Values, Values]


@dataclass(frozen=True)
class Pca:
    sides: Sides
    rank: int
    stopping: Stopping
    seed: int
    may_use_gram: bool = True

    @property
    def patience(self) -> float:
        """How many Krylov steps to try before the Gram matrix, if that fits in memory."""
        short, long = sorted(self.sides.lengths)
        steps = steps_worth_a_gram(short, long, self.rank) if self.may_use_gram else inf
        return 0 if steps <= USUAL_STEPS else steps

    def __call__(
        self, tensor: Tensor, sum_of_squares: float, run: Run, init: PcaModel | None = None
    ) -> Fitted[PcaModel]:
        """`init` is an earlier model to start from, at the tensor's positions."""
        if isinstance(tensor, SurveyedTensor | DenseWithHoles):
            fitted, counts = self._of_dense(tensor.source, tensor, init, run)
        elif isinstance(tensor, DenseTensor):
            fitted, counts = self._of_dense(tensor, tensor, init, run)
        else:
            fitted, counts = self._of_sparse(tensor, sum_of_squares, init, run)
        model, sides = _with_usual_signs(fitted.model), self.sides
        model = model if tensor.weights else replace(model, weighted_error=None)
        if tensor.missing:
            unknown = [sides.placed(counts[side][None] == 0, side) for side in (SAMPLES, FEATURES)]
            model = replace(model, unknown=(unknown[0], unknown[1]))
        return replace(fitted, model=model, mode_order=(*model.sample_modes, *sorted(sides.modes[FEATURES])))

    def _of_dense(
        self, source: DenseTensor, tensor: Tensor, init: PcaModel | None, run: Run
    ) -> tuple[Fitted[PcaModel], Counts]:
        sides, weights = self.sides, self.sides.split_weights(tensor.weights)
        matrix = DenseMatrix(source, sides, run, bool(tensor.missing))
        if isinstance(tensor, SurveyedTensor):
            found = tensor.survey
        else:
            found = survey(matrix.moments, None if tensor.missing or not weights else weights[SAMPLES])
        self._check_rank(found.counts)
        if weights and not isinstance(tensor, MaskedTensor):
            return self._by_svd(Anomalies(matrix, found, weights), init, run), found.counts
        mask = tensor.marks if isinstance(tensor, MaskedTensor) and isinstance(tensor.marks, DenseTensor) else None
        cells = dense_cells(source, mask, tensor.weights, found.mean, sides, run)
        return self._by_least_squares(cells, tensor, found.counts, found.sum_of_squares, init, run), found.counts

    def _of_sparse(
        self, tensor: Tensor, sum_of_squares: float, init: PcaModel | None, run: Run
    ) -> tuple[Fitted[PcaModel], Counts]:
        sides, weights, values = self.sides, self.sides.split_weights(tensor.weights), tensor.array
        marks, marks_holes = (
            (tensor.marks.array, tensor.marks_holes) if isinstance(tensor, MaskedTensor) else (None, True)
        )
        assert isinstance(values, Nonzeros) and (marks is None or isinstance(marks, Nonzeros))
        counts = _sparse_counts(marks, marks_holes, sides, run)
        known = self._check_rank(counts)
        if weights and tensor.observed == known[SAMPLES] * known[FEATURES]:
            found = survey(partial(sparse_moments, values, counts, sides, run), weights[SAMPLES])
            with sparse_matrix(values.batches(run), sides, run) as matrix:
                return self._by_svd(Anomalies(matrix, found, weights), init, run), counts
        cells = sparse_cells(values, marks, marks_holes, tensor.weights, sides, run)
        return self._by_least_squares(cells, tensor, counts, sum_of_squares, init, run), counts

    def _check_rank(self, counts: Counts) -> list[int]:
        """Returns how many samples and features have values."""
        known = [int(np.count_nonzero(each)) for each in counts]
        if self.rank > min(known):
            raise DataError(
                f"only {known[SAMPLES]:,} sample(s) and {known[FEATURES]:,} feature(s) have values, which allows a "
                f"rank of at most {min(known)}, not {self.rank}"
            )
        return known

    def _singular_vectors(self, matrix: Anomalies, side: int, init: PcaModel | None, run: Run) -> Singular:
        fits = gram_bytes(self.sides.lengths[side]) <= run.spare_bytes
        patience = self.patience if fits and matrix.matrix.has_gram(side) else inf
        if not patience:
            return by_gram(matrix, side, self.rank, run)
        guess = None
        if init is not None:
            guess = matrix.weighted(np.nan_to_num(self.sides.flat((init.scores, init.patterns)[side], side)), side)
            guess = guess[guess.any(axis=1)][: self.rank]
        return BlockKrylov(self.rank, self.stopping, self.seed, patience)(matrix, side, guess, run)

    def _by_svd(self, matrix: Anomalies, init: PcaModel | None, run: Run) -> Fitted[PcaModel]:
        side, found = self.sides.shorter, matrix.survey
        _check_weighted(matrix.variance)
        values, short, long, captured, converged, is_projection, rounding = self._singular_vectors(
            matrix, side, init, run
        )
        scores, patterns = (short, long) if side == SAMPLES else (long, short)
        scores, patterns = matrix.plain(scores * values[:, None], SAMPLES), matrix.plain(patterns, FEATURES)
        explained = np.minimum(values**2 / matrix.variance, 1) if matrix.variance else np.zeros(self.rank)
        residual = matrix.variance - float(values @ values)
        if any(each is not None for each in matrix.weights):  # The fit is of the data itself, without the weights.
            overlap = squares = float(np.vdot(scores @ scores.T, patterns @ patterns.T))
            if not is_projection or matrix.weights[side] is not None:
                overlap = float(np.vdot(matrix.plain_times(scores, SAMPLES), patterns))
            residual = found.plain_variance - 2 * overlap + squares
        terms = min(found.sum_of_squares, 1e6 * found.plain_variance) + sqrt(
            found.sum_of_squares * found.plain_variance
        )
        terms += rounding / np.finfo(float).eps * found.plain_variance
        estimate = Estimate.of(residual, float(terms), found.sum_of_squares, FLOAT64)
        errors = [sqrt(max(0.0, 1 - each / matrix.variance)) if matrix.variance else 0.0 for each in captured]
        history = _fits(errors, found.plain_variance, found.sum_of_squares)
        model = PcaModel.of(self.sides, scores, patterns, explained, found.mean)
        model.weighted_error = max(0.0, matrix.variance - float(values @ values))
        return Fitted(model, estimate, history, converged)

    def _by_least_squares(
        self,
        opened: AbstractContextManager[ObservedCells],
        tensor: Tensor,
        counts: Counts,
        sum_of_squares: float,
        init: PcaModel | None,
        run: Run,
    ) -> Fitted[PcaModel]:
        sides, guess = self.sides, None
        if init is not None and init.rank >= self.rank:
            guess = np.nan_to_num(sides.flat(init.patterns, FEATURES)[: self.rank])
        # The loop sees only the last sweep's gain, and the sweeps to come may add up to many times as much.
        stopping = Stopping(self.stopping.tol / 1000, self.stopping.max_iter, self.stopping.tol / 10)
        with opened as cells:
            _check_weighted(cells.sum_of_squares)
            solver = AlternatingLeastSquares(cells, self.rank, run)
            fitted = solver.fit(guess if guess is not None and guess.any() else None, stopping, self.seed)
        weights = _side_weights(tensor, counts, sides, run)
        # The holes are taken to have the same residual variance as the observed cells.
        coverage = solver.observed_weight / (weights[SAMPLES].sum() * weights[FEATURES].sum())
        model = replace(fitted.model, mean=fitted.model.mean + sides.placed(cells.shift[None], FEATURES))
        error = fitted.estimate.squared_error * solver.variance
        model = principal_axes(model, sides, weights, error / coverage)
        model.weighted_error = error
        scarce = [int(np.count_nonzero((each > 0) & (each < self.rank + side))) for side, each in enumerate(counts)]
        model.underdetermined = scarce[SAMPLES], scarce[FEATURES]
        variance = solver.variance * tensor.observed / solver.observed_weight
        history = _fits([1 - fit for fit in fitted.history], variance, sum_of_squares)
        return Fitted(model, history=history, converged=fitted.converged)


def _check_weighted(squares: float) -> None:
    if not squares < 1e290:
        raise DataError("the weighted values are too large to square in float64; rescale the weights")


def _fits(errors: list[float], variance: float, sum_of_squares: float) -> list[float]:
    """Estimates of the fit to the data, from errors that are relative to its anomalies."""
    return [1 - error * sqrt(variance / (sum_of_squares or 1)) for error in errors]


def _sparse_counts(marks: Nonzeros | None, marks_holes: bool, sides: Sides, run: Run) -> Counts:
    """The observed cells of each sample and of each feature."""
    counts = [np.full(sides.lengths[side], float(sides.lengths[1 - side] * marks_holes)) for side in (0, 1)]
    for numbers, _ in marks.batches(run) if marks else ():
        positions = unravel(numbers, sides.shape)
        for side, own in enumerate(counts):
            np.add.at(own, sides.numbers(positions, side), -1.0 if marks_holes else 1.0)
    return counts[SAMPLES], counts[FEATURES]


def _side_weights(tensor: Tensor, counts: Counts, sides: Sides, run: Run) -> tuple[Values, Values]:
    """The weights of the samples and the features, with 0 for those that have no values.

    If the weights differ along both sides, a feature has its mean weight, and a sample its mean relative to all others.
    """
    known = [np.minimum(each, 1) for each in counts]
    if (split := sides.split_weights(tensor.weights)) is None:
        product = all_weights(tensor.weights, sides, run)
        samples, features = (product(known[1 - side][None], 1 - side)[0] * known[side] for side in (SAMPLES, FEATURES))
        return samples * (known[SAMPLES].sum() / samples.sum()), features / known[SAMPLES].sum()
    samples, features = (own if each is None else own * each for own, each in zip(known, split, strict=True))
    return samples, features


def _with_usual_signs(model: PcaModel) -> PcaModel:
    """The entry of each pattern that is largest in size is positive."""
    axes = tuple(range(1, model.patterns.ndim))
    for component in np.flatnonzero(model.patterns.max(axes) < -model.patterns.min(axes)):
        model.scores[component] *= -1
        model.patterns[component] *= -1
    return model
