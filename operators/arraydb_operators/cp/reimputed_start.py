"""A second start for a tensor with holes, for when ALS converges slowly from the first.

Filling holes with a constant adds noise as strong as the signal, which hides the weak directions of collinear
components. Filling them from a rough model adds noise only as strong as its residual.
"""

from dataclasses import dataclass, replace

from ..fitting.convergence import Fit, Fitted, Stopping, fixed
from ..runtime.run import Run
from ..tensors.tensor import Tensor
from .als import Als
from .model import CpModel
from .starts import rectified

_TRIAL = Stopping(1e-5, 3)


@dataclass(frozen=True)
class Reimputed:
    rough: Als
    """A few sweeps from the first start, which give the rough model."""
    start: Fit[CpModel]
    """The start to compute from the tensor once its holes are filled."""

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        with run.phase("impute"):
            first = replace(self.rough, stopping=_TRIAL)(tensor, sum_of_squares, run.aside())
            if first.converged:
                return first.as_start()
            with tensor.imputed(first.model, run) as imputed:
                whole = self.start(imputed, imputed.squared_norm(run), run.aside())
            model = rectified(whole.model, self.rough.updates.constraints.nonnegative)
            start = fixed(Fitted(model, lead_in=first.as_start().lead_in + whole.lead_in))
            second = replace(self.rough, start=start, stopping=Stopping(0, 1))(tensor, sum_of_squares, run.aside())
        return max(first, second, key=lambda each: each.estimate.fit).as_start()
