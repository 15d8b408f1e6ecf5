"""Finding a tensor's holes in one pass, and choosing the form in which to hold them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from operator import getitem

import numpy as np

from arraydb_storage import Box, DataError
from arraydb_storage.grid import Shape, slices
from arraydb_storage.schema.values import Values, sum_of_squares

from ...arrays.chunked import ChunkedArray
from ...kernels.cell_numbers import unravel
from ...kernels.masked.cells import Tally, filled, tally
from ...runtime.run import Run
from ..dense.norms import check_range
from ..dense.tensor import DenseTensor, in_memory
from ..sparse.from_dense import listed
from ..sparse.nonzeros import Nonzeros, zeros
from ..sparse.tensor import SparseTensor
from ..tensor import Tensor
from .coded_marks import marks_in_memory
from .tensor import DenseWithHoles, MaskedTensor, Observations, ObservedList, SparseWithHoles

_LISTED_SHARE = 1 / 50
"""Below this share of the cells, a pass over a list of them is quicker than one over the whole array."""


class NoCellsError(DataError):
    """No cell is observed."""


class _Survey:
    """The counts and sums of the observed cells that a pass has read so far."""

    def __init__(self, shape: Shape) -> None:
        self.seen: list[Values] = [np.zeros(side, np.int64) for side in shape]
        self.squares = self.total = 0.0
        self.any = False

    def add(self, values: Values) -> None:
        """Add the sums of some observed cells."""
        self.squares, self.total = self.squares + sum_of_squares(values), self.total + float(values.sum(dtype=float))
        self.any = self.any or self.squares > 0 or bool(values.any())

    def merge(self, box: Box, found: tuple[Tally, bool]) -> None:
        """Add a chunk's counts and sums, and whether any of its cells is not zero."""
        part, has_nonzeros = found
        for seen, span, more in zip(self.seen, box, part.seen, strict=True):
            seen[span.start : span.stop] += more
        self.squares, self.total, self.any = (
            self.squares + part.squares,
            self.total + part.total,
            self.any or has_nonzeros,
        )

    def observations(self) -> Observations:
        if not (count := int(self.seen[0].sum())):
            raise NoCellsError("every cell is NULL (NaN or empty), so there is nothing to decompose")
        check_range(self.squares, self.any)
        return Observations(self.seen, self.squares, self.total / count)


@contextmanager
def with_holes(tensor: Tensor, run: Run, *, empty_is_missing: bool = False) -> Iterator[MaskedTensor]:
    """Mask each NaN and, if `empty_is_missing`, each cell that a sparse tensor does not list."""
    with ExitStack() as held:
        if isinstance(tensor, SparseTensor):
            yield _of_sparse(tensor.array, empty_is_missing, held, run)
        else:
            assert isinstance(tensor, DenseTensor)
            yield _of_dense(tensor, held, run)


def _of_sparse(array: Nonzeros, empty_is_missing: bool, held: ExitStack, run: Run) -> MaskedTensor:
    survey = _Survey(array.shape)
    values, marks = (held.enter_context(zeros(array.shape, array.dtype, run)) for _ in range(2))
    for numbers, found in array.batches(run):
        if len(wrong := numbers[np.isinf(found)]):
            raise DataError(f"the cell at {[int(at[0]) for at in unravel(wrong, array.shape)]} is infinite")
        known = found == found
        marked = numbers[known == empty_is_missing]
        values.add((numbers[known], found[known]), run)
        marks.add((marked, np.ones(len(marked))), run)
        survey.add(found[known])
        for seen, at in zip(survey.seen, unravel(marked, array.shape), strict=True):
            np.add.at(seen, at, 1)
    if not empty_is_missing:
        count_type = np.int64 if array.cells < 1 << 63 else np.float64
        survey.seen = [count_type(array.cells // len(holes)) - holes for holes in survey.seen]
    kind = ObservedList if empty_is_missing else SparseWithHoles
    return kind(SparseTensor(values), SparseTensor(marks), not empty_is_missing, survey.observations())


def _of_dense(source: DenseTensor, held: ExitStack, run: Run) -> MaskedTensor:
    """The pass that counts the holes also makes the copies that fit in memory. Those that prove needless are freed."""
    array, for_values, for_marks = source.array, held.enter_context(ExitStack()), held.enter_context(ExitStack())
    copy = known = None
    if source.is_local and array.nbytes <= run.spare_bytes // 2:
        copy = for_values.enter_context(run.allocate(array.shape, array.dtype, "the observed values"))
    if source.is_local and array.cells <= run.spare_bytes // 4:
        known = for_marks.enter_context(run.allocate(array.shape, np.dtype(bool), "the mask of the holes"))
    survey = _surveyed(array, copy, known, run)
    share = int(survey.seen[0].sum()) / array.cells
    is_listed = not array.is_small(run) and array.order > 1 and min(share, 1 - share) < _LISTED_SHARE
    marks: Tensor
    if is_listed:
        for_marks.close()
        if share < 1 / 2:
            for_values.close()
            return _of_sparse(held.enter_context(listed(array, _is_known, run)), True, held, run)
        marks = SparseTensor(held.enter_context(listed(array, np.isnan, run, 1.0)))
    elif known is None:
        observed = source.mapped(_is_known, np.dtype(bool))
        marks = held.enter_context(observed.materialised(run, 0))
    else:
        marks = held.enter_context(marks_in_memory(known, run))
    values = source.mapped(filled, array.dtype) if copy is None else in_memory(copy)
    return DenseWithHoles(source, values, marks, is_listed, survey.observations())


def _is_known(values: Values) -> Values:
    return np.asarray(values == values)


def _surveyed(array: ChunkedArray, copy: Values | None, known: Values | None, run: Run) -> _Survey:
    def look(box: Box, values: Values) -> tuple[Tally, bool]:
        part = tally(values, *(None if out is None else out[slices(box)] for out in (copy, known)))
        if not np.isfinite(part.squares) and len(wrong := np.argwhere(np.isinf(values))):
            raise DataError(f"the cell at {list(map(getitem, box, wrong[0]))} is infinite")
        return part, part.squares > 0 or bool(filled(values).any())

    survey, cells = _Survey(array.shape), prod(array.grid(run).largest)
    is_pure = copy is None and known is None
    array.scan(run, look, survey.merge, scratch_bytes=10 * cells, stage="Finding holes", pure=is_pure)
    return survey
