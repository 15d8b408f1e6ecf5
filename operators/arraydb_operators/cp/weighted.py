"""CP under a weighted squared error, by the methods for a tensor with holes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np

from ..fitting.convergence import UNKNOWN, Estimate, Fit, Fitted
from ..runtime.run import Run
from ..tensors.tensor import Tensor
from .als import estimated
from .model import CpModel


@dataclass(frozen=True)
class Weighted:
    apply_weights: Callable[[Tensor, float, Run], AbstractContextManager[tuple[Tensor, float]]]
    """Gives a tensor whose normal equations are weighted, and the mean weight by which the weights were divided."""
    method_for: Callable[[float, Run], Fit[CpModel]]
    """Takes the share of the cells that would say as much as these do, if their weights were equal."""

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        assert tensor.weights
        with self.apply_weights(tensor, sum_of_squares, run) as (weighted, mean_weight):
            squares = weighted.squared_norm(run)
            share = tensor.observed_share * tensor.weights.evenness(run)
            best = self.method_for(share, run)(weighted, squares, run)
            (estimate,) = estimated(weighted, squares, [best.model.astype(np.float64)], run)

        def scored(fitted: Fitted[CpModel], own: Estimate) -> Fitted[CpModel]:
            """The estimate is of the weighted error, so it says nothing of the fit."""
            return replace(
                fitted, estimate=UNKNOWN, parameters={"objective": own.squared_error * squares * mean_weight}
            )

        return replace(scored(best, estimate), rivals=[scored(each, each.estimate.unpenalised) for each in best.rivals])
