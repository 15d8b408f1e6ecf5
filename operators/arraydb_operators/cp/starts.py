"""Several starts, swept side by side, so that they share their passes over the array."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from ..arrays.chunked import Modes
from ..fitting.convergence import FLOAT64, Fit, Fitted, Stopping, Verdict
from ..fitting.search import equally_good
from ..runtime.run import Run
from ..tensors.dimension_tree import Node
from ..tensors.tensor import Tensor
from .als import Updates, als
from .model import CpModel
from .plain_starts import random_start

_CLOSE, _JOINED = 0.1, 0.99
"""A start this near the leader, as a share of its error and in congruence, is on its way to the same optimum."""


@dataclass(frozen=True)
class Starts:
    tree: Node
    rank: int
    count: int
    seed: int
    updates: Updates
    stopping: Stopping
    """For this stage alone. The best start is taken further afterwards."""
    together: int
    """How many fit in memory at once."""
    extra_bytes: int = 0
    informed: Fit[CpModel] | None = None
    """The first start. The others are random."""

    def __call__(self, array: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        first = self.informed(array, sum_of_squares, run) if self.informed else None
        if first and first.estimate.trusted and array.missing and self.count == 1:
            return first  # It has been swept already.
        known = [first.model] if first else []
        with run.phase("starts"):
            best = self.race(known, array, sum_of_squares, run.aside())
        return replace(best, lead_in=first.as_start().lead_in) if first and self.count == 1 else best

    def race(self, known: Sequence[CpModel], array: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        random, constraints = np.random.default_rng([self.seed, 1]), self.updates.constraints
        starts = [*known, *(random_start(array.shape, self.rank, random) for _ in range(self.count - len(known)))]
        if array.missing and 0 < len(known) < len(starts):  # Scattered cells may show only their level.
            starts[-1].factors = [1 + factor / 4 for factor in starts[-1].factors]
        for start in starts[1:]:
            for mode in constraints.fixed:
                start.factors[mode] = starts[0].factors[mode]
        starts = [rectified(start, constraints.nonnegative, drawn=at >= len(known)) for at, start in enumerate(starts)]
        if len(starts) == 1:
            return Fitted(starts[0])
        with run.host.reservation.hold(self.extra_bytes, "the starts"):
            groups = (starts[at : at + self.together] for at in range(0, len(starts), self.together))
            return best_of([fitted for group in groups for fitted in self.sweep(group, array, sum_of_squares, run)])

    def sweep(self, starts: Sequence[CpModel], array: Tensor, sum_of_squares: float, run: Run) -> list[Fitted[CpModel]]:
        """Until each has settled, or has joined a better one. Each is given back at its best."""
        racing = fits = [Fitted(start) for start in starts]
        while racing:
            racing = self._until_some_leave(racing, fits, array, sum_of_squares, run)
        return fits

    def _until_some_leave(
        self,
        racing: list[Fitted[CpModel]],
        fits: list[Fitted[CpModel]],
        array: Tensor,
        sum_of_squares: float,
        run: Run,
    ) -> list[Fitted[CpModel]]:
        """Those that must go on. They lose their momentum, so they wait until it halves the work."""
        starts = [each.model for each in racing]
        with closing(als(array, sum_of_squares, self.tree, run, starts, FLOAT64, self.updates)) as sweeps:
            for found in sweeps:
                done = len(racing[0].history) + 1
                for fitted, model, estimate, overshot in zip(racing, *found, strict=True):
                    change, tol = estimate.fit - fitted.estimate.fit, self.stopping.tolerance(estimate.fit)
                    fitted.converged = done > 1 and not overshot and abs(change) < max(tol, estimate.resolution)
                    if change > 0 or done == 1:
                        fitted.model, fitted.estimate = model, estimate
                    fitted.history.append(fitted.estimate.fit)
                leader = max(fits, key=lambda each: each.estimate.fit)
                run.check()
                run.report("Starts", done, self.stopping.max_iter, f"fit ~{leader.estimate.fit:.6f}")
                if done >= self.stopping.max_iter:
                    return []
                left = [
                    each for each in racing if not (each.converged or (leader.converged and _has_joined(each, leader)))
                ]
                if not left or (2 * len(left) <= len(racing) and array.missing):
                    return left
        raise AssertionError


def _has_joined(start: Fitted[CpModel], leader: Fitted[CpModel]) -> bool:
    close = leader.estimate.fit - start.estimate.fit < _CLOSE * (1 - leader.estimate.fit)
    return close and leader.model.agrees_with(start.model, _JOINED)


def best_of(fits: Sequence[Fitted[CpModel]]) -> Fitted[CpModel]:
    """With the others as its rivals."""
    best, *rivals = sorted(fits, key=lambda each: each.estimate.at_worst)
    agreed = 1 + sum(best.model.agrees_with(each.model) for each in rivals)
    is_repeated = any(equally_good(best, each) or _has_joined(each, best) for each in rivals)
    verdict = Verdict.PLAUSIBLE if is_repeated else Verdict.OPEN
    return replace(best.as_start(), starts=len(fits), agreed=agreed, rivals=rivals, verdict=verdict)


def rectified(model: CpModel, nonnegative: Modes, *, drawn: bool = False) -> CpModel:
    """With unit components, and none below 0 in some modes. Each is first turned to be mostly positive."""
    factors = list(model.factors)
    for mode in nonnegative:
        turned = factors[mode] * np.where(np.vecdot(factors[mode], np.abs(factors[mode])) < 0, -1, 1)[:, None]
        factors[mode] = np.abs(turned) if drawn else np.maximum(turned, 0)
    return CpModel(np.abs(model.weights) if nonnegative else model.weights, factors).normalised()
