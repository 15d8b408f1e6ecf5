"""Checking the weights of a tensor's cells, and making a hole of each cell whose weight is 0."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from math import prod
from operator import getitem
from typing import Any, NoReturn

import numpy as np

from arraydb_storage import Box, DataError, LimitError
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, Modes, float_type, other_modes
from ...arrays.mapped import MappedArray
from ...arrays.materialise import materialise
from ...kernels.cell_numbers import ravel, unravel
from ...runtime.run import Run
from ..dense.tensor import DenseTensor
from ..sparse.batches import batch_size
from ..sparse.nonzeros import Nonzeros, zeros
from ..sparse.tensor import SparseTensor
from ..tensor import Tensor
from ..weights import Weights

MAX_LISTED_HOLES = 1 << 28
_FLOAT64 = np.dtype(np.float64)


@contextmanager
def weighted(
    tensor: Tensor, given: ChunkedArray, modes: Modes, run: Run, *, empty_is_missing: bool
) -> Iterator[tuple[Tensor, Weights]]:
    """The tensor with NaN in each cell of weight 0, and the weights. `given` has only the tensor's `modes`.

    A weight may be NULL where the tensor is NULL too.
    """
    with ExitStack() as held:
        array: ChunkedArray = MappedArray(_as_float64, _FLOAT64, given)
        if given.computed or array.nbytes <= run.spare_bytes // 4:
            array = held.enter_context(materialise(array, run, run.spare_bytes // 4))
        weights, (has_zeros, has_nulls) = Weights(array, modes, tensor.shape), _check(array, run)
        if isinstance(tensor, SparseTensor) and (has_zeros or has_nulls):
            listed = held.enter_context(zeros(tensor.shape, tensor.dtype, run))
            _copy_weighted_cells(tensor.array, weights, listed, run)
            if not empty_is_missing:
                _list_holes(weights, listed, run)
            tensor = SparseTensor(listed)
        elif isinstance(tensor, DenseTensor):
            if has_nulls:
                _check_nulls_lie_in_holes(tensor.array, weights, run)
            if has_zeros:
                tensor = tensor.mapped(_null_where_zero, float_type(tensor.dtype), weights.everywhere)
                if tensor.array.nbytes <= run.spare_bytes // 3:
                    tensor = held.enter_context(tensor.materialised(run))
        if has_nulls and weights.is_held:
            np.nan_to_num(weights.values, copy=False)
        elif has_nulls:
            weights = replace(weights, array=MappedArray(np.nan_to_num, _FLOAT64, array))
        yield tensor, weights


def _as_float64(values: Values) -> Values:
    return np.asarray(values, np.float64)


def _null_where_zero(values: Values, weights: Values) -> Values:
    return np.where(weights == 0, np.nan, values).astype(float_type(values.dtype), copy=False)


def _check(weights: ChunkedArray, run: Run) -> tuple[bool, bool]:
    """Refuse a weight that is negative or infinite. Return whether any is 0, and whether any is NULL."""

    def look(box: Box, values: Values) -> tuple[bool, bool]:
        if len(wrong := np.argwhere((values < 0) | np.isinf(values))):
            place, weight = list(map(getitem, box, wrong[0])), values[tuple(wrong[0])]
            raise DataError(f"the weight at {place} is {weight:g}, but a weight must be finite and at least 0")
        return bool((values == 0).any()), bool(np.isnan(values).any())

    found: list[tuple[bool, bool]] = []
    weights.scan(run, look, lambda _, part: found.append(part), scratch_bytes=3 * prod(weights.grid(run).largest))
    return any(part[0] for part in found), any(part[1] for part in found)


def _refuse_null(cell: Iterable[Any]) -> NoReturn:
    raise DataError(
        f"the cell at {list(map(int, cell))} has a value, but its weight is NULL; to leave the cell out, give it the "
        "weight 0, as with coalesce(w, 0)"
    )


def _check_nulls_lie_in_holes(array: ChunkedArray, weights: Weights, run: Run) -> None:
    def look(box: Box, values: Values) -> None:
        with weights.everywhere.lend(box, run) as own:
            if (is_wrong := np.isnan(own) & (values == values)).any():
                _refuse_null(map(getitem, box, np.unravel_index(is_wrong.argmax(), values.shape)))

    array.scan(run, look, scratch_bytes=11 * prod(array.grid(run).largest), stage="Checking")


def _copy_weighted_cells(cells: Nonzeros, weights: Weights, out: Nonzeros, run: Run) -> None:
    for numbers, values in cells.batches(run):
        own = weights.at(positions := unravel(numbers, cells.shape))
        if len(wrong := np.flatnonzero(np.isnan(own) & (values == values))):
            _refuse_null(at[wrong[0]] for at in positions)
        out.add((numbers[own > 0], values[own > 0]), run)


def _list_holes(weights: Weights, out: Nonzeros, run: Run) -> None:
    """Add NaN at each cell of weight 0, to an array whose empty cells are zeros."""
    rest = other_modes(out.order, weights.modes)
    sides = [out.shape[mode] for mode in rest]
    if len(wrong := np.argwhere(np.isnan(weights.values.reshape(weights.placed)))):
        _refuse_null(wrong[0])
    places = np.argwhere(weights.values == 0)
    if (count := len(places) * prod(sides)) > MAX_LISTED_HOLES:
        raise LimitError(
            f"weights of 0 make {count:,} holes, which passes the limit of {MAX_LISTED_HOLES:,} for a sparse array; "
            "leave those slices out of the array instead"
        )
    for start in range(0, count, size := batch_size(run)):
        place, *others = np.unravel_index(np.arange(start, min(count, start + size)), (len(places), *sides))
        by_mode = dict(zip((*weights.modes, *rest), (*places[place].T, *others), strict=True))
        out.add((ravel([by_mode[mode] for mode in range(out.order)], out.shape), np.full(len(place), np.nan)), run)
