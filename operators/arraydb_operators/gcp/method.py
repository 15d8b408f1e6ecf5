"""The whole method of generalised CP: a first start, L-BFGS, restarts if the result is in doubt, and Huber's delta."""

from dataclasses import dataclass, replace
from functools import partial
from math import log

import numpy as np

from ..cp.model import CpModel
from ..fitting.constraints import Constraints
from ..fitting.convergence import Estimate, Fit, Fitted, Stopping, Verdict
from ..fitting.restarts import Search
from ..fitting.starts import best_of
from ..runtime.run import Run
from ..tensors.approximation import values_at
from ..tensors.loss_pass import Sample
from ..tensors.tensor import Tensor
from .descent import Descent
from .losses import GeneralisedLoss
from .multiplicative import maximised
from .objective import Objective
from .starts import allowed_start, is_clear, overfactored_start, random_start, rescaled

_EQUALLY_GOOD = 2e-5
_QUICK_STEPS = 20
"""A fit that takes more steps has shown that the data hardly settle its components, so it may have other optima."""
_FEWEST_RESTARTS, _MOST_RESTARTS, _RESTARTS_NANOSECONDS, _RESTART_PASSES = 1, 15, 20e9, 150
_DELTA_PER_MEDIAN = 1.345 * 1.4826
"""Huber's choice of 1.345 standard deviations, which loses 5% of the efficiency if the noise is normal."""
_SAMPLED_CELLS, _DELTA_ROUNDS = 50_000, 10
_REFITTED = ("model", "estimate", "history", "converged", "parameters")


@dataclass(frozen=True)
class GeneralisedCp:
    loss: GeneralisedLoss
    rank: int
    constraints: Constraints
    stopping: Stopping
    seed: int
    starts: int | None
    searches: bool
    """Whether a fit that is in doubt is restarted."""
    given: Fit[CpModel] | None
    """The first start, if the user gave one."""
    least_squares: Fit[CpModel] | None
    """A Gaussian fit, which is the first start on a dense tensor. Without it, that start is random."""
    delta: float | None = None
    """Huber's, unless it is to be estimated."""

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        with tensor.loss_pass(tensor.weights, run) as cells:
            totals = cells.totals(self.loss.domain, run)
            objective = Objective(
                cells, tensor.shape, self.loss, self.constraints, totals, sum_of_squares, tensor.observed, self.delta
            )
            if not sum_of_squares:
                return self._of_zeros(tensor, objective, run)
            informed = self.given or (None if cells.is_listed else self.least_squares)
            known = informed(tensor, sum_of_squares, run.aside()) if informed else None
            if self.delta is not None or not self.loss.has_delta:
                return self._search(objective.measured(run), known, tensor, run)
            return self._with_robust_delta(objective, known, tensor, run)

    def _of_zeros(self, tensor: Tensor, objective: Objective, run: Run) -> Fitted[CpModel]:
        """No deviance is lower than that of a model of zeros."""
        objective = replace(objective, delta=self.delta or 1.0) if self.loss.has_delta else objective
        factors = [np.ones((self.rank, side)) for side in tensor.shape]
        model = self.given(tensor, 0.0, run.aside()).model if self.given else CpModel(np.ones(self.rank), factors)
        model = CpModel(np.zeros(self.rank), model.normalised().factors)
        return Fitted(model, Estimate(0.0, 0.0), converged=True, parameters=objective.parameters)

    def _search(self, objective: Objective, known: Fitted[CpModel] | None, tensor: Tensor, run: Run) -> Fitted[CpModel]:
        descend = Descent(objective, self.stopping)

        def start(number: int, is_wide: bool, run: Run) -> Fitted[CpModel]:
            if known and not number:
                model, lead_in = self._adapted(known.model, objective), known.as_start().lead_in
                return Fitted(maximised(objective, model, run)[0], lead_in=lead_in)
            if is_wide and self.least_squares and not self.given:
                return overfactored_start(objective, self.rank, [self.seed, number], run)
            model = random_start(objective, self.rank, [self.seed, number], known.model if known else None)
            return Fitted(maximised(objective, model, run)[0])

        def from_start(number: int, *, is_easy: bool = False) -> Fit[CpModel]:
            """Spare components keep a clear one from being missed. Among unclear ones, they favour the same optimum."""
            is_wide = is_easy or number < 2 or number % 3 == 0
            return lambda tensor, squares, run: descend(partial(start, number, is_wide, run), run)

        def first(tensor: Tensor, squares: float, run: Run) -> Fitted[CpModel]:
            if (self.starts or 1) > 1:
                fits = (from_start(number)(tensor, squares, run.aside()) for number in range(self.starts or 1))
                return descend(lambda: best_of(fits, confirms=_is_as_good), run)
            fitted = from_start(0)(tensor, squares, run)
            is_quick = self.searches and known and len(fitted.history) <= _QUICK_STEPS
            is_trusted = is_quick and is_clear(fitted, objective, run)
            return replace(fitted, verdict=Verdict.PLAUSIBLE) if is_trusted else fitted

        def restart(best: Fitted[CpModel], number: int) -> Fit[CpModel]:
            return from_start((self.starts or 1) + number, is_easy=len(best.history) <= _QUICK_STEPS)

        if not self.searches:
            return first(tensor, objective.sum_of_squares, run)
        affordable = int(_RESTARTS_NANOSECONDS / _RESTART_PASSES / objective.cells.nanoseconds(self.rank))
        most = max(_FEWEST_RESTARTS, min(_MOST_RESTARTS, affordable))
        search = Search(
            first,
            restart,
            lambda: most,
            0,
            self.starts,
            margin=_EQUALLY_GOOD,
            finds_needed=_finds_needed,
            loss=self.loss,
        )
        return search(tensor, objective.sum_of_squares, run)

    def _adapted(self, model: CpModel, objective: Objective) -> CpModel:
        """Given factors come without their scale. Only the odds differ in size from a Gaussian model."""
        model = allowed_start(model, objective)
        return rescaled(model, objective) if self.given or not self.loss.is_linear else model

    def _with_robust_delta(
        self, objective: Objective, known: Fitted[CpModel] | None, tensor: Tensor, run: Run
    ) -> Fitted[CpModel]:
        """Fit, measure the residuals and fit again, until their scale stays the same."""
        share = tensor.observed / objective.cells.visited
        count = int(min(_SAMPLED_CELLS / share, run.chunk_cells))
        sample = objective.cells.sample(count, np.random.default_rng([self.seed, 5]), run)
        least = 1e-9 * (objective.sum_of_squares / tensor.observed) ** 0.5
        guesses = [None, known.model] if known and not self.given else [None]
        delta = max(least, min(_robust_delta(sample, each, run) for each in guesses))
        fitted = self._search(replace(objective, delta=delta).measured(run), known, tensor, run)
        for _ in range(_DELTA_ROUNDS if self.stopping.tol else 0):
            before, delta = delta, max(least, _robust_delta(sample, fitted.model, run))
            if (change := abs(log(delta / before))) < 0.05:
                break
            own = replace(objective, delta=delta).measured(run)
            if change > 1 and self.searches:  # Under so different a loss, another optimum may be the best.
                fitted = self._search(own, fitted, tensor, run.aside())
            else:
                refit = Descent(own, self.stopping)(partial(Fitted, fitted.model), run.aside())
                fitted = replace(fitted.as_start(), **{name: getattr(refit, name) for name in _REFITTED})
        for rival in fitted.rivals:
            rival.parameters = fitted.parameters
        return fitted


def _finds_needed(first: Fitted[CpModel]) -> int:
    return 2 if len(first.history) <= _QUICK_STEPS else 4


def _is_as_good(best: Fitted[CpModel], rival: Fitted[CpModel]) -> bool:
    return rival.estimate.squared_error <= best.estimate.at_worst * (1 + 2 * _EQUALLY_GOOD)


def _robust_delta(sample: Sample, model: CpModel | None, run: Run) -> float:
    """If most cells are fitted exactly, as zeros may be, the median says nothing, and a part of the mean is taken."""
    errors = np.abs(sample.values - values_at(model, sample.positions, run) if model else sample.values)
    return _DELTA_PER_MEDIAN * max(float(np.median(errors)), 1e-3 * float(errors.mean())) if len(errors) else 0.0
