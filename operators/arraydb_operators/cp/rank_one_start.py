"""A start for rank 1, where a sweep is so cheap that compressing first would cost more than it saves."""

from dataclasses import dataclass, replace

import numpy as np

from ..fitting.convergence import Fit, Fitted, Stopping, Verdict, fixed
from ..runtime.run import Run
from ..tensors.dimension_tree import Node
from ..tensors.tensor import Tensor
from .als import Als
from .model import CpModel


@dataclass(frozen=True)
class Dominant:
    """Accept a component that is larger than its residual, since no other can beat it. Otherwise use `careful`."""

    tree: Node
    seed: int
    careful: Fit[CpModel]

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        random = np.random.default_rng(self.seed)
        # The dominant component of measured data usually has one sign. The random part finds it where it has not.
        fitted = Fitted(CpModel(np.ones(1), [2 + random.random((1, side)) for side in tensor.shape]))
        for _ in range(2):
            swept = Als(self.tree, fixed(fitted), Stopping(0, 1))(tensor, sum_of_squares, run.aside())
            fitted = Fitted(swept.model, swept.estimate, lead_in=swept.as_start().lead_in)
            if fitted.estimate.squared_error < 1 / 2:
                return replace(fitted, verdict=Verdict.CONFIRMED)
        return self.careful(tensor, sum_of_squares, run)
