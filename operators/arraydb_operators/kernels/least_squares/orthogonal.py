"""Solvers for a factor whose components are orthogonal: of any sign, or non-negative and therefore disjoint.

The products of two such components vanish from the error, unless each slice has a matrix of its own.
"""

from dataclasses import dataclass

import numpy as np

from arraydb_storage import DataError
from arraydb_storage.cancel import check_cancelled
from arraydb_storage.schema.values import Values

from .blocks import work_space
from .differences import MOST_CURVATURE, roughness_slope
from .equations import Equations, others
from .factor_solver import FactorSolver, Strengths
from .solutions import fill_residual
from .solvers import UNDETERMINED

_MOST_ROUNDS, _SETTLED = 100, 0.03


@dataclass(frozen=True)
class Procrustes(FactorSolver):
    """Each round minimises a bound on the error that is round in each component, by one SVD.

    The bound is the error itself unless there are holes or a penalty on the roughness, so one round is then enough.
    """

    def solve(
        self, equations: Equations, factor: Values, weights: Values, strengths: Strengths, rounds: int
    ) -> tuple[Values, Values]:
        marks, smooth = equations.marks, strengths.smooth[:, :, None]
        if not (marks or smooth.any()):
            unit = _polar(equations.right * weights[:, :, None])
            return _signed(unit, np.vecdot(unit, equations.right) / _curvatures(equations, strengths.ridge)[:, :, 0])
        seen, bound = marks and marks.seen, _Bound(equations, strengths)
        solution = ahead = factor * weights[:, :, None]
        since, enough = np.zeros((len(factor), 1, 1)), None
        for _ in range(_MOST_ROUNDS):
            check_cancelled()
            target = bound.minimum_at(ahead)
            unit, weights = _nearest(target, weights * bound.curvature[:, :, 0], seen)
            change = (found := unit * weights[:, :, None]) - solution
            # Nesterov's extrapolation, which begins anew when it points uphill.
            since = np.where(np.vecdot(ahead - found, change).sum(1)[:, None, None] > 0, 0, since + 1)
            moved = np.vecdot(change, change).sum(1) + np.vecdot(found - ahead, found - ahead).sum(1)
            solution, ahead = found, found + np.maximum(since - 1, 0) / (since + 2) * change
            enough = _SETTLED**2 * moved + 1e-26 * np.vecdot(weights, weights) if enough is None else enough
            if (moved <= enough).all():
                break
        norms = np.sqrt(np.vecdot(unit, unit))
        return unit / norms[:, :, None], weights * norms

    def project(self, factor: Values, seen: Values | None = None) -> Values:
        unit, weights = _nearest(factor, np.sqrt(np.vecdot(factor, factor)), seen)
        return np.asarray(unit * weights[..., None])

    def extrapolated(self, unit: Values, previous: Values, steps: Values, seen: Values | None) -> Values:
        if not steps.any():
            return unit
        return self.project(unit + steps[:, None, None] * (unit - previous), seen)


class _Bound:
    """A quadratic that lies above the penalised error at all orthogonal factors, with one curvature for each component.

    The part of the matrices that all slices share is left out, and Gershgorin's theorem bounds the rest.
    """

    def __init__(self, equations: Equations, strengths: Strengths) -> None:
        count, rank, _ = equations.right.shape
        self._equations, self._strengths, self._work = equations, strengths, work_space(rank, bool(equations.marks))
        self._ones, self._terms = np.ones((count, rank)), np.empty((count, 3))
        self._shared, largest = (
            others(list(equations.grams), equations.mode).copy(),
            _curvatures(equations, strengths.ridge),
        )
        self._is_seen = equations.marks.seen > 0 if equations.marks else True
        if marks := equations.marks:
            first, second = np.triu_indices(rank)
            means, marked = marks.sums.mean(2, where=self._is_seen), np.empty((count, rank, rank))
            marked[:, first, second] = marked[:, second, first] = means
            self._shared = self._shared - marked if marks.are_holes else marked
            has_pair = (first == np.arange(rank)[:, None]) ^ (second == np.arange(rank)[:, None])
            largest = largest + has_pair @ np.abs(marks.sums - means[:, :, None]) * self._is_seen
        self._shared *= 1 - np.eye(rank)
        self.curvature = largest.max(2, keepdims=True) + MOST_CURVATURE * strengths.smooth[:, :, None]

    def minimum_at(self, guess: Values) -> Values:
        """The lowest point of the bound that touches the error at `guess`."""
        downhill, (ridge, smooth, _) = np.empty(guess.shape), self._strengths
        fill_residual(self._equations, guess, self._ones, 1.0, downhill, self._terms, self._work)
        downhill = (downhill + self._shared @ guess) * self._is_seen - ridge[:, :, None] * guess
        if not smooth.any():
            return np.asarray((guess + downhill / self.curvature) * self._is_seen)
        return np.asarray(guess + (downhill - smooth[:, :, None] * roughness_slope(guess)) / self.curvature)


@dataclass(frozen=True)
class Disjoint(FactorSolver):
    """Each position goes to the component that lowers the error most there. That is exact, with holes too."""

    fills_every_component: bool = True
    """Whether a component that wins no position takes one, so that it can return."""
    is_iterative = False

    def solve(
        self, equations: Equations, factor: Values, weights: Values, strengths: Strengths, rounds: int
    ) -> tuple[Values, Values]:
        pulls = np.maximum(equations.right - strengths.threshold[:, :, None], 0)
        entries = pulls / _curvatures(equations, strengths.ridge)
        is_owner = _is_largest(gains := entries * pulls) & (gains > 0)
        if self.fills_every_component:
            is_seen = _seen_enough(factor, equations.marks and equations.marks.seen)
            for model, row in np.argwhere(~is_owner.any(2)).tolist():
                _give_a_position(is_owner[model], row, gains[model], equations.right[model, row], is_seen)
        solution = entries * is_owner
        weights = np.sqrt(np.vecdot(solution, solution))
        return np.divide(solution, weights[:, :, None], where=weights[:, :, None] > 0, out=is_owner * 1.0), weights

    def project(self, factor: Values, seen: Values | None = None) -> Values:
        return np.asarray(np.maximum(factor, 0) * _is_largest(factor))


def _give_a_position(is_owner: Values, row: int, gains: Values, pulls: Values, is_seen: Values | slice) -> None:
    """An unused position that the component leans to, or else the one that costs least to hand over."""
    losses, is_open = (gains * is_owner).sum(0) - gains[row], np.zeros(len(pulls), bool)
    is_open[is_seen] = True
    is_open &= ~is_owner[is_owner.sum(1) == 1].any(0)
    position = np.lexsort((-pulls, np.where(is_open, losses, np.inf)))[0]
    is_owner[:, position] = np.arange(len(is_owner)) == row


def _is_largest(scores: Values) -> Values:
    """At each position, true for the first component whose score is the largest."""
    return np.asarray(scores.argmax(-2, keepdims=True) == np.arange(scores.shape[-2])[:, None])


def _curvatures(equations: Equations, ridge: Values) -> Values:
    """The diagonals of the matrices: S x R x I, or S x R x 1 if all slices share one."""
    diagonals = others(list(equations.grams.diagonal(0, 2, 3)), equations.mode)[:, :, None]
    if marks := equations.marks:
        marked = marks.sums[:, np.equal(*np.triu_indices(ridge.shape[1]))]
        diagonals = diagonals - marked if marks.are_holes else marked
    return np.asarray(np.maximum(diagonals + ridge[:, :, None], UNDETERMINED))


def _seen_enough(factor: Values, seen: Values | None) -> Values | slice:
    """An index of the slices that have values. The others will be NULL, so they cannot help to make it orthogonal."""
    if seen is None or seen.all():
        return slice(None)
    if (count := np.count_nonzero(seen)) < (rank := factor.shape[-2]):
        raise DataError(f"{rank} orthogonal components need as many slices with values, not {count}; lower the rank")
    return seen > 0


def _nearest(target: Values, importance: Values, seen: Values | None) -> tuple[Values, Values]:
    """Rows near the target's that are orthonormal over the slices that have values, and their best multiples."""
    columns = _seen_enough(target, seen)
    known, unit = target[..., columns], np.empty(target.shape)
    basis = _polar(known * importance[..., None])
    basis, weights = _signed(basis, np.vecdot(basis, known))
    if not isinstance(columns, slice):
        unit[...] = target / np.where(weights > 0, weights, np.inf)[..., None]
    unit[..., columns] = basis
    return unit, weights


def _polar(rows: Values) -> Values:
    """The nearest orthonormal rows."""
    right, _, left = np.linalg.svd(rows.mT / (np.abs(rows).max() or 1.0), full_matrices=False)
    return np.asarray(left.mT @ right.mT)


def _signed(unit: Values, weights: Values) -> tuple[Values, Values]:
    return unit * np.where(weights < 0, -1.0, 1.0)[..., None], np.abs(weights)
