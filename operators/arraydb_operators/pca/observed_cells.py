"""PCA of the observed cells by alternating least squares, for scattered holes and for weights that differ by cell.

Each sample's scores, and each feature's mean and pattern, solve a small least-squares problem of their own. Two
products give all those problems: one with the weighted values, and one with the weights, which are 0 in the holes.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from arraydb_storage.schema.values import Values

from ..arrays.broadcast import Broadcast
from ..arrays.in_memory import MemoryArray
from ..fitting.convergence import FLOAT64, Estimate, Fitted, Stage, Stopping, Sweeps, converge
from ..kernels.cell_numbers import unravel
from ..kernels.subspaces.orthonormal import orthonormal
from ..runtime.run import Run
from ..tensors.dense.tensor import DenseTensor
from ..tensors.sparse.batches import Batch
from ..tensors.sparse.nonzeros import Nonzeros
from ..tensors.weights import Weights
from .matrices import DenseMatrix, sparse_matrix
from .model import PcaModel
from .sides import FEATURES, SAMPLES, Sides
from .singular_vectors import block_width

Product = Callable[[Values, int], Values]
_RIDGE = 1e-12
"""Relative to a system's trace. Where too few cells leave a choice, it picks the smallest anomalies."""
_START_STEPS = 3


@dataclass(frozen=True)
class ObservedCells:
    """The values have had `shift` subtracted from each feature, so that a large mean costs no digits."""

    sides: Sides
    values: Product
    weights: Product
    shift: Values
    sum_of_squares: float
    """Of the shifted values, with their weights."""


@contextmanager
def dense_cells(
    source: DenseTensor, mask: DenseTensor | None, weights: Weights | None, mean: Values, sides: Sides, run: Run
) -> Iterator[ObservedCells]:
    """`source` has NaN in the holes. A `mask` of the observed cells, if there is one, is quicker to read."""
    placed = np.ascontiguousarray(sides.placed(mean[None], FEATURES)[0])
    given = [weights.everywhere] if weights else []
    others = [Broadcast(MemoryArray(placed), placed.shape, sides.shape), *given]
    squares = DenseMatrix(source.mapped(partial(_weighted_power, 2), FLOAT64, *others), sides, run)
    total = float(squares.times(np.ones((1, sides.lengths[FEATURES])), FEATURES).sum())
    with ExitStack() as held:

        def product(tensor: DenseTensor) -> Product:
            fits = tensor.array.nbytes <= run.spare_bytes // 2
            return DenseMatrix(held.enter_context(tensor.materialised(run)) if fits else tensor, sides, run).times

        mask = mask or source.mapped(_is_observed, np.dtype(bool))
        marks = product(mask.mapped(np.multiply, FLOAT64, *given) if weights else mask)
        values = product(source.mapped(partial(_weighted_power, 1), FLOAT64, *others))
        yield ObservedCells(sides, values, marks, mean, total)


def _weighted_power(power: int, values: Values, mean: Values, weights: Values | None = None) -> Values:
    out: Values = np.subtract(values, mean, dtype=np.float64)
    out **= power
    if weights is not None:
        out *= weights
    out[np.isnan(out)] = 0
    return out


def _is_observed(values: Values) -> Values:
    return np.asarray(values == values)


@contextmanager
def sparse_cells(
    values: Nonzeros, marks: Nonzeros | None, marks_holes: bool, weights: Weights | None, sides: Sides, run: Run
) -> Iterator[ObservedCells]:
    """`marks` lists the observed cells or, if it `marks_holes`, the others."""

    def weighted(cells: Nonzeros | None, power: int = 1) -> Iterator[Batch]:
        for numbers, found in cells.batches(run) if cells else ():
            yield numbers, found**power * (weights.at(unravel(numbers, sides.shape)) if weights else 1)

    total = sum(float(squares.sum()) for _, squares in weighted(values, 2))
    with sparse_matrix(weighted(values), sides, run) as data, sparse_matrix(weighted(marks), sides, run) as marked:
        everywhere = all_weights(weights, sides, run)

        def observed(vectors: Values, side: int) -> Values:
            listed = marked.times(vectors, side)
            return everywhere(vectors, side) - listed if marks_holes else listed

        yield ObservedCells(sides, data.times, observed, np.zeros(sides.lengths[FEATURES]), total)


def all_weights(weights: Weights | None, sides: Sides, run: Run) -> Product:
    """The product with the weights of all cells, observed or not."""
    if (split := sides.split_weights(weights)) is None:
        assert weights
        return DenseMatrix(DenseTensor(weights.everywhere), sides, run).times
    vectors = [np.ones(length) if each is None else each for each, length in zip(split, sides.lengths, strict=True)]
    return lambda given, side: np.outer(given @ vectors[side], vectors[1 - side])


class AlternatingLeastSquares:
    """Its models have the mean of the shifted values, and any rotation of the components."""

    def __init__(self, cells: ObservedCells, rank: int, run: Run) -> None:
        self._cells, self._rank, self._run, self._sides = cells, rank, run, cells.sides
        ones = np.ones((1, cells.sides.lengths[SAMPLES]))
        totals, sums = cells.weights(ones, SAMPLES)[0], cells.values(ones, SAMPLES)[0]
        self._mean = np.divide(sums, totals, out=np.zeros(len(sums)), where=totals > 0)
        self.observed_weight = float(totals.sum())
        self.variance = max(0.0, cells.sum_of_squares - float(sums @ self._mean))

    def fit(self, guess: Values | None, stopping: Stopping, seed: int) -> Fitted[PcaModel]:
        """`guess` holds patterns to start from. The estimates are relative to `variance`."""
        vectors = (self._rank + 1) * (self._rank + 6) // 2
        with self._run.reservation.hold(8 * vectors * sum(self._sides.lengths), "the equations of the observed cells"):
            start = partial(self._start, guess, seed)
            return converge(start, PcaModel, [Stage("ALS", self._sweeps, FLOAT64)], stopping, self._run)

    def _model(self, scores: Values, patterns: Values, mean: Values) -> PcaModel:
        return PcaModel.of(self._sides, scores, patterns, np.zeros(self._rank), mean)

    def _start(self, guess: Values | None, seed: int) -> Fitted[PcaModel]:
        """Subspace iteration on the anomalies, with each hole at its feature's mean."""
        cells, rank, mean, lengths = self._cells, self._rank, self._mean, self._sides.lengths
        patterns = guess
        if patterns is None:
            patterns = np.random.default_rng(seed).standard_normal((block_width(rank, min(lengths)), lengths[FEATURES]))
            is_centred = self.variance > 0.999 * cells.sum_of_squares  # The mean's part is then not worth its passes.
            for _ in range(_START_STEPS):
                scores = cells.values(patterns, FEATURES)
                scores = orthonormal(scores if is_centred else scores - cells.weights(patterns * mean, FEATURES))
                patterns = cells.values(scores, SAMPLES)
                patterns -= 0 if is_centred else cells.weights(scores, SAMPLES) * mean
            patterns = np.linalg.eigh(patterns @ patterns.T)[1].T[::-1][:rank] @ patterns
        return Fitted(self._model(np.zeros((rank, lengths[SAMPLES])), patterns, mean))

    def _sweeps(self, start: Fitted[PcaModel], dtype: np.dtype[Any]) -> Sweeps[PcaModel]:
        cells, sides = self._cells, self._sides
        patterns, mean = sides.flat(start.model.patterns, FEATURES), sides.flat(start.model.mean, FEATURES)[0]
        while True:
            scores = self._regression(orthonormal(patterns), mean, FEATURES)[0]
            scores = orthonormal(np.vstack([np.ones(scores.shape[1]), scores]))[1:] * np.sqrt(scores.shape[1])
            scores = np.vstack([scores, np.zeros((self._rank - len(scores), scores.shape[1]))])
            patterns, mean, captured = self._regression_with_mean(scores)
            estimate = Estimate.of(cells.sum_of_squares - captured, cells.sum_of_squares, self.variance, dtype)
            yield self._model(scores, patterns, mean), estimate

    def _regression_with_mean(self, scores: Values) -> tuple[Values, Values, float]:
        """The patterns, the mean, and the squares that they explain. The ridge pulls towards the observed mean."""
        ones = np.ones(scores.shape[1])
        solution, captured = self._regression(np.vstack([ones, scores]), None, SAMPLES)
        return solution[1:], self._mean + solution[0], captured + self._cells.sum_of_squares - self.variance

    def _regression(self, regressors: Values, mean: Values | None, side: int) -> tuple[Values, float]:
        """Regress the anomalies along `side`. Returns the coefficients, and the weighted squares that they explain.

        Along the features, the anomalies are from `mean`. Along the samples, the first regressor must be 1.
        """
        count = len(regressors)
        rows, columns = np.triu_indices(count)
        pairs = regressors[rows] * regressors[columns]
        sums = self._cells.weights(pairs if mean is None else np.vstack([pairs, regressors * mean]), side)
        right = self._cells.values(regressors, side)
        right -= sums[:count] * self._mean if mean is None else sums[len(rows) :]
        solution, step = np.empty_like(right), max(1, min(1 << 17, self._run.chunk_cells) // count**2)
        packed = np.empty((count, count), int)
        packed[rows, columns] = packed[columns, rows] = np.arange(len(rows))
        for start in range(0, right.shape[1], step):
            self._run.check()
            systems = sums[:, start : start + step].T[:, packed]
            traces = np.trace(systems, axis1=1, axis2=2)[:, None, None]
            systems += np.where(traces > 0, _RIDGE * traces, 1) * np.eye(count)
            own = right[:, start : start + step].T[..., None]
            solution[:, start : start + step] = np.linalg.solve(systems, own)[..., 0].T
        return solution, float(np.vdot(solution, right))


def principal_axes(model: PcaModel, sides: Sides, weights: tuple[Values, Values], unexplained: float) -> PcaModel:
    """The same model with centred, uncorrelated scores and orthonormal patterns, under the weights of the two sides.

    What has the weight 0 gets the value 0.
    """
    scores, patterns = sides.flat(model.scores, SAMPLES), sides.flat(model.patterns, FEATURES)
    centre = scores @ weights[SAMPLES] / weights[SAMPLES].sum()
    mean = (sides.flat(model.mean, FEATURES)[0] + centre @ patterns) * (weights[FEATURES] > 0)
    bases, triangles, results = [], [], []
    for vectors, own in zip((scores - centre[:, None], patterns), weights, strict=True):
        basis, triangle = np.linalg.qr((vectors * np.sqrt(own))[:, own > 0].T)
        bases.append(basis.T)
        triangles.append(triangle)
    left, values, right = np.linalg.svd(triangles[SAMPLES] @ triangles[FEATURES].T)
    for mix, basis, own in zip((left.T * values[:, None], right), bases, weights, strict=True):
        results.append(np.zeros((model.rank, len(own))))
        results[-1][:, own > 0] = mix @ basis / np.sqrt(own[own > 0])
    explained = values**2 / (values @ values + unexplained or 1)
    return PcaModel.of(sides, results[SAMPLES], results[FEATURES], explained, mean)
