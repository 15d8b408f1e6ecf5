"""Hiding some observed cells, to see how well a model predicts them."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from arraydb_storage import Box, Grid, Page
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, Modes, float_type
from ...arrays.picked_cells import inside, one_from_each_range, picked_values
from ...kernels.cell_numbers import unravel
from ...runtime.run import Run
from ..dense.tensor import DenseTensor
from ..sparse.batches import Batch
from ..sparse.folds import Folds, InFolds
from ..sparse.nonzeros import zeros
from ..sparse.tensor import SparseTensor
from ..tensor import Tensor
from .find_holes import with_holes
from .tensor import DenseWithHoles, ObservedList

_SHARE, _MOST = 0.1, 50_000


class HeldOut(NamedTuple):
    """Two tensors that share out the observed cells, and have the same weights."""

    rest: Tensor
    hidden: Tensor


class _Hidden(ChunkedArray):
    """The source with NaN at some positions, which are given in row-major order."""

    def __init__(self, source: ChunkedArray, positions: list[Values]) -> None:
        self._source, self._positions = source, positions
        self.shape, self.dtype = source.shape, float_type(source.dtype)

    @contextmanager
    def lend(self, box: Box, run: Run) -> Iterator[Values]:
        with self._source.lend(box, run) as values:
            copy = values.astype(self.dtype)
        copy[inside(self._positions, box)[1]] = np.nan
        yield copy

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        return self._source.grid(run, summed)

    def footprint(self, cells: int, run: Run) -> int:
        return self._source.footprint(cells, run) + cells * self.dtype.itemsize

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        return self._source.pages(box, run)


@contextmanager
def held_out(tensor: Tensor, seed: int, run: Run, *, with_zeros: bool = False) -> Iterator[HeldOut | None]:
    """Hide a tenth of the observed cells, but no more than a fair sample needs. Gives `None` if there are too few.

    A sample of a sparse tensor would hold little but zeros. It gives `None` too, unless the two parts are to be read
    only by a loss pass `with_zeros`, which can take a whole tenth without listing them.
    """
    random, share = np.random.default_rng([seed, 2]), min(_SHARE, min(_MOST, run.chunk_cells) / tensor.observed)
    source = tensor.source if isinstance(tensor, DenseWithHoles) else tensor
    with ExitStack() as held:
        if share * tensor.observed < 1:
            parts = None
        elif isinstance(source, ObservedList):
            parts = _from_listed_cells(source, share, random, held, run)
        elif isinstance(source, DenseTensor):
            parts = _from_dense(source.array, share, random, held, run)
        else:
            parts = _from_sparse(tensor, random) if with_zeros and not tensor.weights else None
        for part in parts or ():
            part.weights = tensor.weights
        yield parts


def _observed_list(batches: Iterable[Batch], like: ChunkedArray, held: ExitStack, run: Run) -> Tensor | None:
    cells = held.enter_context(zeros(like.shape, like.dtype, run))
    for batch in batches:
        cells.add(batch, run)
    return held.enter_context(with_holes(SparseTensor(cells), run, empty_is_missing=True)) if cells.count else None


def _from_listed_cells(
    tensor: ObservedList, share: float, random: "np.random.Generator", held: ExitStack, run: Run
) -> HeldOut | None:
    parts: list[Batch] = []

    def kept() -> Iterator[Batch]:
        for numbers, found in tensor.values.array.batches(run):
            hide = random.random(len(numbers)) < share
            parts.append((numbers[hide], found[hide]))
            yield numbers[~hide], found[~hide]

    rest, hidden = _observed_list(kept(), tensor.array, held, run), _observed_list(parts, tensor.array, held, run)
    return HeldOut(rest, hidden) if rest and hidden else None


def _from_dense(
    array: ChunkedArray, share: float, random: "np.random.Generator", held: ExitStack, run: Run
) -> HeldOut | None:
    numbers = one_from_each_range(array.cells, int(share * array.cells), random)
    values = picked_values(array, positions := unravel(numbers, array.shape), run)
    if not (hidden := _observed_list([(numbers[values == values], values[values == values])], array, held, run)):
        return None
    return HeldOut(held.enter_context(with_holes(DenseTensor(_Hidden(array, positions)), run)), hidden)


def _from_sparse(tensor: Tensor, random: "np.random.Generator") -> HeldOut:
    values, holes, _ = tensor.values_and_marks()
    assert isinstance(values, SparseTensor) and isinstance(holes, SparseTensor | None)
    folds = Folds.drawn(tensor.shape, round(1 / _SHARE), random)
    is_hidden = np.arange(folds.count) == 0
    return HeldOut(
        *(InFolds(values.array, holes.array if holes else None, folds, each) for each in (~is_hidden, is_hidden))
    )
