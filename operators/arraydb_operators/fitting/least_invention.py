"""Among the models that are equally good on the observed cells, find the one that invents least in the holes.

Where a component is hardly observed, least squares may give it a large peak for a negligible gain. A penalty on the
model's size removes the peak. It is then lowered for as long as the peak stays away, so that little fit is given up.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic

from ..runtime.run import Run
from ..tensors.tensor import Tensor
from .convergence import Fit, Fitted, M, Stopping, fixed
from .invention import gain_from_noise

_FIRST_SHRINKAGE, _STEPS, _SWEEPS = 1e-3, 7, 150
_NEGLIGIBLE_LOSS, _LEAST_LOSS = 2e-5, 1e-7
"""The fit that is not worth winning back, and the fit that may be given up even where there is no noise."""
_NOTICEABLY_SMALLER, _MUCH_SMALLER = 0.995, 0.97
"""The norm, as a share of the least-squares model's, that is worth a negligible loss, and one that noise explains."""
_RETURNING = 1.002
"""If a weaker penalty lets the norm grow by more than this factor, a peak is coming back."""


@dataclass(frozen=True)
class LeastInvention(Generic[M]):
    fit: Fit[M]
    may_invent: Callable[[M, Tensor, Run], bool]
    penalised: Callable[[Fit[M], Stopping, float], Fit[M]]
    """Goes on from a start, with a penalty of the given strength."""

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[M]:
        best = self.fit(tensor, sum_of_squares, run)
        if not self.may_invent(best.model, tensor, run):
            return best
        # A peak fits noise in several slices at once, each of which is worth about one component.
        allowed = max(_LEAST_LOSS, 4 * gain_from_noise(tensor) * (1 - best.estimate.fit))
        chosen, shrunk, shrinkage = best, Fitted(best.model), _FIRST_SHRINKAGE
        largest, wanted = _NOTICEABLY_SMALLER * best.model.norm, min(allowed, _NEGLIGIBLE_LOSS)
        with run.phase("shrinkage"):
            for _ in range(_STEPS):
                stopping = Stopping(max(shrinkage / 1e4, wanted / 100), _SWEEPS)
                shrunk = self.penalised(fixed(shrunk), stopping, shrinkage)(tensor, sum_of_squares, run.aside())
                if (norm := shrunk.model.norm) > largest:
                    break
                loss = best.estimate.fit - shrunk.estimate.fit
                if loss <= (allowed if norm < _MUCH_SMALLER * best.model.norm else wanted):
                    history, largest = best.history + shrunk.history, min(largest, norm * _RETURNING)
                    chosen = replace(best, model=shrunk.model, estimate=shrunk.estimate, history=history)
                if loss <= wanted:
                    break
                shrinkage /= 10 if chosen is best and loss > 10 * wanted else 3
        return chosen
