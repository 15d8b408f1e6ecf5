"""The objective of generalised CP: a model's deviance and penalties, with their gradient and curvature.

The factors lie side by side in one matrix, which has a row for each component.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod, sqrt

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..fitting.constraints import Constraints
from ..fitting.convergence import FLOAT64, Estimate
from ..kernels.losses.formulas import Formula
from ..kernels.masked.pairs import pair_products
from ..runtime.run import Run
from ..tensors.loss_pass import LossPass, Totals
from .losses import DELTA, PERFECT, GeneralisedLoss

_ROUNDING = 1e-15


@dataclass(frozen=True)
class Objective:
    cells: LossPass
    shape: Shape
    loss: GeneralisedLoss
    constraints: Constraints
    totals: Totals
    sum_of_squares: float
    observed: int
    delta: float | None = None
    """Huber's. The other losses have none."""
    baseline: float = 0.0
    """The deviance of the best constant model, by which deviances are divided to give a fit's history."""

    def measured(self, run: Run) -> "Objective":
        """The same objective with its `baseline`, which takes a pass."""
        constant = self.loss.constant(self.shape, self.mean)
        return replace(self, baseline=self.loss.deviance(self.cells, constant, self._parameter, run))

    @property
    def mean(self) -> float:
        return self.totals.data / self.totals.weight

    @cached_property
    def columns(self) -> list[slice]:
        """Where each mode's factor lies."""
        return [slice(*pair) for pair in pairwise(accumulate(self.shape, initial=0))]

    @property
    def parameters(self) -> dict[str, float]:
        """What `GeneralisedLoss.score` needs."""
        if self.delta is not None:
            return {DELTA: self.delta, PERFECT: 0.0}
        return {PERFECT: self.totals.weight * self.loss.of_constant(self.mean) - self.baseline}

    def factors(self, joined: Values) -> list[Values]:
        return [joined[:, own] for own in self.columns]

    def evaluate(self, joined: Values, run: Run) -> tuple[float, Values]:
        """The value and the gradient, from one pass."""
        factors = self.factors(joined)
        value, parts = self.cells.sums(Formula(self.loss.name), self._parameter, factors, factors, run)
        gradient = np.concatenate(parts, 1, out=np.empty(joined.shape))
        if self.constraints.has_penalties:
            share, scale = (
                self.observed / prod(self.shape),
                self.loss.steepness(self.mean) * self.totals.weight / self.observed,
            )
            penalty, slopes = self.constraints.penalty(factors, sqrt(self.sum_of_squares), share)
            return value + scale * penalty, gradient + scale * np.concatenate(slopes, 1)
        return value, gradient

    def curvature(self, joined: Values, run: Run, *, in_pairs: bool) -> Values:
        """For each column of `joined`, the Hessian's entry for each pair of components, or only its diagonal."""
        products = self.factors(pair_products(joined[None], FLOAT64) if in_pairs else joined * joined)
        _, parts = self.cells.sums(Formula(self.loss.name, 2), self._parameter, self.factors(joined), products, run)
        return np.concatenate(parts, 1, out=np.empty((len(parts[0]), joined.shape[1])))

    def estimate(self, value: float) -> Estimate:
        """The share of the baseline that is left plays the part of the squared relative error."""
        scale = max(self.baseline, 1e3 * self.rounding) or 1.0
        return Estimate(max(0.0, value) / scale, self.rounding / scale) if value < np.inf else Estimate(np.inf, 0.0)

    @cached_property
    def rounding(self) -> float:
        """The noise in a value. Huber's loss is computed from the errors, but in the others large terms cancel."""
        if self.delta is not None:
            return _ROUNDING * sqrt(_ROUNDING) * self.baseline
        return _ROUNDING * self.totals.weight * self.mean**2 * self.loss.steepness(self.mean) if self.mean else 0.0

    @cached_property
    def _parameter(self) -> float:
        return self.loss.floor(self.totals) if self.delta is None else self.delta
