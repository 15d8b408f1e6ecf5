"""A tensor that is zero nearly everywhere. The cost of every operation follows the number of its non-zeros."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager

import numpy as np

from arraydb_storage import Page
from arraydb_storage.schema.values import Values

from ...arrays.chunked import Modes
from ...kernels.cell_numbers import unravel
from ...runtime.run import Run
from ..approximation import Approximation
from ..cp_normal_equations import Mttkrps
from ..dense.norms import checked_squares, total_squares
from ..dense.repeated import RepeatedTensor
from ..dense.singular_vectors import leading_vectors
from ..dense.tensor import DenseTensor, one_block_at_a_time
from ..dimension_tree import Node
from ..loss_pass import LossPass
from ..tensor import BlockJob, Step, Tensor
from ..truncation import NOTHING, Discard
from ..weights import Weights
from .batches import Batch
from .contraction import contract
from .distance import sparse_distance
from .loss_pass import listed_loss_pass
from .mttkrps import sparse_mttkrps
from .nonzeros import Nonzeros, zeros
from .ttm import SparseChain
from .two_phase_blocks import sparse_blocks
from .unfolding import unfolded

_QUICK_SIDE = 1000
"""Up to this length of a mode, an eigendecomposition of its Gram matrix is always worth its time."""
_ITERATION_COST = 200
"""What subspace iteration costs for one non-zero and one vector, where an eigendecomposition costs the side cubed."""


class SparseTensor(Tensor):
    array: Nonzeros
    sweeps_in_float32 = False
    rounding_growth = 1e4  # A product adds thousands of terms one by one, and equal terms all round the same way.

    def squared_norm(self, run: Run, known: float | None = None, *, strict: bool = True) -> float:
        return total_squares(self.array.summed(_squares_by_page, run), strict)

    def distance(self, model: Approximation, run: Run) -> float:
        return sparse_distance(self.array, model, run)

    def mttkrps(self, tree: Node, factors: Sequence[Values], run: Run) -> Mttkrps:
        return sparse_mttkrps(self.array, tree.mode_order, factors, run)

    def contract(self, kept: Modes, factors: Sequence[Values], out: Values, run: Run) -> None:
        contract(self.array, kept, factors, out, run)

    @contextmanager
    def ttm(self, steps: Sequence[Step], run: Run, room: int | None = None) -> Iterator[Tensor]:
        if not steps:
            with DenseTensor(self.array).ttm(steps, run, room) as same:
                yield same
        elif (chain := SparseChain(self.array, steps)).stays_sparse:
            with chain.sparse(run) as nonzeros:
                yield SparseTensor(nonzeros)
        else:
            with chain.dense(run, room) as array:
                yield DenseTensor(array)

    def sum_fibres(self, mode: int, weights: Values, run: Run) -> Values:
        sums = np.zeros((len(weights), self.shape[mode]))
        for numbers, values in self.array.batches(run):
            others = list(unravel(numbers, self.shape))
            along = others.pop(mode)
            for total, own in zip(sums, weights, strict=True):
                total += np.bincount(along, own[tuple(others)] * values, len(total))
        return sums

    def ttm_pages(self, steps: Sequence[Step], run: Run) -> Iterable[Page]:
        return SparseChain(self.array, steps).pages(run)

    def leading_basis(
        self, mode: int, run: Run, rank: int | None, *, discard: Discard = NOTHING, guess: Values | None = None
    ) -> Values:
        length = self.shape[mode]
        slow = length**3 > max(_QUICK_SIDE**3, _ITERATION_COST * self.array.count * (rank or length // 8))
        with unfolded(self.array, mode, run) as unfolding:
            return leading_vectors(unfolding, rank, discard, guess, rank == length, slow=slow)

    def loss_pass(self, weights: Weights | None, run: Run) -> AbstractContextManager[LossPass]:
        exposure = RepeatedTensor.of(weights, self.shape).all_mttkrps
        return listed_loss_pass(self.array.batches(run), self.shape, weights, exposure, run)

    @contextmanager
    def times(self, weights: Weights, run: Run, room: int | None = None) -> Iterator[Tensor]:
        with zeros(self.shape, weights.array.dtype, run) as product:
            for numbers, values in self.array.batches(run):
                product.add((numbers, values * weights.at(unravel(numbers, self.shape))), run)
            yield SparseTensor(product)

    @contextmanager
    def first_modes_merged(self, run: Run) -> Iterator[Tensor]:
        """Cells are numbered in row-major order, so they keep their numbers."""
        with zeros((self.shape[0] * self.shape[1], *self.shape[2:]), self.dtype, run) as merged:
            for batch in self.array.batches(run):
                merged.add(batch, run)
            yield SparseTensor(merged)

    def map_blocks(self, job: BlockJob, run: Run) -> None:
        with closing(sparse_blocks(self.array, job.grid, job.first, run)) as blocks:
            one_block_at_a_time(map(SparseTensor, blocks), job, run)


def _squares_by_page(array: Nonzeros, run: Run) -> list[tuple[float, bool]]:
    def check(batch: Batch) -> tuple[float, bool]:
        return checked_squares(batch[1], lambda at: unravel(batch[0][at], array.shape))

    return list(map(check, array.batches(run)))
