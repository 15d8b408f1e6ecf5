"""Recognising a fit whose rank is too high for the data.

Its surplus components fit noise, and every start fits other noise. So no restart would confirm it, or better it.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ..fitting.convergence import Fit, Fitted
from ..runtime.run import Run
from ..tensors.tensor import Tensor
from .model import CpModel
from .pruning import least_loss

_MOST_GAIN = 0.1
"""On a tiny array, noise alone may explain more of the squared error than this, but so may a real component."""


@dataclass(frozen=True)
class SurplusRank:
    """Whether some component explains no more than noise would, and further components would not either.

    The first alone may also hold in a poor optimum, where two components share what one could explain.
    """

    extended: Callable[[Fitted[CpModel]], Fit[CpModel]]
    """A few sweeps from a fit with random components added."""
    noise_share: float
    """The most of the squared error that a component removes by fitting noise."""
    extra_bytes: int

    def __call__(self, fitted: Fitted[CpModel], tensor: Tensor, sum_of_squares: float, run: Run) -> bool:
        error, model = fitted.estimate.squared_error, fitted.model.normalised()
        if not tensor.observed_share * least_loss(model) ** 2 < self.noise_share * error * sum_of_squares:
            return False
        with run.host.reservation.hold(self.extra_bytes, "the spare components"):
            wide = self.extended(Fitted(model, fitted.estimate))(tensor, sum_of_squares, run)
        # The surplus components go on fitting noise meanwhile, which may be worth one more.
        allowed = min(_MOST_GAIN, (wide.model.rank - model.rank + 1) * self.noise_share)
        return wide.model.rank > model.rank and abs(wide.estimate.squared_error - error) < allowed * error
