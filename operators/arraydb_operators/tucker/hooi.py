"""Higher-order orthogonal iteration on a dimension tree (Kaya and Robert, 2018)."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, repeat
from typing import Any

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..arrays.chunked import Modes
from ..fitting.convergence import Estimate, Fit, Fitted, Stage, Stopping, Sweeps, converge, precisions
from ..kernels.orthonormal import orthonormal
from ..runtime.run import Run
from ..tensors.dimension_tree import Node
from ..tensors.tensor import Tensor, steps_to
from .model import TuckerModel


@dataclass(frozen=True)
class Hooi:
    tree_for: Callable[[Shape], Node]
    """Gives the tree for some ranks, which the start may choose."""
    start: Fit[TuckerModel]
    stopping: Stopping
    kept: Modes = ()
    """These bases stay as in the start."""
    overrelaxed: bool = False
    """Whether updates go past the textbook's once two sweeps have not sufficed, which saves up to half the sweeps."""

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[TuckerModel]:
        def sweeps(start: Fitted[TuckerModel], dtype: np.dtype[Any]) -> Sweeps[TuckerModel]:
            tree = self.tree_for(start.model.core.shape)
            excesses = map(_excess, count(len(start.history))) if self.overrelaxed else repeat(0.0)
            return hooi(tensor, sum_of_squares, tree, run, start.model, dtype, self.kept, excesses)

        stages = [Stage("HOOI", sweeps, dtype) for dtype in precisions(tensor, sum_of_squares)]
        fitted = converge(partial(self.start, tensor, sum_of_squares, run), TuckerModel, stages, self.stopping, run)
        return replace(fitted, mode_order=self.tree_for(fitted.model.core.shape).mode_order)


def orthonormal_start(factors: list[Values]) -> Fitted[TuckerModel]:
    """Bases that span the given rows."""
    bases = list(map(orthonormal, factors))
    return Fitted(TuckerModel(np.zeros(tuple(map(len, bases))), bases))


def hooi(
    tensor: Tensor,
    sum_of_squares: float,
    tree: Node,
    run: Run,
    start: TuckerModel,
    dtype: np.dtype[Any],
    kept: Modes,
    excesses: Iterator[float],
) -> Sweeps[TuckerModel]:
    """Yield the model after each sweep. The start's core is not used. `excesses` has each sweep's over-relaxation."""
    factors, last, excess = list(start.factors), tree.mode_order[-1], next(excesses)
    order = (page for child in tree.children for page in tensor.ttm_pages(steps_to(child, factors, dtype), run))
    with run.reservation.declare(order, cyclic=True):
        while True:
            with closing(tensor.ttm_leaves(tree, factors, dtype, run)) as found:
                for mode, leaf in found:
                    if mode not in kept:
                        best = leaf.leading_basis(mode, run, len(factors[mode]), guess=factors[mode])
                        factors[mode] = _beyond(best, factors[mode], excess) if excess else best
                    if mode == last:
                        with leaf.ttm([(mode, factors[mode])], run) as computed:
                            core = computed.to_numpy(run)
                        yield TuckerModel(core, list(factors)), estimate_of(core, sum_of_squares, dtype)
                        excess = next(excesses)


def _excess(sweeps_done: int) -> float:
    """The slower HOOI converges, the larger the best excess is, and the sweeps so far show how slow it is."""
    return 0.0 if sweeps_done < 2 else min(0.7, sweeps_done / (sweeps_done + 8))


def _beyond(best: Values, old: Values, excess: float) -> Values:
    """The subspace that lies past the best one, as seen from the old one, by about `excess` times their distance.

    Its principal angles to the best are smaller than the old one's, in the same planes, so the fit never falls.
    """
    return orthonormal((1 + excess) * best - (excess * (best @ old.T)) @ old)


def estimate_of(core: Values, sum_of_squares: float, dtype: np.dtype[Any]) -> Estimate:
    """With orthonormal factors, the residual is what the core lacks of the array's squared norm."""
    cells = core.ravel("K").astype(np.float64, copy=False)
    return Estimate.of(sum_of_squares - float(cells @ cells), 2 * sum_of_squares, sum_of_squares, dtype)
