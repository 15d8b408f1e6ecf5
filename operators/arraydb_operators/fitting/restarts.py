"""Restarts in search of the best fit. A fit that cannot be trusted is restarted until a restart confirms it.

Every method finds only a local optimum. On an easy problem that is clearly the best one, and no restart is made.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import sqrt
from typing import Any, Generic

from ..runtime.run import Run
from ..tensors.tensor import Tensor
from .convergence import Fit, Fitted, M, Verdict
from .invention import OUTSIZED, gain_from_noise
from .losses import SQUARED_ERROR, Loss

EXACT = 1e-6
"""No other fit can be noticeably better than one whose relative error is below this."""
TRUSTED_SWEEPS = 30
"""An informed start that needs more sweeps than this has shown the problem to be hard."""
_EQUALLY_GOOD = 1e-3
"""Two errors that differ by less than this share count as the same."""


@dataclass(frozen=True)
class Search(Generic[M]):
    first: Fit[M]
    restart: Callable[[Fitted[M], int], Fit[M]]
    """Takes the best fit so far and the number of the restart. It costs more than `first`, and fails less often."""
    most_restarts: Callable[[], int]
    trusted_sweeps: float
    """A lone start is trusted if it converges to a sound model within this many sweeps."""
    asked_starts: int | None = None
    """If the number of starts is given, each restart takes the place of the worst of them."""
    is_hard: bool = False
    """Whether ordinary starts are known to fail, and even to agree on a poor fit. Only restarts then count."""
    leaves_only_noise: Callable[[Fitted[M], Tensor, float, Run], bool] = lambda *_: False
    """A check that costs far less than a restart."""
    margin: float = _EQUALLY_GOOD
    finds_needed: Callable[[Fitted[M]], int] = lambda first: 2
    """How many times the best fit must be found, given the first fit."""
    loss: Loss = SQUARED_ERROR

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[M]:
        best = self.first(tensor, sum_of_squares, run)
        if best.verdict in (Verdict.CONFIRMED, Verdict.DOUBTFUL):  # It was searched for on a compression.
            return best
        if _error(best) < EXACT or self._is_trusted(best, tensor):
            return replace(best, verdict=Verdict.CONFIRMED)
        is_ordinary = not (self.is_hard or self._is_outsized(best, tensor))
        if is_ordinary and self.leaves_only_noise(best, tensor, sum_of_squares, run.aside()):
            return replace(best, verdict=Verdict.CONFIRMED)
        times_found, needed = 0 if self.is_hard else 1, self.finds_needed(best)
        with run.phase("restarts") as stats:
            for number in range(self.most_restarts()):
                found = self.restart(best, number)(tensor, sum_of_squares, run.aside())
                is_wild = self._is_outsized(best, tensor) and self._is_outsized(found, tensor)
                if equally_good(best, found, max(self.margin, gain_from_noise(tensor))):
                    times_found += not is_wild
                elif _error(found) < _error(best):
                    times_found = 1
                best, stats["count"] = self._better(best, found), number + 1
                if times_found == needed or _error(best) < EXACT:
                    return replace(best, verdict=Verdict.CONFIRMED)
        return replace(best, verdict=Verdict.DOUBTFUL)

    def _is_trusted(self, fitted: Fitted[M], tensor: Tensor) -> bool:
        if self.is_hard or self._is_outsized(fitted, tensor):
            return False
        if fitted.verdict == Verdict.PLAUSIBLE:
            return True
        if fitted.starts > 1 or not fitted.converged or len(fitted.history) > self.trusted_sweeps:
            return False
        return not fitted.model.is_degenerate

    def _is_outsized(self, fitted: Fitted[M], tensor: Tensor) -> bool:
        return tensor.relative_size(self.loss.mean_of(fitted.model)) > OUTSIZED

    def _better(self, best: Fitted[M], found: Fitted[M]) -> Fitted[M]:
        """Return the better of the two, with the other among its rivals."""
        starts, is_same = self.asked_starts or best.starts + 1, best.model.agrees_with(found.model)
        winner, loser = (found, best) if found.estimate.at_worst < best.estimate.at_worst else (best, found)
        rivals: list[Fitted[Any]] = [*best.rivals, replace(loser, rivals=[])]
        rivals.sort(key=_error)
        agreed = best.agreed + 1 if is_same else winner.agreed
        return replace(winner, starts=starts, agreed=min(agreed, starts), rivals=rivals[: starts - 1])


def _error(fitted: Fitted[M]) -> float:
    return sqrt(fitted.estimate.at_worst)


def equally_good(first: Fitted[M], second: Fitted[M], margin: float = _EQUALLY_GOOD) -> bool:
    low, high = sorted([_error(first), _error(second)])
    return high - low < margin * low + EXACT
