"""Damped Gauss-Newton for CP. It updates all factors at once, so it stays fast on collinear data, unlike ALS.

Only the gradient needs the tensor. The step comes from R x R matrices alone. With holes the gradient is exact, and the
curvature is taken to be that of the whole tensor times the observed share.
"""

from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice, repeat
from math import inf, isnan, sqrt
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage.schema.values import Values

from ..fitting.convergence import FLOAT64, Estimate, Fitted, Stage, Stopping, Sweeps, precisions
from ..kernels.least_squares import StepSolver, fill_residual, take_step, work_space
from ..runtime.run import Run
from ..tensors.dimension_tree import Node
from ..tensors.tensor import Tensor
from .als import Als, estimated, estimates_of
from .last_step import GAIN_RATIO, last_step
from .model import CpModel

_FIRST_DAMPING, _DAMPING_WHEN_NEAR, _LEAST_DAMPING = 1e-3, 1e-7, 1e-12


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

        def alternating(start: Fitted[CpModel], dtype: np.dtype[Any]) -> Sweeps[CpModel]:
            if GAIN_RATIO not in start.state:  # From so good a start, Gauss-Newton needs fewer reads.
                yield from self.sweeps(tensor, sum_of_squares, run, start, dtype)

        tree = replace(self.gradient_tree, at_once=True)

        def together(start: Fitted[CpModel], dtype: np.dtype[Any]) -> Sweeps[CpModel]:
            with run.host.reservation.hold(self.extra_bytes, "the gradient"):
                yield from gauss_newton(tensor, sum_of_squares, tree, run, start, dtype, self.stopping)

        first = Stage("ALS", alternating, FLOAT64, self.tree.sweeps, self.patience)
        if tensor.is_masked:  # Holes make the curvature approximate, so ALS checks the result.
            return [first, Stage("Gauss-Newton", together, FLOAT64, decides=False), first._replace(patience=inf)]
        return [first, *(Stage("Gauss-Newton", together, dtype) for dtype in dtypes)]


class _Point(NamedTuple):
    """A model with unit factors. Each span, 1 x 2R x I, is a factor over its downhill slope for an array of norm 1."""

    model: CpModel
    spans: list[Values]
    estimate: Estimate


def gauss_newton(
    tensor: Tensor,
    sum_of_squares: float,
    tree: Node,
    run: Run,
    start: Fitted[CpModel],
    dtype: np.dtype[Any],
    stopping: Stopping,
) -> Sweeps[CpModel]:
    """Yield the model after each step that lowers the error, or unchanged when none can."""
    share, state = tensor.observed_share, start.state
    norm = sqrt(sum_of_squares / share) or 1.0
    system = tensor.normal_equations(tree, [factor[None] for factor in start.model.factors], dtype, run)
    rank, order = start.model.rank, start.model.order
    work, terms, solver = work_space(rank, system.has_marks), np.empty((1, 3)), StepSolver(order, rank)

    def evaluate(weights: Values, spans: list[Values]) -> _Point:
        factors = [span[:, :rank] for span in spans]
        for mode, factor in enumerate(factors):
            system.replace(mode, factor)
        for equations in islice(modes, order):
            slope = spans[mode := equations.mode][:, rank:]
            fill_residual(equations, factors[mode], weights[None], 1 / (share * norm), slope, terms, work)
        model = CpModel(weights, [factor[0] for factor in factors])
        return _Point(model, spans, *estimates_of(terms, sum_of_squares, dtype))

    def moved(point: _Point, sizes: Values) -> _Point:
        weights, spans = point.model.weights.copy(), [np.empty(span.shape) for span in point.spans]
        for old, step, new in zip(point.spans, solver.step, spans, strict=True):
            take_step(old, step, sizes, new[0, :rank], weights)
        return evaluate(weights, spans)

    def measure(model: CpModel) -> Estimate:
        return estimated(tensor, sum_of_squares, [model], run)[0]

    with closing(system.each_mode()) as modes:
        first = start.model if start.is_swept else start.model.normalised()
        spans = [np.array([factor, factor], float).reshape(1, 2 * rank, -1) for factor in first.factors]
        here, growth = evaluate(first.weights.astype(float), spans), 2
        while True:
            damping = state.setdefault("damping", _DAMPING_WHEN_NEAR if GAIN_RATIO in state else _FIRST_DAMPING)
            sizes = np.maximum(here.model.weights / norm, 1e-30)
            # The unknowns are steps times weights. This damps them as a multiple of I would on factors of equal norms.
            largest = max(listed := sizes.tolist())
            penalty = np.array([damping * min(largest / each, 1e8) ** (2 - 2 / order) for each in listed])
            promised = solver.solve(here.spans, penalty)
            if isnan(promised) and damping < 1:  # Components have merged, and only more damping tells them apart.
                state["damping"] = 100 * damping
                continue
            if not abs(promised) > here.estimate.noise:
                yield here.model, here.estimate
                continue
            if GAIN_RATIO in state and damping <= _DAMPING_WHEN_NEAR:
                steps = [step @ span[0] / sizes[:, None] for step, span in zip(solver.step, here.spans, strict=True)]
                if last := last_step(
                    here.model, steps, here.estimate, promised, norm, state[GAIN_RATIO], stopping, measure
                ):
                    yield from repeat(last)
            there = moved(here, sizes)
            gain = (here.estimate.squared_error - there.estimate.squared_error) / promised
            # Nielsen's rule: the closer the gain was to its prediction, the less the next step is damped.
            if gain > 0 and promised > 0 and there.estimate.noise < inf:
                state["damping"] = max(_LEAST_DAMPING, damping * max(1 / 5, 1 - (2 * min(gain, 1) - 1) ** 3))
                here, growth = there, 2
                yield here.model, here.estimate
            else:
                state["damping"], growth = damping * growth, 2 * growth
                run.check()
