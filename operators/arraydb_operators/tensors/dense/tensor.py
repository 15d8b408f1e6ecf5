"""A tensor that has a value in every cell, and is read a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, cast

import numpy as np

from arraydb_storage import BufferPool, Page
from arraydb_storage.grid import Key
from arraydb_storage.schema.values import Values, sum_of_squares

from ...arrays.chunked import ChunkedArray, Modes, float_type
from ...arrays.in_memory import MemoryArray
from ...arrays.mapped import MappedArray
from ...arrays.materialise import materialise, to_numpy
from ...arrays.merged import first_modes_merged
from ...arrays.slicing import Sliced
from ...kernels.dense.products import multiply_mode
from ...runtime.device import CPU
from ...runtime.run import Run
from ..approximation import Approximation
from ..cp_normal_equations import Mttkrps
from ..dimension_tree import Node
from ..loss_pass import LossPass
from ..tensor import BlockJob, Step, Tensor
from ..truncation import NOTHING, Discard
from ..weights import Weights
from .contraction import Contraction
from .fibre_sums import sum_fibres
from .loss_pass import DenseLossPass
from .mttkrps import mttkrps
from .norms import distance, finite_sum_of_squares
from .singular_vectors import basis_of_block, leading_basis
from .ttm import computed_chain, first_stage
from .unfolding import Unfolding

ONE_BLOCK_CELLS = 1 << 20
"""Up to this size, a product of an array in memory takes less time than handing its parts to threads would save."""


class DenseTensor(Tensor):
    is_local = True
    """Whether its passes run in this process, so that a copy of it belongs in this process's memory."""

    def squared_norm(self, run: Run, known: float | None = None, *, strict: bool = True) -> float:
        return finite_sum_of_squares(self.array, run, known, strict=strict)

    def distance(self, model: Approximation, run: Run) -> float:
        return distance(self.array, model.reconstruction(), run)

    def mttkrps(self, tree: Node, factors: Sequence[Values], run: Run) -> Mttkrps:
        return mttkrps(self.array, tree, factors, run)

    @property
    def is_local_and_dense(self) -> bool:
        return self.is_local

    def contract(self, kept: Modes, factors: Sequence[Values], out: Values, run: Run) -> None:
        Contraction(self.array, kept, len(out), out.dtype, run).into(out, factors)

    def ttm(self, steps: Sequence[Step], run: Run, room: int | None = None) -> AbstractContextManager[Tensor]:
        return self._computed_chain(steps, run, room)

    @contextmanager
    def _computed_chain(self, steps: Sequence[Step], run: Run, room: int | None) -> Iterator[Tensor]:
        with computed_chain(self.array, steps, run, room) as product:
            yield dense_tensor(product, run)

    def sum_fibres(self, mode: int, weights: Values, run: Run) -> Values:
        return sum_fibres(self.array, mode, weights, run)

    def ttm_pages(self, steps: Sequence[Step], run: Run) -> Iterable[Page]:
        if self.array.in_memory:
            return ()
        stage = first_stage(self.array, steps, run)[0]
        return stage.pages_of(stage.grid(run).boxes(), run)

    def leading_basis(
        self, mode: int, run: Run, rank: int | None, *, discard: Discard = NOTHING, guess: Values | None = None
    ) -> Values:
        return leading_basis(self.unfolding, self.shape, mode, run, rank, discard, guess)

    def first_modes_merged(self, run: Run) -> AbstractContextManager[Tensor]:
        return nullcontext(dense_tensor(first_modes_merged(self.array), run))

    def unfolding(self, rows: Modes, run: Run) -> Unfolding:
        return Unfolding(self.array, rows, run)

    def map_blocks(self, job: BlockJob, run: Run) -> None:
        keys = list(job.grid.keys())[job.first :]
        views = (Sliced(self.array, job.grid.box(key)) for key in keys)
        if job.task_bytes is None:
            one_block_at_a_time(map(DenseTensor, views), job, run)
            return

        def on_a_copy(key: Key) -> Any:
            block = in_memory(to_numpy(Sliced(self.array, job.grid.box(key)), run, dtype=float_type(self.dtype)))
            # The task's memory is already counted. Its own pool keeps its choices independent of the other threads.
            own = Run(BufferPool(run.reservation.pool.capacity).reserve(), 1, run.spill_folder)
            return job.function_for(block.shape)(block, own)

        with run.reservation.declare(page for view in views for page in view.pages_of(view.grid(run).boxes(), run)):
            run.map(on_a_copy, keys, job.consume, task_bytes=job.task_bytes, stage=job.stage)

    def loss_pass(self, weights: Weights | None, run: Run) -> AbstractContextManager[LossPass]:
        return nullcontext(DenseLossPass(self.array, weights))

    def times(self, weights: Weights, run: Run, room: int | None = None) -> AbstractContextManager[Tensor]:
        product = self.mapped(np.multiply, np.dtype(np.float64), weights.everywhere)
        fits = product.array.nbytes <= (run.spare_bytes // 2 if room is None else room)
        return product.materialised(run) if fits else nullcontext(product)

    def mapped(self, function: Callable[..., Values], dtype: np.dtype[Any], *others: ChunkedArray) -> "DenseTensor":
        """A function of this tensor's values and those of `others`, computed whenever it is read."""
        return DenseTensor(MappedArray(function, dtype, self.array, *others))

    @contextmanager
    def materialised(self, run: Run, room: int | None = None) -> Iterator["DenseTensor"]:
        """A copy that is cheap to read again. It is held in memory if it takes at most `room` bytes."""
        with materialise(self.array, run, room) as copy:
            yield DenseTensor(copy)


class OneBlockTensor(DenseTensor):
    """A small array in main memory. Its TTMs and bases are computed at once, without chunks, tasks or the pool."""

    def __init__(self, array: MemoryArray) -> None:
        super().__init__(array)
        self._values = array.values

    def squared_norm(self, run: Run, known: float | None = None, *, strict: bool = True) -> float:
        """A sum that is out of range is not taken as known, so the usual check then finds the cause."""
        return super().squared_norm(run, known or sum_of_squares(self._values), strict=strict)

    def ttm(self, steps: Sequence[Step], run: Run, room: int | None = None) -> AbstractContextManager[Tensor]:
        values = self._values
        for mode, matrix in steps:
            if len(matrix) > values.shape[mode]:
                return self._computed_chain(steps, run, room)
            matrix = matrix if matrix.dtype == values.dtype else matrix.astype(np.float64, copy=False)
            values = multiply_mode(matrix, values, mode)
        return nullcontext(OneBlockTensor(MemoryArray(values)))

    def leading_basis(
        self, mode: int, run: Run, rank: int | None, *, discard: Discard = NOTHING, guess: Values | None = None
    ) -> Values:
        found = basis_of_block(self._values, mode, rank, guess is not None) if rank else None
        return super().leading_basis(mode, run, rank, discard=discard, guess=guess) if found is None else found

    def to_numpy(self, run: Run) -> Values:
        return self._values.copy()


def dense_tensor(array: ChunkedArray, run: Run) -> DenseTensor:
    """The class that suits the array. One block's temporaries are not counted, so they must be far below the limit."""
    is_held = isinstance(array, MemoryArray) and run.device is CPU and array.values.dtype == array.dtype
    if is_held and 0 < array.cells <= min(ONE_BLOCK_CELLS, run.chunk_cells // 4):
        return OneBlockTensor(cast(MemoryArray, array))
    return DenseTensor(array)


def in_memory(values: Values) -> DenseTensor:
    return DenseTensor(MemoryArray(values))


def one_block_at_a_time(blocks: Iterable[Tensor], job: BlockJob, run: Run) -> None:
    for done, (key, block) in enumerate(zip(list(job.grid.keys())[job.first :], blocks, strict=True), job.first):
        run.report(job.stage, done, job.grid.count)
        own = run.aside()
        own.progress = None
        job.consume(key, job.function_for(block.shape)(block, own))
