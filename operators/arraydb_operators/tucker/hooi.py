"""Higher-order orthogonal iteration on a dimension tree (Kaya and Robert, 2018)."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..arrays.chunked import Modes
from ..fitting.convergence import Estimate, Fit, Fitted, Stage, Stopping, Sweeps, converge, precisions
from ..kernels.subspaces.orthonormal import orthonormal
from ..runtime.run import Run
from ..tensors.dense.tensor import ONE_BLOCK_CELLS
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
    accelerated: bool = False
    """Whether updates may go past the textbook's, and the last sweep may end early."""

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[TuckerModel]:
        sweeps = partial(self._sweeps, tensor, sum_of_squares, run)
        stages = [Stage("HOOI", sweeps, dtype) for dtype in precisions(tensor, sum_of_squares)]
        fitted = converge(partial(self.start, tensor, sum_of_squares, run), TuckerModel, stages, self.stopping, run)
        return replace(fitted, mode_order=self.tree_for(fitted.model.core.shape).mode_order)

    def _sweeps(
        self, tensor: Tensor, sum_of_squares: float, run: Run, fitted: Fitted[TuckerModel], dtype: np.dtype[Any]
    ) -> Sweeps[TuckerModel]:
        """Yield the model after each sweep. The core of the start is not used."""
        tree, factors = self.tree_for(fitted.model.core.shape), list(fitted.model.factors)
        last, may_end_early = tree.mode_order[-1], self.accelerated and tensor.cells > ONE_BLOCK_CELLS
        order = (page for child in tree.children for page in tensor.ttm_pages(steps_to(child, factors, dtype), run))
        with run.reservation.declare(order, cyclic=True):
            while True:
                with closing(tensor.ttm_leaves(tree, factors, dtype, run)) as found:
                    for mode, leaf in found:
                        if mode not in self.kept:
                            best = leaf.leading_basis(mode, run, len(factors[mode]), guess=factors[mode])
                            excess = _excess(len(fitted.history)) if self.accelerated else 0
                            factors[mode] = _beyond(best, factors[mode], excess) if excess else best
                        if mode == last or may_end_early:
                            with leaf.ttm([(mode, factors[mode])], run) as computed:
                                core = computed.to_numpy(run)
                            estimate = estimate_of(core, sum_of_squares, dtype)
                            if (may_end_early and self._has_settled(fitted.state, mode, estimate.fit)) or mode == last:
                                yield TuckerModel(core, list(factors)), estimate

    def _has_settled(self, state: dict[str, float], mode: int, fit: float) -> bool:
        """Whether the fit has stopped changing since this mode's previous update.

        That spans a whole sweep too, so the passes that are left in the present one would only show the same.
        """
        key = f"fit after mode {mode} in stage {state['stage']}"
        before, state[key] = state.get(key, -1.0), fit
        return abs(fit - before) < self.stopping.tolerance(fit)


def orthonormal_start(factors: list[Values]) -> Fitted[TuckerModel]:
    """Bases that span the given rows."""
    bases = list(map(orthonormal, factors))
    return Fitted(TuckerModel(np.zeros(tuple(map(len, bases))), bases))


def _excess(sweeps_done: int) -> float:
    """The over-relaxation of an update. It should be larger the slower HOOI converges, as the sweeps so far show."""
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
