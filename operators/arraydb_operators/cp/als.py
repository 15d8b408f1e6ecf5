"""CP-ALS on a dimension tree (Kaya and Robert, 2018). The iterates are the textbook's, whatever the tree."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from arraydb_storage.values import Values

from ..chunked import ChunkedArray
from ..convergence import Estimate, Fitted, Stopping, Sweeps, converge, precisions
from ..run import Run
from ..tensor.tree import Node
from .model import CpModel
from .mttkrps import mttkrps


@dataclass(frozen=True)
class Als:
    tree: Node
    start: Callable[[ChunkedArray, Run], CpModel]
    stopping: Stopping

    def fit(self, array: ChunkedArray, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        fitted = Fitted(self.start(array, run), mode_order=self.tree.mode_order)
        sweeps = partial(als, array, sum_of_squares, self.tree, run)
        return converge(fitted, sweeps, precisions(array, sum_of_squares), self.stopping, run, "ALS")


def als(
    array: ChunkedArray, sum_of_squares: float, tree: Node, run: Run, start: CpModel, dtype: np.dtype[Any]
) -> Sweeps[CpModel]:
    """Yield the model after each sweep. Passes over the array run in `dtype`, and the small solves in float64."""
    factors = start.normalised().factors
    grams = [factor @ factor.T for factor in factors]
    multiplied = [factor.astype(dtype) for factor in factors]
    last = tree.mode_order[-1]
    ones = np.ones_like(grams[0])

    with closing(mttkrps(array, tree, multiplied, run)) as leaves:
        for mode, mttkrp in leaves:
            system = reduce(np.multiply, grams[:mode] + grams[mode + 1 :] or [ones])
            factor = solve(system, mttkrp)
            gram = factor @ factor.T
            weights = np.sqrt(gram.diagonal())
            scale = 1 / np.where(weights, weights, 1)[:, None]
            factors[mode], grams[mode] = factor * scale, gram * (scale * scale.T)
            multiplied[mode] = factors[mode].astype(dtype, copy=False)
            if mode == last:
                terms = gram * system
                residual = sum_of_squares - 2 * np.vdot(factor, mttkrp) + terms.sum()
                estimate = Estimate.of(
                    float(residual), sum_of_squares + float(np.abs(terms).sum()), sum_of_squares, dtype
                )
                yield CpModel(weights, factors), estimate


def solve(system: Values, right: Values) -> Values:
    """The least-norm solution of the normal equations, which are singular at a rank above the data's."""
    try:
        inverse = np.linalg.inv(system)
        # Each product on the diagonal tells how nearly its component is a mix of the others.
        if np.vdot(np.abs(inverse.diagonal()), system.diagonal()) < 1e6:
            return inverse @ right
    except np.linalg.LinAlgError:
        pass
    energies, vectors = np.linalg.eigh(system)
    vectors, energies = vectors[:, (kept := energies > 1e-14 * energies[-1])], energies[kept]
    solution: Values = vectors @ (vectors.T @ right / energies[:, None])
    return solution
