"""Phase 1 of 2PCP: fit a CP model to each block, and store its factors (the sub-factors) in the units."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from arraydb_storage.grid import Key, Shape
from arraydb_storage.schema.values import Values

from ..cp.model import CpModel
from ..fitting.convergence import Fit
from ..kernels.least_squares import others
from ..runtime.run import Run
from ..tensors.tensor import BlockJob, Tensor
from .data_units import Units


@dataclass(frozen=True)
class PhaseOne:
    method_for: Callable[[Shape], Fit[CpModel]]
    task_bytes: int | None
    """See `BlockJob.task_bytes`."""

    def __call__(self, tensor: Tensor, units: Units, run: Run) -> Values:
        """Fill the units, and return the squared norm of each block's model."""
        grid, energies = units.blocks.grid, np.zeros(units.blocks.partitions)
        blocks, unsaved = list(grid.keys()), list[Values]()
        done = unsaved_bytes = 0

        def keep(block: Key, factors: list[Values]) -> None:
            nonlocal done
            for mode, factor in enumerate(factors):
                with units.pin((mode, block[mode]), run.reservation) as stack:
                    stack[units.blocks.slot(block, mode)] = factor
            energies[block] = others([factor @ factor.T for factor in factors]).sum()
            done += 1

        def keep_and_save(block: Key, factors: list[Values]) -> None:
            nonlocal unsaved_bytes
            keep(block, factors)
            if run.checkpoint:
                unsaved.extend(factors)
                unsaved_bytes += sum(factor.nbytes for factor in factors)
                if run.checkpoint.due or unsaved_bytes > 8 * run.chunk_cells:
                    run.checkpoint.save(f"blocks-{done - len(unsaved) // tensor.order}", None, unsaved)
                    unsaved.clear()
                    unsaved_bytes = 0

        while saved := run.restore(f"blocks-{done}"):
            for start in range(0, len(saved[1]), tensor.order):
                keep(blocks[done], saved[1][start : start + tensor.order])
        if done:
            run.resumed(f"after block {done} of {len(blocks)}")

        def fit_for(shape: Shape) -> Callable[[Tensor, Run], list[Values]]:
            return partial(_sub_factors, self.method_for(shape), units.blocks.rank)

        tensor.map_blocks(BlockJob(grid, done, fit_for, keep_and_save, self.task_bytes, "Phase 1"), run)
        return energies


def _sub_factors(method: Fit[CpModel], rank: int, block: Tensor, run: Run) -> list[Values]:
    """A block's factors, each with an equal share of the weights. They are zero for a block of zeros."""
    if not (sum_of_squares := block.squared_norm(run, strict=False)):
        return [np.zeros((rank, side)) for side in block.shape]
    model = method(block, sum_of_squares, run).model.canonical()
    return [factor * model.weights[:, None] ** (1 / block.order) for factor in model.factors]
