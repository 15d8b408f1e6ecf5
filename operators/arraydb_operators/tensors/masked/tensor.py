"""A tensor with holes, held as two tensors without any: its values with 0 in the holes, and marks that locate those.

Every sum over the observed cells is then a sum over one of the two, on the same trees and kernels as without holes.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import cached_property, partial
from itertools import chain, islice
from math import prod, sqrt
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage import Page
from arraydb_storage.schema.values import Values, sum_of_squares

from ...arrays.chunked import ChunkedArray, Modes
from ...kernels.cell_numbers import unravel
from ...kernels.masked.cells import filled, plus_residual
from ...runtime.run import Run
from ..approximation import Approximation, values_at
from ..cp_normal_equations import Mttkrps
from ..dense.repeated import RepeatedTensor
from ..dense.tensor import DenseTensor
from ..dimension_tree import Node
from ..loss_pass import LossPass
from ..sparse.distance import sparse_distance
from ..sparse.loss_pass import listed_loss_pass
from ..sparse.nonzeros import zeros
from ..sparse.tensor import SparseTensor
from ..tensor import BlockJob, ResidualTerms, Step, Tensor
from ..truncation import NOTHING, Discard
from ..weights import Weights
from .pattern import MISSING, OBSERVED, Pattern
from .row_equations import RowEquations

_FLOAT64 = np.dtype(np.float64)


class Observations(NamedTuple):
    seen: list[Values]
    """For each mode, how many cells of each slice are observed."""
    sum_of_squares: float
    mean: float


class MaskedTensor(Tensor):
    """`marks` is 1 at each observed cell or, if it `marks_holes`, at each hole. Subclasses compute the residual."""

    is_masked = True

    def __init__(self, values: Tensor, marks: Tensor, marks_holes: bool, observations: Observations) -> None:
        super().__init__(values.array)
        self.values, self.marks, self.marks_holes = values, marks, marks_holes
        self._seen, self._sum_of_squares, self._mean = observations
        self.observed = int(self._seen[0].sum())
        self.rounding_growth = max(values.rounding_growth, marks.rounding_growth)

    def squared_norm(self, run: Run, known: float | None = None, *, strict: bool = True) -> float:
        return self._sum_of_squares

    def mttkrps(self, tree: Node, factors: Sequence[Values], run: Run) -> Mttkrps:
        return self.values.mttkrps(tree, factors, run)

    def contract(self, kept: Modes, factors: Sequence[Values], out: Values, run: Run) -> None:
        self.values.contract(kept, factors, out, run)

    def ttm(self, steps: Sequence[Step], run: Run, room: int | None = None) -> AbstractContextManager[Tensor]:
        return self.values.ttm(steps, run, room)

    def sum_fibres(self, mode: int, weights: Values, run: Run) -> Values:
        return self.values.sum_fibres(mode, weights, run)

    def ttm_pages(self, steps: Sequence[Step], run: Run) -> Iterable[Page]:
        return self.values.ttm_pages(steps, run)

    def leading_basis(
        self, mode: int, run: Run, rank: int | None, *, discard: Discard = NOTHING, guess: Values | None = None
    ) -> Values:
        return self.values.leading_basis(mode, run, rank, discard=discard, guess=guess)

    def map_blocks(self, job: BlockJob, run: Run) -> None:
        self.values.map_blocks(job, run)

    def times(self, weights: Weights, run: Run, room: int | None = None) -> AbstractContextManager[Tensor]:
        return self.values.times(weights, run, room)

    def values_and_marks(self) -> tuple[Tensor, Tensor, bool]:
        return self.values, self.marks, self.marks_holes

    def normal_equations(self, tree: Node, factors: Sequence[Values], dtype: np.dtype[Any], run: Run) -> RowEquations:
        of_values, of_marks = (partial(each.mttkrps, tree, run=run) for each in (self.values, self.marks))
        return RowEquations(of_values, of_marks, self.marks_holes, self._seen, factors, dtype, run)

    def filled(self, sum_of_squares: float) -> tuple[Tensor, float]:
        return self.values, sum_of_squares

    def imputed(self, model: Approximation, run: Run) -> AbstractContextManager[Tensor]:
        return nullcontext(self.values)

    def mean(self, run: Run) -> float:
        return self._mean

    def observed_energies(self, tree: Node, squares: Sequence[Values], run: Run) -> Mttkrps:
        with closing(self.marks.mttkrps(tree, squares, run)) as leaves:
            for mode, marked in islice(leaves, self.order):
                yield mode, 1 - marked if self.marks_holes else marked

    def relative_size(self, model: Approximation) -> float:
        return model.norm / sqrt(self._sum_of_squares) * sqrt(self.observed_share) if self._sum_of_squares else 0.0

    def observed_in_slices(self, mode: int) -> Values:
        return self._seen[mode]

    def observed_in_fibres(self, mode: int, run: Run) -> Values:
        with self.marks.ttm([(mode, np.ones((1, self.shape[mode])))], run) as sums:
            marked = sums.to_numpy(run).squeeze(mode)
        return self.shape[mode] - marked if self.marks_holes else marked

    def known_slices(self) -> dict[int, Values]:
        return {mode: seen > 0 for mode, seen in enumerate(self._seen)}

    def pattern(self, run: Run) -> Pattern:
        """A record of the holes that outlives the tensor."""
        if not isinstance(self.marks, SparseTensor):
            return Pattern.of_mask(self.marks.array, run)
        form, listed = MISSING if self.marks_holes else OBSERVED, self.marks.array
        return Pattern.of_cells(form, (numbers for numbers, _ in listed.batches(run)), listed.count, self.shape, run)

    @cached_property
    def observed_share(self) -> float:
        return self.observed / prod(int(np.count_nonzero(seen)) for seen in self._seen)


class DenseWithHoles(MaskedTensor):
    """`source` has NaN in the holes."""

    def __init__(
        self, source: DenseTensor, values: Tensor, marks: Tensor, marks_holes: bool, observations: Observations
    ) -> None:
        super().__init__(values, marks, marks_holes, observations)
        self.source = source

    @property
    def dense_with_nulls(self) -> ChunkedArray:
        return self.source.array

    def loss_pass(self, weights: Weights | None, run: Run) -> AbstractContextManager[LossPass]:
        return self.source.loss_pass(weights, run)

    def distance(self, model: Approximation, run: Run) -> float:
        parts: list[float] = []
        self._lazy_residual(model).array.scan(
            run,
            lambda _, values: sum_of_squares(values),
            lambda _, part: parts.append(part),
            stage="Scoring",
            pure=True,
        )
        return sqrt(sum(parts))

    @contextmanager
    def residual(self, model: Approximation, run: Run) -> Iterator[ResidualTerms]:
        with ExitStack() as held:
            residual = self._lazy_residual(model)
            if residual.array.nbytes <= run.spare_bytes * 2 // 3:
                residual = held.enter_context(residual.materialised(run))
            yield ResidualTerms([residual], 0, residual.squared_norm(run, strict=False))

    def completed(self, model: Approximation, run: Run) -> AbstractContextManager[tuple[Tensor, float]]:
        return nullcontext((self._lazy_residual(model), 1))

    def filled(self, sum_of_squares: float) -> tuple[Tensor, float]:
        """The holes take the mean, so that their outline is not mistaken for a component."""
        if self._mean**2 * self.observed < 0.01 * self._sum_of_squares:
            return self.values, sum_of_squares
        whole = self.source.mapped(partial(filled, filler=self._mean), self.dtype)
        return whole, sum_of_squares + self._mean**2 * self.missing

    def imputed(self, model: Approximation, run: Run) -> AbstractContextManager[Tensor]:
        """The model plus its residual, which is scaled up so that the observed cells stand for all the cells."""
        impute = partial(plus_residual, model_weight=1, residual_weight=self.cells / self.observed)
        return self.source.mapped(impute, _FLOAT64, model.reconstruction()).materialised(run, run.spare_bytes // 2)

    def _lazy_residual(self, model: Approximation) -> DenseTensor:
        subtract = partial(plus_residual, model_weight=0, residual_weight=1)
        return self.source.mapped(subtract, _FLOAT64, model.reconstruction())


class ObservedList(MaskedTensor):
    """The observed cells are listed, and all others are holes."""

    values: SparseTensor

    def loss_pass(self, weights: Weights | None, run: Run) -> AbstractContextManager[LossPass]:
        return listed_loss_pass(self.values.array.batches(run), self.shape, weights, None, run)

    def distance(self, model: Approximation, run: Run) -> float:
        with self.completed(model, run) as (residual, _):
            return sqrt(sum(sum_of_squares(values) for _, values in residual.array.batches(run)))

    @contextmanager
    def residual(self, model: Approximation, run: Run) -> Iterator[ResidualTerms]:
        with self.completed(model, run) as (residual, _):
            yield ResidualTerms([residual], 0, residual.squared_norm(run, strict=False))

    @contextmanager
    def completed(self, model: Approximation, run: Run) -> Iterator[tuple[SparseTensor, float]]:
        with zeros(self.shape, _FLOAT64, run) as residual:
            for numbers, values in self.values.array.batches(run):
                residual.add((numbers, values - values_at(model, unravel(numbers, self.shape), run)), run)
            yield SparseTensor(residual), 1


class SparseWithHoles(MaskedTensor):
    """The non-zeros and the holes are listed. All other cells are observed zeros, so the residual is dense."""

    values: SparseTensor
    marks: SparseTensor

    def loss_pass(self, weights: Weights | None, run: Run) -> AbstractContextManager[LossPass]:
        holes = ((numbers, np.full(len(numbers), np.nan)) for numbers, _ in self.marks.array.batches(run))
        exposure = RepeatedTensor.of(weights, self.shape).all_mttkrps
        return listed_loss_pass(chain(self.values.array.batches(run), holes), self.shape, weights, exposure, run)

    def distance(self, model: Approximation, run: Run) -> float:
        with self.residual(model, run) as residual:
            return sqrt(residual.sum_of_squares)

    @contextmanager
    def residual(self, model: Approximation, run: Run) -> Iterator[ResidualTerms]:
        with zeros(self.shape, _FLOAT64, run) as imputed:
            for numbers, _ in self.marks.array.batches(run):
                imputed.add((numbers, values_at(model, unravel(numbers, self.shape), run)), run)
            distance = sparse_distance(self.values.array, model, run, imputed)
            yield ResidualTerms([self.values, SparseTensor(imputed)], -1, distance**2)

    def completed(self, model: Approximation, run: Run) -> AbstractContextManager[None]:
        return nullcontext()
