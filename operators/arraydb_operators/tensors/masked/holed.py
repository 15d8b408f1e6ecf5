"""An array with holes, as two arrays without any: its values with 0 in the holes, and marks that say where those are.

Every sum over the observed cells is then a sum over one of the two, on the same trees and kernels as for a whole array.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from math import prod, sqrt
from operator import getitem

import numpy as np

from arraydb_storage import Box, DataError
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values, sum_of_squares

from ...arrays.chunked import ChunkedArray, other_modes
from ...arrays.materialise import materialise
from ...cp.model import CpModel
from ...kernels.cell_numbers import ravel, unravel
from ...runtime.run import Run
from ...tucker.model import TuckerModel
from ..dense.norms import check_range
from ..sparse.batches import Batch
from ..sparse.tensor import SparseTensor, zeros
from .points import values_at
from .views import mapped, zero_filled

_LISTED_SHARE = 1 / 50
"""Below this share of the cells, a pass over a list of them is quicker than one over the whole array."""
_BOOL = np.dtype(bool)


@dataclass(eq=False)
class Holed(ChunkedArray):
    """It lends its values with 0 in the holes."""

    zeros: ChunkedArray
    marks: ChunkedArray
    """1 at each observed cell or, if it `marks_holes`, at each hole."""
    marks_holes: bool
    seen: list[Values]
    """For each mode, how many cells of each slice are observed."""
    sum_of_squares: float
    mean: float
    source: ChunkedArray | None = None
    """With NaN in the holes, unless the array is sparse."""

    def __post_init__(self) -> None:
        self.shape, self.dtype, self.computed = self.zeros.shape, self.zeros.dtype, self.zeros.computed
        self.count = int(self.seen[0].sum())

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        return self.zeros.lend(box, run)

    @property
    def has_dense_residual(self) -> bool:
        """Whether it is sparse and its zeros are observed, so that a model's residual must not be formed."""
        return self.source is None and self.marks_holes

    def filled(self) -> ChunkedArray:
        """A whole array to start from. The mean in the holes keeps their outline from passing for a component."""
        if self.source is None or self.mean**2 * self.count < 0.01 * self.sum_of_squares:
            return self.zeros
        mean = self.dtype.type(self.mean)
        return mapped(lambda values: zero_filled(values - mean) + mean, self.dtype, self.source)

    @contextmanager
    def residual(self, model: CpModel | TuckerModel, run: Run) -> Iterator[ChunkedArray]:
        """The array less the model on the observed cells, and 0 in the holes."""
        if self.source is not None:
            yield mapped(
                lambda own, modelled: zero_filled(own - modelled), np.dtype(float), self.source, model.reconstruction()
            )
            return
        assert isinstance(self.zeros, SparseTensor) and not self.marks_holes
        with zeros(self.shape, np.dtype(float), run) as tensor:
            for numbers, values in self.zeros.batches(run):
                tensor.add((numbers, values - values_at(model, unravel(numbers, self.shape), run)), run)
            yield tensor

    def distance(self, model: CpModel | TuckerModel, run: Run) -> float:
        if self.has_dense_residual:
            with self.imputed(model, run) as (_, distance):
                return distance
        with self.residual(model, run) as residual:
            parts: list[float] = []
            if isinstance(residual, SparseTensor):
                parts += (sum_of_squares(values) for _, values in residual.batches(run))
            else:
                residual.scan(
                    run,
                    lambda _, values: sum_of_squares(values),
                    lambda _, part: parts.append(part),
                    stage="Scoring",
                    pure=True,
                )
        return sqrt(sum(parts))

    @contextmanager
    def imputed(self, model: CpModel | TuckerModel, run: Run) -> Iterator[tuple[SparseTensor, float]]:
        """For a sparse array whose holes are listed: the model's values at those, and its distance.

        With its own values in the holes, a model's distance over all cells is the one over the observed.
        """
        from ..sparse.distance import sparse_distance

        assert isinstance(self.zeros, SparseTensor) and isinstance(self.marks, SparseTensor)
        with zeros(self.shape, np.dtype(float), run) as tensor:
            for numbers, _ in self.marks.batches(run):
                tensor.add((numbers, values_at(model, unravel(numbers, self.shape), run)), run)
            yield tensor, sparse_distance([self.zeros, tensor], model, run)


class _Survey:
    """What one pass learns."""

    def __init__(self, shape: Shape) -> None:
        self.seen: list[Values] = [np.zeros(side, np.int64) for side in shape]
        self.squares = self.total = 0.0
        self.any = False

    def add(self, values: Values) -> None:
        """Holes are 0 in `values`."""
        self.squares, self.total = self.squares + sum_of_squares(values), self.total + float(values.sum(dtype=float))
        self.any = self.any or self.squares > 0 or bool(values.any())

    def merge(self, box: Box, part: "_Survey") -> None:
        for seen, span, more in zip(self.seen, box, part.seen, strict=True):
            seen[span.start : span.stop] += more
        self.squares, self.total, self.any = self.squares + part.squares, self.total + part.total, self.any or part.any

    def holed(self, values: ChunkedArray, marks: ChunkedArray, marks_holes: bool, source: ChunkedArray | None) -> Holed:
        if not (count := int(self.seen[0].sum())):
            raise DataError("every cell is NULL (NaN or empty), so there is nothing to decompose")
        check_range(self.squares, self.any)
        return Holed(values, marks, marks_holes, self.seen, self.squares, self.total / count, source)


@contextmanager
def with_holes(array: ChunkedArray, run: Run, *, empty_is_missing: bool = False) -> Iterator[Holed]:
    """NaN is a hole. So is every cell that a sparse array does not list, if `empty_is_missing`."""
    with ExitStack() as held:
        if isinstance(array, SparseTensor):
            yield _of_sparse(array, empty_is_missing, held, run)
        else:
            yield _of_dense(array, held, run)


def _of_sparse(array: SparseTensor, empty_is_missing: bool, held: ExitStack, run: Run) -> Holed:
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
    return survey.holed(values, marks, not empty_is_missing, None)


def _of_dense(array: ChunkedArray, held: ExitStack, run: Run) -> Holed:
    def look(box: Box, values: Values) -> _Survey:
        part, known = _Survey(()), values == values
        part.add(filled := zero_filled(values))
        if not np.isfinite(part.squares) and len(wrong := np.argwhere(np.isinf(filled))):
            raise DataError(f"the cell at {list(map(getitem, box, wrong[0]))} is infinite")
        part.seen = _marginals(known)
        return part

    survey = _Survey(array.shape)
    array.scan(
        run, look, survey.merge, scratch_bytes=10 * prod(array.grid(run).largest), stage="Finding holes", pure=True
    )
    share = int(survey.seen[0].sum()) / array.cells
    listed = not array.is_small(run) and array.order > 1 and min(share, 1 - share) < _LISTED_SHARE
    if listed and share < 1 / 2:
        found = _listed(array, False, held, run)
        return _of_sparse(found, True, held, run)
    values: ChunkedArray = mapped(zero_filled, array.dtype, array)
    if values.nbytes <= run.spare_bytes // 2:
        values = held.enter_context(materialise(values, run))
    if listed:
        return survey.holed(values, _listed(array, True, held, run), True, array)
    marks = materialise(mapped(lambda found: found == found, _BOOL, array), run, run.spare_bytes // 4)
    return survey.holed(values, held.enter_context(marks), False, array)


def _marginals(known: Values) -> list[Values]:
    """Only the first mode and its complement are counted from the whole block."""
    rest = known.reshape(len(known), -1).view(np.uint8)
    inner = rest.sum(0, dtype=np.int32).reshape(known.shape[1:])
    others = [inner.sum(other_modes(inner.ndim, [mode]), dtype=np.int64) for mode in range(inner.ndim)]
    return [rest.sum(1, dtype=np.int32), *others]


def _listed(array: ChunkedArray, holes: bool, held: ExitStack, run: Run) -> SparseTensor:
    """1 at each hole, or else the observed values."""

    def find(box: Box, values: Values) -> Batch:
        places = np.unravel_index(np.flatnonzero(np.isnan(values) == holes), values.shape)
        numbers = ravel([at + span.start for at, span in zip(places, box, strict=True)], array.shape)
        return numbers, np.ones(len(numbers)) if holes else values[places].astype(float)

    tensor = held.enter_context(zeros(array.shape, array.dtype, run))
    array.scan(run, find, lambda _, batch: tensor.add(batch, run), scratch_bytes=2 * prod(array.grid(run).largest))
    return tensor
