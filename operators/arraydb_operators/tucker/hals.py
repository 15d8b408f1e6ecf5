"""Tucker under constraints: each factor by HALS or least squares, then the core, with extrapolation between sweeps.

With holes, a sweep fits the model plus a multiple of its residual. A multiple of 1 is imputation, which never raises
the error but crawls, so it starts near the inverse of the observed share and shrinks when the error rises.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from arraydb_storage.schema.values import Values

from ..arrays.chunked import other_modes
from ..fitting.constraints import NON_NEGATIVE, UNCONSTRAINED, Constraints
from ..fitting.convergence import FLOAT64, Estimate, Fit, Fitted, Stage, Stopping, Sweeps, converge
from ..fitting.momentum import Momentum
from ..kernels.least_squares.nonnegative_core import nonnegative_core
from ..runtime.run import Run
from ..tensors.dimension_tree import Node
from ..tensors.tensor import Tensor
from .cores import grams_of, inverses, system_of, times
from .linear_combination import SumOfTerms, each_leaf, projected, residual_of, sum_of_model
from .model import TuckerModel

Sweep = Callable[[TuckerModel, float], tuple[TuckerModel, TuckerModel, Estimate]]
"""Takes a model and the multiple of the residual. Returns the next model, a model that was scored, and its error."""
_ROUNDS, _CORE_STEPS, _FIRST_CORE_STEPS = 5, 30, 100
STRIDE = 8
"""On a compression, progress is judged over this many sweeps, since a single one may stall after an overshoot."""


@dataclass(frozen=True)
class Hals:
    tree: Node
    constraints: Constraints
    nonnegative_core: bool
    stopping: Stopping

    def after(self, start: Fit[TuckerModel], tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[TuckerModel]:
        def sweep(model: TuckerModel, length: float) -> tuple[TuckerModel, TuckerModel, Estimate]:
            if not tensor.missing:
                swept, estimate = self._sweep(SumOfTerms([(1, tensor)]), model, sum_of_squares, run)
                return swept, swept, estimate
            with residual_of(tensor, model, run) as (residual, estimate):
                tensors, models = residual.times(length)
                return (
                    self._sweep(SumOfTerms(tensors, [(1, model), *models]), model, sum_of_squares, run)[0],
                    model,
                    estimate,
                )

        longest = max(1, 0.6 * tensor.cells / tensor.observed)
        return self._fit(partial(start, tensor, sum_of_squares, run), sweep, longest, 1, run)

    def on_compression(
        self, start: TuckerModel, compression: TuckerModel, sum_of_squares: float, run: Run
    ) -> Fitted[TuckerModel]:
        def sweep(model: TuckerModel, length: float) -> tuple[TuckerModel, TuckerModel, Estimate]:
            swept, estimate = self._sweep(sum_of_model(compression), model, sum_of_squares, run)
            return swept, swept, estimate

        return self._fit(lambda: Fitted(start), sweep, 1, STRIDE, run)

    def _fit(
        self, start: Callable[[], Fitted[TuckerModel]], sweep: Sweep, longest: float, stride: int, run: Run
    ) -> Fitted[TuckerModel]:
        def sweeps(at: Fitted[TuckerModel], _: object) -> Sweeps[TuckerModel]:
            with closing(self._extrapolated(at.model, sweep, longest)) as every:
                yield from islice(every, 0, None, stride)

        fitted = converge(start, TuckerModel, [Stage("HALS", sweeps, FLOAT64)], self.stopping, run)
        model = fitted.model.principal(self.constraints.modes)
        return replace(fitted, model=model, mode_order=self.tree.mode_order)

    def with_core(self, factors: list[Values], compression: TuckerModel, run: Run) -> TuckerModel:
        """A start with these factors."""
        model = TuckerModel(np.zeros(tuple(map(len, factors))), factors).normalised(tuple(range(len(factors))))
        right = projected(sum_of_model(compression), model.factors, run)
        return TuckerModel(self._core(model.core, grams_of(model.factors), right, _FIRST_CORE_STEPS), model.factors)

    def _extrapolated(self, ahead: TuckerModel, sweep: Sweep, longest: float) -> Sweeps[TuckerModel]:
        best, lowest, safe, momentum, length = ahead, Estimate(np.inf, 0), ahead, _momentum(ahead), longest
        while True:
            swept, scored, estimate = sweep(ahead, length)
            if momentum.judge([estimate])[0]:
                ahead, length = safe, max(1, 0.8 * length)
            elif estimate.squared_error > lowest.squared_error + lowest.noise and length > 1:
                ahead, length, momentum = best, max(1, length / 2), _momentum(best)
            else:
                if scored is not best:
                    yield scored, estimate
                best, lowest, safe, length = scored, estimate, swept, min(longest, 1.03 * length)
                ahead = self._leap(momentum, swept)

    def _leap(self, momentum: Momentum, model: TuckerModel) -> TuckerModel:
        of_core = NON_NEGATIVE if self.nonnegative_core else UNCONSTRAINED
        constraints = [of_core, *(self.constraints[mode] for mode in range(model.core.ndim))]
        core, *factors = (
            momentum.leap(at, each.reshape(1, 1, -1), constraints[at]).reshape(each.shape)
            for at, each in enumerate(model.arrays)
        )
        return TuckerModel(core, factors)

    def _sweep(
        self, target: SumOfTerms, start: TuckerModel, sum_of_squares: float, run: Run
    ) -> tuple[TuckerModel, Estimate]:
        core, factors, grams = start.core, list(start.factors), grams_of(start.factors)
        with closing(each_leaf(target, self.tree, factors, run)) as found:
            for leaf in found:
                if (constraint := self.constraints[mode := leaf.mode]).is_fitted:
                    system = system_of(core, grams, mode)
                    factors[mode] = constraint.improve(system, leaf.against(core), factors[mode], _ROUNDS)
                    grams[mode] = factors[mode] @ factors[mode].T
                if mode == self.tree.mode_order[-1]:
                    right = leaf.projected(factors[mode])
        core = self._core(core, grams, right, _CORE_STEPS)
        residual = sum_of_squares + float(np.vdot(core, times(core, grams) - 2 * right))
        terms = sum_of_squares + float(np.vdot(np.abs(core), times(np.abs(core), list(map(np.abs, grams)))))
        model = TuckerModel(core, factors).normalised(other_modes(core.ndim, self.constraints.fixed))
        return model, Estimate.of(residual, terms, sum_of_squares, FLOAT64)

    def _core(self, core: Values, grams: list[Values], right: Values, steps: int) -> Values:
        return nonnegative_core(core, grams, right, steps) if self.nonnegative_core else times(right, inverses(grams))


def _momentum(model: TuckerModel) -> Momentum:
    return Momentum([each.reshape(1, 1, -1) for each in model.arrays])
