"""CP-ALS on a dimension tree (Kaya and Robert, 2018). Unless it extrapolates, the iterates are the textbook's."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from math import sqrt
from typing import Any, Protocol

import numpy as np

from arraydb_storage.schema.values import Values

from ..arrays.chunked import other_modes
from ..fitting.constraints import FREE, Constraint, Constraints
from ..fitting.convergence import FLOAT64, Estimate, Fit, Fitted, Stage, Stopping, Sweeps, converge, precisions
from ..fitting.momentum import Momentum
from ..fitting.starts import SharedSweeps
from ..kernels.least_squares import Equations, Leap, Updater, error_terms
from ..runtime.run import Run
from ..tensors.cp_normal_equations import NormalEquations
from ..tensors.dimension_tree import Node
from ..tensors.tensor import Tensor
from .model import CpModel
from .orientation import oriented
from .penalty_terms import PenaltyTerms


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
        model = start.model if start.is_swept else oriented(start.model, self.updates.constraints).normalised()
        with closing(als(tensor, sum_of_squares, self.tree, run, [model], dtype, self.updates)) as sweeps:
            # A sweep that overshot is not reported. The next one is not extrapolated, so it will be.
            yield from ((model, estimate) for (model,), (estimate,), (overshot,) in sweeps if not overshot)


class HasEquations(Protocol):
    """What ALS needs of a tensor."""

    @property
    def order(self) -> int: ...

    @property
    def observed_share(self) -> float: ...

    def normal_equations(
        self, tree: Node, factors: Sequence[Values], dtype: np.dtype[Any], run: Run
    ) -> NormalEquations: ...


def als(
    tensor: HasEquations,
    sum_of_squares: float,
    tree: Node,
    run: Run,
    starts: Sequence[CpModel],
    dtype: np.dtype[Any],
    updates: Updates,
    kept: tuple[int, Values] | None = None,
) -> SharedSweeps[CpModel]:
    """After each sweep, yield the models, their errors, and whether extrapolating made each worse.

    The starts have one rank and unit components. Passes over the array run in `dtype`, and the small solves in float64.
    `kept` has a mode and, as S x 1 x I, a 1 for each of its slices that a model fits and a 0 for each other.
    """
    factors, constraints = _stacked(starts), [updates.constraints[mode] for mode in range(tensor.order)]
    system = tensor.normal_equations(tree, factors, dtype, run)
    weights = np.array([each.weights for each in starts], float)
    solvers = [updates.constraints.solver(mode) for mode in range(tensor.order)]
    update = Updater(weights, system.has_marks, updates.rounds, solvers)
    momentum = Momentum(factors) if updates.extrapolates else None
    first, *_, last = [mode for mode in tree.mode_order if constraints[mode].is_fitted] * 2
    share, is_first_sweep = tensor.observed_share, True
    norm = sqrt(sum_of_squares / share) or 1.0
    given = updates.constraints.penalties
    penalties = PenaltyTerms(given, factors, sum_of_squares, share) if given else None
    no_strengths = update.strengths

    with closing(system.each_mode()) as modes:
        for equations in modes:
            if not constraints[mode := equations.mode].is_fitted:
                continue
            if kept and mode == kept[0]:
                equations = equations._replace(right=equations.right * kept[1])
            is_first = is_first_sweep and mode == first
            # The weights of a start may have any scale.
            strengths = penalties.strengths(mode, None if is_first else update.weights) if penalties else no_strengths
            if updates.shrinkage:
                ridge = _ridge(share, updates.shrinkage * norm, update.weights)
                strengths = strengths._replace(ridge=strengths.ridge + ridge)
            update.strengths = strengths
            if is_first and solvers[mode].is_iterative:
                _shrink_guess(update, equations, constraints[mode], factors[mode], sum_of_squares)
            leap = Leap(momentum.solved[mode], momentum.steps) if momentum else None
            factors[mode], ahead = update(equations, factors[mode], leap, mode == last)
            if momentum:
                momentum.solved[mode] = factors[mode]
            if mode == last:
                if penalties:
                    estimates = _penalised(penalties, update, equations, factors[mode], sum_of_squares, dtype)
                else:
                    estimates = estimates_of(update.terms, sum_of_squares, dtype)
                models = [CpModel(weights, own) for weights, *own in zip(update.weights, *factors, strict=True)]
            factors[mode] = ahead
            system.place(mode, ahead)
            if penalties:
                penalties.place(mode, ahead)
            if mode == last:
                yield models, estimates, _overshot(momentum, estimates, updates.shrinkage / norm, update.weights)
                is_first_sweep = False


def _penalised(
    penalties: PenaltyTerms,
    update: Updater,
    equations: Equations,
    factor: Values,
    sum_of_squares: float,
    dtype: np.dtype[Any],
) -> list[Estimate]:
    """The estimates at the end of a sweep, once the weights of the components that have faded are exactly 0."""
    penalties.place(equations.mode, factor)
    if (faded := penalties.faded(update.weights)) is not None:
        update.weights = np.where(faded, 0, update.weights)
        update.terms = error_terms(equations, factor, update.weights)
    estimates = estimates_of(update.terms, sum_of_squares, dtype)
    return list(map(Estimate.penalised, estimates, penalties.relative(update.weights)))


def _overshot(momentum: Momentum | None, estimates: list[Estimate], shrinkage: float, weights: Values) -> list[bool]:
    if not momentum:
        return [False] * len(estimates)
    if not shrinkage:
        return momentum.judge(estimates)
    return momentum.judge(estimates, [2 * shrinkage * sum(each) for each in weights.tolist()])


def estimated(tensor: Tensor, sum_of_squares: float, models: Sequence[CpModel], run: Run) -> list[Estimate]:
    """The errors of several models of one rank, from one pass over an array without holes."""
    factors, mode = _stacked(models), tensor.shape.index(min(tensor.shape))
    path = Node(tuple(range(tensor.order)), children=(Node((mode,), other_modes(tensor.order, [mode])),))
    weights = np.array([each.weights for each in models], float)
    with closing(tensor.normal_equations(path, factors, FLOAT64, run).each_mode()) as modes:
        return estimates_of(error_terms(next(modes), factors[mode], weights), sum_of_squares, FLOAT64)


def _ridge(share: float, shrinkage: float, weights: Values) -> Values:
    """S x R: the ridge whose slope at these weights is that of a penalty on their sum.

    It is bounded, so that a component that has faded can return.
    """
    return np.asarray(share * shrinkage / np.maximum(np.abs(weights), 0.01 * shrinkage))


def _stacked(models: Sequence[CpModel]) -> list[Values]:
    """For each mode, S x R x I."""
    return [np.array(same_mode, float) for same_mode in zip(*(each.factors for each in models), strict=True)]


def _shrink_guess(
    update: Updater, equations: Equations, constraint: Constraint, factor: Values, sum_of_squares: float
) -> None:
    """Shrink a start that is far larger than the data, as a random one may be. HALS would be slow to shrink it."""
    guess = constraint.project(factor * update.weights[:, :, None])
    squares, most = error_terms(equations, guess, np.ones(guess.shape[:2]))[:, :1], 4 * sum_of_squares
    update.weights = update.weights * np.sqrt(
        np.divide(most, squares, where=squares > most, out=np.ones(squares.shape))
    )


def estimates_of(terms: Values, sum_of_squares: float, dtype: np.dtype[Any]) -> list[Estimate]:
    """From each model's squared norm, its product with the data, and the size of the terms of that norm."""
    return [
        Estimate.of(sum_of_squares + (squares - 2 * product), sum_of_squares + size, sum_of_squares, dtype)
        for squares, product, size in terms.tolist()
    ]
