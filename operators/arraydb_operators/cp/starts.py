"""Several starts for CP, swept side by side so that they share their passes over the tensor."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from math import inf

import numpy as np

from ..arrays.chunked import Modes
from ..fitting.constraints import NON_NEGATIVE
from ..fitting.convergence import FLOAT64, Fit, Fitted, Stopping, Verdict, fixed
from ..fitting.starts import SharedSweeps, best_of, in_groups, side_by_side
from ..runtime.run import Run
from ..tensors.dimension_tree import Node
from ..tensors.tensor import Tensor
from .als import Als, Updates, als
from .model import CpModel
from .orientation import oriented
from .plain_starts import random_start
from .pruning import least_loss

_TRIAL_SWEEPS = 10
"""An informed start that needs no correcting converges within this many sweeps."""
_RELAXED_SWEEPS = 8
"""A random start has this many sweeps before it meets the penalties, and the constraints on its shape."""


@dataclass(frozen=True)
class Starts:
    tree: Node
    rank: int
    count: int
    seed: int
    updates: Updates
    stopping: Stopping
    """When to stop sweeping the starts. The best one is fitted further afterwards."""
    together: int
    """How many fit in memory at once."""
    extra_bytes: int = 0
    informed: Fit[CpModel] | None = None
    """The first start. The others are random."""
    is_optional: bool = False
    """Whether the starts were not asked for, so that they may end as soon as the best is clear."""

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        first = self.informed(tensor, sum_of_squares, run) if self.informed else None
        if first and first.estimate.trusted and tensor.missing and self.count == 1:
            return first  # It has been swept already.
        known = [first.model] if first else []
        with run.phase("starts"):
            best = self.race(known, tensor, sum_of_squares, run.aside())
        if not self.stopping.tol:  # An exact number of sweeps was asked for, and these are among them.
            return replace(best, history=best.lead_in, lead_in=[], state={"sweeps": len(best.lead_in)})
        return replace(best, lead_in=first.as_start().lead_in) if first and self.count == 1 else best

    def race(self, known: Sequence[CpModel], tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        known = [oriented(each, self.updates.constraints) for each in known]
        if self.is_optional and known and self.count > 1:
            first = fixed(Fitted(rectified(known[0], self.updates.constraints.nonnegative)))
            trial = replace(self.stopping, max_iter=min(_TRIAL_SWEEPS, self.stopping.max_iter))
            tried = Als(self.tree, first, trial, updates=self.updates)(tensor, sum_of_squares, run)
            if tried.converged and is_clear(tried, sum_of_squares / tensor.observed_share):
                return replace(tried.as_start(), verdict=Verdict.PLAUSIBLE)
            known = [tried.model, *known[1:]]
        random, constraints = np.random.default_rng([self.seed, 1]), self.updates.constraints
        starts = [*known, *(random_start(tensor.shape, self.rank, random) for _ in range(self.count - len(known)))]
        # Scattered cells may reveal only their mean, so one start is nearly constant.
        if tensor.missing and 0 < len(known) < len(starts):
            starts[-1].factors = [1 + factor / 4 for factor in starts[-1].factors]
        for start in starts[1:]:
            for mode in constraints.fixed:
                start.factors[mode] = starts[0].factors[mode]
        starts = [rectified(start, constraints.nonnegative, drawn=at >= len(known)) for at, start in enumerate(starts)]
        if len(starts) == 1:
            return Fitted(starts[0])

        def sweeps_from(models: list[CpModel]) -> SharedSweeps[CpModel]:
            return als(tensor, sum_of_squares, self.tree, run, models, FLOAT64, self.updates)

        enough = max(2, (len(starts) + 1) // 2) if self.is_optional else inf
        # Only with holes does each start add much to the cost of a sweep.
        sweep = partial(
            side_by_side,
            sweeps_from=sweeps_from,
            stopping=self.stopping,
            run=run,
            regroups=tensor.missing > 0,
            enough=enough,
        )
        with run.host.reservation.hold(self.extra_bytes, "the starts"):
            if not constraints.is_relaxed:
                relax = partial(self._relaxed, tensor, sum_of_squares, run)
                starts[len(known) :] = [each.model for each in in_groups(starts[len(known) :], self.together, relax)]
            return best_of(in_groups(starts, self.together, sweep))

    def _relaxed(self, tensor: Tensor, sum_of_squares: float, run: Run, starts: list[CpModel]) -> list[Fitted[CpModel]]:
        constraints = self.updates.constraints
        updates = replace(self.updates, constraints=constraints.relaxed)
        with closing(als(tensor, sum_of_squares, self.tree, run, starts, FLOAT64, updates)) as sweeps:
            for found in islice(sweeps, _RELAXED_SWEEPS):
                starts = found[0]
                run.check()
        return [Fitted(oriented(each, constraints)) for each in starts]


def is_clear(fitted: Fitted[CpModel], sum_of_squares: float) -> bool:
    """Whether no components cancel, and each adds far more than the model leaves out of an array of this norm."""
    model, residual = fitted.model, fitted.estimate.unpenalised.at_worst * sum_of_squares
    return model.magnitude**2 < 4 * sum_of_squares and 4 * residual < least_loss(model) ** 2


def rectified(model: CpModel, nonnegative: Modes, *, drawn: bool = False) -> CpModel:
    """A start near `model` that has unit components, and no negative entry in some modes."""
    factors = list(model.factors)
    for mode in nonnegative:
        factors[mode] = NON_NEGATIVE.start_from(factors[mode], is_random=drawn)
    return CpModel(np.abs(model.weights) if nonnegative else model.weights, factors).normalised()
