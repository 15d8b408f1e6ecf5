"""CP-ALS on a dimension tree (Kaya and Robert, 2018). The iterates are the textbook's, whatever the tree."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..chunked import ChunkedArray
from ..convergence import Estimate, Fit, Fitted, Stage, Stopping, Sweeps, converge, precisions
from ..run import Run
from ..tensor.tree import Node
from .model import CpModel
from .mttkrps import mttkrps
from .normal_equations import others, solve


@dataclass(frozen=True)
class Als:
    tree: Node
    start: Fit[CpModel]
    stopping: Stopping

    def __call__(self, array: ChunkedArray, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        stages = self.stages(array, sum_of_squares, run)
        fitted = converge(partial(self.start, array, sum_of_squares, run), CpModel, stages, self.stopping, run)
        return replace(fitted, mode_order=self.tree.mode_order)

    def stages(self, array: ChunkedArray, sum_of_squares: float, run: Run) -> list[Stage[CpModel]]:
        sweeps = partial(als, array, sum_of_squares, self.tree, run)
        return [Stage("ALS", sweeps, dtype, self.tree.sweeps) for dtype in precisions(array, sum_of_squares)]


def als(
    array: ChunkedArray, sum_of_squares: float, tree: Node, run: Run, start: Fitted[CpModel], dtype: np.dtype[Any]
) -> Sweeps[CpModel]:
    """Yield the model after each sweep. Passes over the array run in `dtype`, and the small solves in float64."""
    factors = list((start.model if start.is_swept else start.model.normalised()).factors)
    grams = [factor @ factor.T for factor in factors]
    multiplied = [run.device.put(factor, dtype) for factor in factors]
    last = tree.mode_order[-1]

    with closing(mttkrps(array, tree, multiplied, run)) as leaves:
        for mode, mttkrp in leaves:
            system = others(grams, mode)
            factor = solve(system, mttkrp)
            weights = np.sqrt(np.vecdot(factor, factor))
            factors[mode] = unit = factor / np.where(weights, weights, 1)[:, None]
            grams[mode] = unit @ unit.T
            multiplied[mode] = run.device.put(unit, dtype)
            if mode == last:
                terms = grams[mode] * system * weights * weights[:, None]
                residual = sum_of_squares - 2 * np.vdot(factor, mttkrp) + terms.sum()
                estimate = Estimate.of(
                    float(residual), sum_of_squares + float(np.abs(terms).sum()), sum_of_squares, dtype
                )
                yield CpModel(weights, factors), estimate
