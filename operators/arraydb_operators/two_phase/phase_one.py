"""Phase 1: a CP of each block, whose sub-factors go into the units."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from arraydb_storage import BufferPool
from arraydb_storage.grid import Key, Shape, shape_of
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray, float_type, is_sharded
from ..arrays.materialise import to_numpy
from ..arrays.memory import MemoryArray
from ..arrays.slicing import Sliced
from ..cp.model import CpModel
from ..cp.normal_equations import others
from ..fitting.convergence import Fit
from ..runtime.run import Run
from ..tensors.dense.norms import finite_sum_of_squares
from ..tensors.sparse.blocks import sparse_blocks
from ..tensors.sparse.tensor import SparseTensor
from .units import Units


@dataclass(frozen=True)
class PhaseOne:
    method_for: Callable[[Shape], Fit[CpModel]]
    task_bytes: int | None
    """If blocks are copied to memory and fitted in parallel, what each takes. Otherwise threads share one block."""

    def __call__(self, array: ChunkedArray, units: Units, run: Run) -> Values:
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
                    run.checkpoint.save(f"blocks-{done - len(unsaved) // array.order}", None, unsaved)
                    unsaved.clear()
                    unsaved_bytes = 0

        while saved := run.restore(f"blocks-{done}"):
            for start in range(0, len(saved[1]), array.order):
                keep(blocks[done], saved[1][start : start + array.order])
        if done:
            run.resumed(f"after block {done} of {len(blocks)}")

        def fit(block: Key) -> list[Values]:
            return self._fit_block(Sliced(array, grid.box(block)), units.blocks.rank, run)

        views: Generator[ChunkedArray, None, None] = (Sliced(array, grid.box(block)) for block in blocks[done:])
        if is_sharded(array) and (there := array.in_blocks([grid.box(block) for block in blocks[done:]])):
            rank = units.blocks.rank
            fits = there.then(lambda box: partial(_sub_factors, self.method_for(shape_of(box)), rank))
            with closing(fits.each("block_fit", 2 * there.shards.cluster.threads, run)) as results:
                for block, factors in zip(blocks[done:], results, strict=True):
                    run.report("Phase 1", done, len(blocks))
                    keep_and_save(block, factors)
        elif self.task_bytes is None:
            with closing(sparse_blocks(array, grid, done, run) if isinstance(array, SparseTensor) else views) as each:
                for block, view in zip(blocks[done:], each, strict=True):
                    run.report("Phase 1", done, len(blocks))
                    keep_and_save(block, self._fit_block(view, units.blocks.rank, run))
        else:
            order = (page for view in views for page in view.pages_of(view.grid(run).boxes(), run))
            with run.reservation.declare(order):
                run.map(fit, blocks[done:], keep_and_save, task_bytes=self.task_bytes, stage="Phase 1")
        return energies

    def _fit_block(self, block: ChunkedArray, rank: int, run: Run) -> list[Values]:
        own = run.aside()
        if self.task_bytes is not None:
            block = MemoryArray(to_numpy(block, run, dtype=float_type(block.dtype)))
            # Its memory is already counted, and a pool of its own keeps its choices apart from other threads' work.
            own = Run(BufferPool(run.reservation.pool.capacity).reserve(), 1, run.spill_folder)
        own.progress = None
        return _sub_factors(self.method_for(block.shape), rank, block, own)


def _sub_factors(method: Fit[CpModel], rank: int, block: ChunkedArray, run: Run) -> list[Values]:
    """Each carries an equal share of the weights. A block of zeros has zeros."""
    if not (sum_of_squares := finite_sum_of_squares(block, run, strict=False)):
        return [np.zeros((rank, side)) for side in block.shape]
    model = method(block, sum_of_squares, run).model.canonical()
    return [factor * model.weights[:, None] ** (1 / block.order) for factor in model.factors]
