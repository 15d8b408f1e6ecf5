"""CP-ALS on a dimension tree (Kaya and Robert, 2018). Unless it extrapolates, the iterates are the textbook's."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from math import sqrt
from typing import Any

import numpy as np

from arraydb_storage.schema.values import Values

from ..arrays.chunked import other_modes
from ..fitting.constraints import FREE, Constraints
from ..fitting.convergence import FLOAT64, Estimate, Fit, Fitted, Stage, Stopping, Sweeps, converge, precisions
from ..fitting.momentum import Momentum
from ..fitting.starts import SharedSweeps
from ..runtime.run import Run
from ..tensors.dimension_tree import Node
from ..tensors.tensor import Tensor
from .model import CpModel


@dataclass(frozen=True)
class Updates:
    """How ALS updates each factor."""

    constraints: Constraints = FREE
    extrapolates: bool = False
    rounds: int = 3
    """The most rounds of HALS in one update. More are worthwhile when a sweep is expensive."""
    shrinkage: float = 0.0
    """Adds a penalty of this times the sum of the weights to half the squared error, for an array of norm 1."""


@dataclass(frozen=True)
class Als:
    tree: Node
    start: Fit[CpModel]
    stopping: Stopping
    updates: Updates = field(default=Updates(), kw_only=True)

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        stages = self.stages(tensor, sum_of_squares, run)
        fitted = converge(partial(self.start, tensor, sum_of_squares, run), CpModel, stages, self.stopping, run)
        return replace(fitted, mode_order=self.tree.mode_order)

    def stages(self, tensor: Tensor, sum_of_squares: float, run: Run) -> list[Stage[CpModel]]:
        sweeps = partial(self.sweeps, tensor, sum_of_squares, run)
        return [Stage("ALS", sweeps, dtype, self.tree.sweeps) for dtype in precisions(tensor, sum_of_squares)]

    def sweeps(
        self, tensor: Tensor, sum_of_squares: float, run: Run, start: Fitted[CpModel], dtype: np.dtype[Any]
    ) -> Sweeps[CpModel]:
        model = start.model if start.is_swept else start.model.normalised()
        with closing(als(tensor, sum_of_squares, self.tree, run, [model], dtype, self.updates)) as sweeps:
            # A sweep that overshot is not reported. The next one is not extrapolated, so it will be.
            yield from ((model, estimate) for (model,), (estimate,), (overshot,) in sweeps if not overshot)


def als(
    tensor: Tensor,
    sum_of_squares: float,
    tree: Node,
    run: Run,
    starts: Sequence[CpModel],
    dtype: np.dtype[Any],
    updates: Updates,
) -> SharedSweeps[CpModel]:
    """After each sweep, yield the models, their errors, and whether extrapolating made each worse.

    The starts have one rank and unit components. Passes over the array run in `dtype`, and the small solves in float64.
    """
    factors = _stacked(starts)
    weights, constraints = np.array([each.weights for each in starts]), updates.constraints
    equations = tensor.normal_equations(tree, factors, dtype, run)
    momentum = Momentum(factors) if updates.extrapolates else None
    last = next(mode for mode in reversed(tree.mode_order) if constraints[mode].is_fitted)
    is_first, share = True, tensor.observed_share
    norm = sqrt(sum_of_squares / share) or 1.0

    def guess() -> Values:
        """The current mode's factor with its weights, laid out like the right side of its equations."""
        weighted = factors[mode] * weights[:, :, None]
        weighted = weighted.mT[..., None] if by_rows else weighted
        return _no_larger_than(sum_of_squares, system, constraint.project(weighted)) if is_first else weighted

    with closing(equations.each_mode()) as modes:
        for mode, system, right in modes:
            if not (constraint := constraints[mode]).is_fitted:
                continue
            by_rows = system.ndim == 4
            penalised = system
            if updates.shrinkage:
                ridge = share * _ridge(updates.shrinkage, weights / norm)
                penalised = system + (ridge[:, None] if by_rows else ridge)
            solution = constraint.solve(penalised, right, guess, updates.rounds)
            factor, is_first = solution[..., 0].mT if by_rows else solution, False
            weights = np.sqrt(np.vecdot(factor, factor))
            unit = factor / np.where(weights, weights, 1)[:, :, None]
            factors[mode] = unit = constraint.revived(unit, weights, factors[mode])
            if mode == last:
                estimates = estimates_of(system, right, solution, sum_of_squares, dtype)
                models = [CpModel(each, [factor[at] for factor in factors]) for at, each in enumerate(weights)]
                penalties = 2 * updates.shrinkage / norm * weights.sum(1) if updates.shrinkage else 0.0
                overshot = momentum.judge(estimates, penalties) if momentum else [False] * len(models)
            if momentum:
                factors[mode] = momentum.leap(mode, unit, constraint)
            equations.replace(mode, factors[mode])
            if mode == last:
                yield models, estimates, overshot


def estimated(tensor: Tensor, sum_of_squares: float, models: Sequence[CpModel], run: Run) -> list[Estimate]:
    """The errors of several models of one rank, from one pass over an array without holes."""
    factors, mode = _stacked(models), tensor.shape.index(min(tensor.shape))
    path = Node(tuple(range(tensor.order)), children=(Node((mode,), other_modes(tensor.order, [mode])),))
    weighted = factors[mode] * np.array([each.weights for each in models])[:, :, None]
    with closing(tensor.normal_equations(path, factors, FLOAT64, run).each_mode()) as modes:
        _, system, right = next(modes)
        return estimates_of(system, right, weighted, sum_of_squares, FLOAT64)


def _ridge(shrinkage: float, weights: Values) -> Values:
    """S x R x R: the ridge whose slope at these weights is that of a penalty on their sum.

    It is bounded, so that a component that has faded can return.
    """
    return np.asarray(np.eye(weights.shape[1]) / np.maximum(np.abs(weights) / shrinkage, 0.01)[:, None])


def _stacked(models: Sequence[CpModel]) -> list[Values]:
    """For each mode, S x R x I."""
    return [np.array(same_mode) for same_mode in zip(*(each.factors for each in models), strict=True)]


def _no_larger_than(sum_of_squares: float, system: Values, guess: Values) -> Values:
    """Shrink a guess that is far larger than the data, as a random start may be. HALS would be slow to shrink it."""
    squares = (guess * (system @ guess)).sum(tuple(range(1, guess.ndim)), keepdims=True)
    most = 4 * sum_of_squares
    return np.asarray(guess * np.sqrt(np.divide(most, squares, where=squares > most, out=np.ones(squares.shape))))


def estimates_of(
    system: Values, right: Values, solution: Values, sum_of_squares: float, dtype: np.dtype[Any]
) -> list[Estimate]:
    terms, count = (system * (solution @ solution.mT)).reshape(len(system), -1), len(system)
    residuals = terms.sum(1) - 2 * np.vecdot(solution.reshape(count, -1), right.reshape(count, -1))
    sizes = zip(residuals.tolist(), np.abs(terms).sum(1).tolist(), strict=True)
    return [
        Estimate.of(sum_of_squares + residual, sum_of_squares + size, sum_of_squares, dtype) for residual, size in sizes
    ]
