"""Damped Gauss-Newton for CP. It updates all factors at once, so it stays fast on collinear data, unlike ALS.

Only the gradient needs the tensor. The step comes from R x R matrices alone. With holes the gradient is exact, and the
curvature is taken to be that of the whole tensor times the observed share.
"""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import combinations, islice
from math import inf, sqrt
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage.schema.values import Values

from ..fitting.convergence import FLOAT64, Estimate, Fitted, Stage, Sweeps, precisions
from ..kernels.least_squares import others, residual_terms, work_space
from ..runtime.run import Run
from ..tensors.dimension_tree import Node
from ..tensors.tensor import Tensor
from .als import Als, estimates_of
from .model import CpModel
from .step_equations import StepEquations

_FIRST_DAMPING, _LEAST_DAMPING = 1e-3, 1e-12


@dataclass(frozen=True)
class AlsThenGaussNewton(Als):
    """ALS has the cheaper sweeps, so it goes first, for as long as it converges quickly."""

    gradient_tree: Node
    """The tree for the gradient, which reaches each mode once and keeps nothing between sweeps."""
    extra_bytes: int
    patience: float
    """About how many ALS sweeps a run of Gauss-Newton costs."""

    def stages(self, tensor: Tensor, sum_of_squares: float, run: Run) -> list[Stage[CpModel]]:
        dtypes = precisions(tensor, sum_of_squares)
        alternating = partial(self.sweeps, tensor, sum_of_squares, run)

        def together(start: Fitted[CpModel], dtype: np.dtype[Any]) -> Sweeps[CpModel]:
            with run.host.reservation.hold(self.extra_bytes, "the gradient"):
                yield from gauss_newton(tensor, sum_of_squares, self.gradient_tree, run, start, dtype)

        first = Stage("ALS", alternating, FLOAT64, self.tree.sweeps, self.patience)
        if tensor.missing:  # Holes make the curvature approximate, so ALS checks the result.
            return [first, Stage("Gauss-Newton", together, FLOAT64, decides=False), first._replace(patience=inf)]
        return [first, *(Stage("Gauss-Newton", together, dtype) for dtype in dtypes)]


class _Point(NamedTuple):
    """A model with unit factors. `slopes` point downhill, for the array scaled to norm 1."""

    model: CpModel
    grams: list[Values]
    slopes: list[Values]
    estimate: Estimate


def gauss_newton(
    tensor: Tensor, sum_of_squares: float, tree: Node, run: Run, start: Fitted[CpModel], dtype: np.dtype[Any]
) -> Sweeps[CpModel]:
    """Yield the model after each step that lowers the error, or unchanged when none can."""
    share, state = tensor.observed_share, start.state
    norm = sqrt(sum_of_squares / share) or 1.0
    system = tensor.normal_equations(tree, [factor[None] for factor in start.model.factors], dtype, run)
    work = work_space(start.model.rank, system.has_marks)

    def evaluate(model: CpModel) -> _Point:
        for mode, factor in enumerate(model.factors):
            system.replace(mode, factor[None])
        slopes = list(model.factors)
        for equations in islice(modes, tensor.order):
            residual, terms = residual_terms(equations, model.factors[equations.mode][None], model.weights[None], work)
            slopes[equations.mode] = residual[0] / (share * norm)
        (estimate,) = estimates_of(terms, sum_of_squares, dtype)
        return _Point(model, list(system.grams[:, 0].copy()), slopes, estimate)

    with closing(system.each_mode()) as modes:
        here, growth = evaluate(start.model if start.is_swept else start.model.normalised()), 2
        while True:
            damping = state.setdefault("damping", _FIRST_DAMPING)
            try:
                moved, promised = _step(here, norm, damping)
            except np.linalg.LinAlgError:  # Components have merged, and only more damping tells them apart.
                state["damping"] = 100 * damping
                continue
            if not abs(promised) > here.estimate.noise:
                yield here.model, here.estimate
                continue
            there = evaluate(moved)
            gain = (here.estimate.squared_error - there.estimate.squared_error) / promised
            # Nielsen's rule: the closer the gain was to its prediction, the less the next step is damped.
            if gain > 0 and promised > 0 and np.isfinite(there.estimate.noise):
                state["damping"] = max(_LEAST_DAMPING, damping * max(1 / 5, 1 - (2 * min(gain, 1) - 1) ** 3))
                here, growth = there, 2
                yield here.model, here.estimate
            else:
                state["damping"], growth = damping * growth, 2 * growth
                run.check()


def _step(point: _Point, norm: float, damping: float) -> tuple[CpModel, float]:
    """The next model, and the fall in the squared relative error that the linearisation promises for it."""
    model, grams, slopes, _ = point
    order, rank = model.order, model.rank
    weights = np.maximum(model.weights / norm, 1e-30)
    # The unknowns are steps times weights. This damps them as a multiple of I would on factors of equal norms.
    penalty = damping * np.minimum(weights.max() / weights, 1e8) ** (2 - 2 / order)
    diagonal = np.array([others(grams, mode) for mode in range(order)]) + np.diag(penalty)
    coupling = np.zeros((order, order, rank, rank))
    for first, second in combinations(range(order), 2):
        coupling[first, second] = coupling[second, first] = others(grams, first, second)
    spans = [np.concatenate(pair) for pair in zip(model.factors, slopes, strict=True)]
    metric = np.array([span @ span.T for span in spans])

    step = StepEquations(diagonal, coupling, metric).solve()
    measured = step @ metric
    promised = np.einsum("nrr->", measured[:, :, rank:]) + np.vdot(measured, penalty[:, None] * step)
    step /= weights[:, None]
    factors = [factor + part @ span for factor, part, span in zip(model.factors, step, spans, strict=True)]
    return CpModel(model.weights, factors).normalised(), float(promised)
