"""Choosing how a fit reads its source array: as a sparse, dense or masked tensor, and in place or from a copy."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum
from math import prod
from typing import NamedTuple

from arraydb_operators.arrays.chunked import SMALL_CELLS, float_type
from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_operators.arrays.materialise import converted, materialise
from arraydb_operators.relational.cells.tensor_adapters import AttributeArray, Cells
from arraydb_operators.relational.joins.centre_and_scale import Adjustment
from arraydb_operators.runtime.run import Run, working_bytes
from arraydb_operators.tensors.dense.norms import HasHoles
from arraydb_operators.tensors.dense.tensor import DenseTensor, dense_tensor
from arraydb_operators.tensors.masked.find_holes import with_holes
from arraydb_operators.tensors.masked.pattern import Pattern
from arraydb_operators.tensors.masked.tensor import MaskedTensor
from arraydb_operators.tensors.masked.zero_weights import weighted
from arraydb_operators.tensors.sparse.from_dense import count_nonzeros, listed
from arraydb_operators.tensors.sparse.tensor import SparseTensor
from arraydb_operators.tensors.tensor import Tensor
from arraydb_storage.buffer.pool import chunk_cells
from arraydb_storage.grid import CHUNK_CELLS, automatic_chunks

from ....models.array_layout import Layout
from ....models.family import CELL_WEIGHTS, FirstStage
from ...logical.fitting.fits import CellWeights
from ...logical.fitting.preprocessing import recipe_of
from ...logical.plans import Plan, is_mostly_empty
from ..plans import physical
from ..sparsity import check_fillable, open_sparse, ways
from .preprocessing import with_steps

USUAL_SWEEPS = 20
"""The sweeps that a fit is assumed to need, when choosing between sparse and dense, or local and cluster."""
_SMALL_CHUNK_CELLS = 1 << 14
_LISTED_SHARE = 0.12
Remembered = tuple[Pattern | None, tuple[Adjustment, ...], Adjustment | None]
"""What a model keeps of its source: the holes and the preprocessing."""


class Zeros(Enum):
    """What a method can do about cells that are 0."""

    VISIT = 0
    """It must visit them, even in a sparse array."""
    SKIP = 1
    LIST = 2
    """It gains so much by skipping them that the non-zeros of a dense array are listed, if they are few."""


class Prepared(NamedTuple):
    """A source in the form that a method takes, with the preprocessing that made it."""

    array: Tensor
    sum_of_squares: float
    steps: Sequence[Adjustment]

    def remembered(self, run: Run) -> Remembered:
        holes = self.array.pattern(run) if isinstance(self.array, MaskedTensor) else None
        weights, kept = self.array.weights, None
        if weights and len(weights.modes) < self.array.order:
            kept = Adjustment(CELL_WEIGHTS, weights.modes, Cells(weights.array)).lasting(run)
        return holes, tuple(step.lasting(run) for step in self.steps), kept


class Intake:
    """The choice of how to read a source, when the model takes `held` bytes of the memory `limit`."""

    def __init__(
        self,
        source: Plan,
        rank: int,
        limit: int,
        held: int,
        sweep_time: Callable[[Layout], float],
        weights: CellWeights | None = None,
        zeros: Zeros = Zeros.SKIP,
        dense_sweep_time: float | None = None,
    ) -> None:
        self._source, self._limit, self.held, self._dtype = source, limit, held, float_type(source.dtype)
        self._weights, self._zeros = weights, zeros
        visits_zeros = zeros == Zeros.VISIT and source.attribute.default == 0
        order, self.ways = len(source.shape), None
        if order > 1 and is_mostly_empty(source) and not visits_zeros:  # A vector's model is as large as the vector.
            sparse = self._sparse_layout(source.outline.population)
            self.ways = ways(source, rank, 2 * USUAL_SWEEPS, USUAL_SWEEPS * sweep_time(sparse), order, holes=True)
            if self.ways and dense_sweep_time:
                self.ways = self.ways._replace(dense=USUAL_SWEEPS * dense_sweep_time)
        self.is_sparse = bool(self.ways and self.ways.is_sparse)
        self.has_holes = self.is_sparse and source.attribute.default is None
        """Whether the source is known to have holes without a pass, because its empty cells are NULL."""
        if not self.is_sparse:
            check_fillable(source, visits_zeros=visits_zeros)
        room = max(0, working_bytes(limit) - held)
        self.copy, self.layout = (None, sparse) if self.is_sparse else self._dense_layout(room)
        self.room = room - (self.layout.nbytes if self.copy == "memory" else 0)
        """The bytes left for intermediates."""

    def _sparse_layout(self, nonzeros: int) -> Layout:
        return Layout(self._source.shape, 8, nonzeros=nonzeros).under(self._limit - self.held)

    def _dense_layout(self, room: int) -> tuple[str | None, Layout]:
        """Whether to copy the source first, to "memory" or to spillable "pages", and its layout after that."""
        source, shape, cells = self._source, self._source.shape, self._source.schema.cells
        itemsize, most = self._dtype.itemsize, min(CHUNK_CELLS, chunk_cells(self._limit))
        chunks = physical(source).lent_chunks(chunk_cells(self._limit)) if physical(source).paged else None
        awkward = source.computed or prod(chunks or shape) < min(_SMALL_CHUNK_CELLS, most // 8, cells // 2)
        # The kernels widen as they load, so a large array of another type is read as it is.
        gains = awkward or ((physical(source).paged or source.dtype != self._dtype) and cells <= SMALL_CELLS)
        if gains and cells * itemsize <= room // 2:
            return "memory", Layout(shape, itemsize, fortran=physical(source).fortran)
        if not awkward and not physical(source).paged:
            return None, Layout(shape, source.dtype.itemsize, fortran=physical(source).fortran)
        layout = Layout(shape, source.dtype.itemsize, automatic_chunks(shape, most // 2) if awkward else chunks)
        return "pages" if awkward else None, layout.under(self._limit - self.held)

    def layout_of(self, part: Tensor) -> Layout:
        """The layout of the values or of the mask of a source that has turned out to have holes."""
        if isinstance(part, SparseTensor):
            return self._sparse_layout(part.array.count)
        in_one_block = part.array.in_memory
        return Layout(part.shape, part.dtype.itemsize) if in_one_block else self.layout

    @contextmanager
    def prepared(
        self, run: Run, goes_to_cluster: Callable[[Run], bool], own: FirstStage | None = None
    ) -> Iterator[Prepared]:
        """Open the source and find its norm. That pass also shows whether it has holes. A family may have its `own`."""
        with run.reservation.pool.long_task(), ExitStack() as held:
            on_workers = goes_to_cluster(run)
            array, steps = self._open(held, run.aside(), on_workers)
            held.enter_context(run.reservation.hold(self.held, "the model"))
            known = array.array.known_sum_of_squares()
            given = self._weights and held.enter_context(physical(self._weights.plan).open(run))
            if on_workers and not self.is_sparse and not (given and 8 * given.cells > run.spare_bytes // 8):
                from arraydb_operators.cluster.tensor import sharded

                array = held.enter_context(sharded(array.array, run, stays=True))
            elif self._has_few_nonzeros(array, run):
                array = SparseTensor(held.enter_context(listed(array.array, lambda values: values != 0, run)))
            elif self.copy == "memory":
                copy = converted(array.array, self._dtype, run, "a copy", fortran=physical(self._source).fortran)
                array = dense_tensor(MemoryArray(held.enter_context(copy)), run)
            elif self.copy:
                array = DenseTensor(held.enter_context(materialise(array.array, run, 0)))
            unlisted, squares, weights = self.has_holes, None, None
            if self._weights and given:
                checked = weighted(array, given, self._weights.modes, run, empty_is_missing=unlisted)
                (array, weights), known = held.enter_context(checked), None
            array.weights = weights
            array = (own and own(array, run)) or array
            with suppress(HasHoles):
                squares = None if unlisted else array.squared_norm(run, known)
            if squares is None:
                array = held.enter_context(with_holes(array, run, empty_is_missing=unlisted))
                squares = array.squared_norm(run)
            array.weights = weights
            yield Prepared(array, squares, steps)

    def _has_few_nonzeros(self, array: Tensor, run: Run) -> bool:
        may_list = self._zeros == Zeros.LIST and not self.is_sparse and array.order > 1
        return may_list and count_nonzeros(array.array, run) < _LISTED_SHARE * array.cells

    def _open(self, held: ExitStack, run: Run, on_workers: bool) -> tuple[Tensor, Sequence[Adjustment]]:
        """The cells and the steps come from one opening, since each opening of a step takes a pass."""
        source = self._source
        cells, steps = held.enter_context(with_steps(source, run)) if recipe_of(source) else (None, [])
        if self.is_sparse and on_workers:
            from arraydb_operators.cluster.sparse_tensor import sharded_nonzeros

            cells = cells or held.enter_context(physical(source).cells(run))
            if shared := held.enter_context(sharded_nonzeros(cells, source.dtype, run)):
                return shared, steps
        if self.is_sparse:
            return held.enter_context(open_sparse(source, run, cells)), steps
        if cells and source.computed:
            return DenseTensor(AttributeArray(cells, source.attribute.default)), steps
        return dense_tensor(held.enter_context(physical(source).open(run)), run), steps
