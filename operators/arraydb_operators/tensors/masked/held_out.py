"""Hiding some observed cells, to see how well a model predicts them."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from math import prod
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
from .find_holes import NoCellsError, with_holes
from .tensor import DenseWithHoles, ObservedList

FOLDS = 5
_SHARE, _MOST, _FEWEST_FIBRES = 0.1, 50_000, 4 * FOLDS


class HeldOut(NamedTuple):
    """Tensors that share out the observed cells, and have the same weights."""

    rest: Tensor
    hidden: list[Tensor]
    """Parts that are scored separately, to show how much the error varies."""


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


class _SomeFolds(_Hidden):
    """The source with NaN outside some folds."""

    def __init__(self, source: ChunkedArray, folds: Folds, is_chosen: Values) -> None:
        super().__init__(source, [])
        self._folds, self._is_chosen = folds, is_chosen

    @contextmanager
    def lend(self, box: Box, run: Run) -> Iterator[Values]:
        with self._source.lend(box, run) as values:
            chosen = self._is_chosen[self._folds.of_cells(np.ix_(*box))]
            yield np.where(chosen, values, self.dtype.type(np.nan)).astype(self.dtype, copy=False)


def held_out(
    tensor: Tensor, count: int | None, along: int | None, seed: int, run: Run, *, with_zeros: bool = False
) -> Generator[HeldOut, None, None]:
    """Hide each of `count` folds in turn: whole fibres `along` a mode, or else single cells.

    Without a count, hide only a tenth of the cells, once, and no more than a fair sample needs. A sparse tensor's
    folds can be read only by a loss pass, `with_zeros`. Otherwise there are none.
    """
    random, share = np.random.default_rng([seed, 2]), min(_SHARE, min(_MOST, run.chunk_cells) / tensor.observed)
    source = tensor.source if isinstance(tensor, DenseWithHoles) else tensor
    has_enough = share * tensor.cells / (1 if along is None else tensor.shape[along]) >= _FEWEST_FIBRES
    is_once = count is None and has_enough and isinstance(source, ObservedList | DenseTensor)
    folds = Folds.drawn(tensor.shape, round(FOLDS / share) if is_once else count or FOLDS, along, random)
    for hidden in [range(FOLDS)] if is_once else ([each] for each in range(folds.count)):
        parts = [~np.isin(np.arange(folds.count), hidden), *(np.arange(folds.count) == each for each in hidden)]
        with ExitStack() as held:
            if isinstance(source, ObservedList):
                found = [_from_listed_cells(source, folds, each, held, run) for each in parts]
            elif isinstance(source, DenseTensor) and is_once:
                found = _sample_of_dense(source.array, share, along, random, held, run)
            elif isinstance(source, DenseTensor):
                found = [_from_dense(source.array, folds, each, held, run) for each in parts]
            else:
                found = [
                    _from_sparse(tensor, folds, each) if with_zeros and not tensor.weights else None for each in parts
                ]
            for each in filter(None, found):
                each.weights = tensor.weights
            if found[0] and any(found[1:]):
                yield HeldOut(found[0], list(filter(None, found[1:])))


def _observed_list(batches: Iterable[Batch], like: ChunkedArray, held: ExitStack, run: Run) -> Tensor | None:
    cells = held.enter_context(zeros(like.shape, like.dtype, run))
    for batch in batches:
        cells.add(batch, run)
    return held.enter_context(with_holes(SparseTensor(cells), run, empty_is_missing=True)) if cells.count else None


def _from_listed_cells(
    tensor: ObservedList, folds: Folds, is_chosen: Values, held: ExitStack, run: Run
) -> Tensor | None:
    batches = (
        (numbers[kept := is_chosen[folds.of_cells(unravel(numbers, tensor.shape))]], values[kept])
        for numbers, values in tensor.values.array.batches(run)
    )
    return _observed_list(batches, tensor.array, held, run)


def _from_dense(array: ChunkedArray, folds: Folds, is_chosen: Values, held: ExitStack, run: Run) -> Tensor | None:
    try:
        return held.enter_context(with_holes(DenseTensor(_SomeFolds(array, folds, is_chosen)), run))
    except NoCellsError:
        return None


def _sample_of_dense(
    array: ChunkedArray, share: float, along: int | None, random: "np.random.Generator", held: ExitStack, run: Run
) -> list[Tensor | None]:
    """The hidden cells are few, so they are listed."""
    length, stride = (1, 1) if along is None else (array.shape[along], prod(array.shape[along + 1 :]))
    fibres = one_from_each_range(array.cells // length, int(share * array.cells / length), random)
    numbers = (fibres // stride * stride * length + fibres % stride)[:, None] + stride * np.arange(length)
    order = np.argsort(numbers.ravel(), kind="stable")
    numbers, parts = numbers.ravel()[order], random.permutation(len(fibres)).repeat(length)[order] % FOLDS
    values = picked_values(array, positions := unravel(numbers, array.shape), run)
    masks = ((parts == part) & (values == values) for part in range(FOLDS))
    hidden = [_observed_list([(numbers[each], values[each])], array, held, run) for each in masks]
    return [held.enter_context(with_holes(DenseTensor(_Hidden(array, positions)), run)), *hidden]


def _from_sparse(tensor: Tensor, folds: Folds, is_chosen: Values) -> Tensor:
    values, holes, _ = tensor.values_and_marks()
    assert isinstance(values, SparseTensor) and isinstance(holes, SparseTensor | None)
    return InFolds(values.array, holes.array if holes else None, folds, is_chosen)
