"""Finding and filling the holes of a chunk, each in one read of it."""

from typing import NamedTuple

import numpy as np

from arraydb_storage.schema.values import Values

from ...compiler import Array, Value, Variable, fma, kernel, processor, reduce_lanes, require, select, splat
from ...runtime import scratch
from .loops import rows, vectors


class Tally(NamedTuple):
    """The counts and sums of a chunk's observed cells."""

    seen: list[Values]
    """For each mode, how many cells of each slice are observed."""
    total: float
    squares: float


def tally(values: Values, zero_filled: Values | None = None, known: Values | None = None) -> Tally:
    """Count and sum the observed cells. It also writes the values with 0 in the holes, and which cells are known."""
    seen, sums = [np.zeros(side, np.int64) for side in values.shape], np.zeros(2)
    if values.strides[0] < values.strides[-1]:
        _tally(values.T, *(None if out is None else out.T for out in (zero_filled, known)), tuple(seen[::-1]), sums)
    else:
        _tally(values, zero_filled, known, tuple(seen), sums)
    return Tally(seen, *sums.tolist())


def filled(values: Values, filler: float = 0.0) -> Values:
    """A copy with `filler` in the holes."""
    out = scratch.empty(values.shape, values.dtype)
    _fill(_flat(values), float(filler), out.reshape(-1))
    return out


def plus_residual(values: Values, modelled: Values, model_weight: float, residual_weight: float) -> Values:
    """A weighted sum of the model and of its residual, which is 0 in the holes."""
    out = scratch.empty(values.shape, np.float64)
    _plus_residual(_flat(values), _flat(modelled), float(model_weight), float(residual_weight), out.reshape(-1))
    return out


def _flat(values: Values) -> Values:
    return (values if values.flags.c_contiguous else scratch.copy(values)).reshape(-1)


@kernel
def _tally(values: Array, zero_filled: Array | None, known: Array | None, seen: tuple[Array, ...], sums: Array) -> None:
    agree, lanes = sums.has_shape(2), processor().lanes(np.float64)
    for out in (zero_filled, known):
        agree &= True if out is None else out.has_shape(*values.shape)
    for counts, side in zip(seen, values.shape, strict=True):
        agree &= counts.has_shape(side)
    require(agree, "the results do not have the shape of the chunk")
    total, squares = (Variable(splat(0, lanes, np.float64)) for _ in range(2))
    for row in rows(values.shape):
        # Summing each row apart limits the rounding error, and lets the processor overlap rows.
        row_total, row_squares, count = (Variable(splat(0, lanes, dtype)) for dtype in (float, float, np.int64))
        for at, mask in vectors(values.shape[-1], lanes):
            vector = values.at(*row, at).load(lanes, mask)
            is_known = vector == vector if mask is None else (vector == vector) & mask
            vector, ones = select(is_known, vector, 0), is_known.astype(np.int64)
            for out, result in ((zero_filled, vector), (known, is_known)):
                if out is not None:
                    out.at(*row, at).store(result, mask)
            seen[-1].at(at).store(seen[-1].at(at).load(lanes, mask) + ones, mask)
            count += ones
            row_total += (wide := vector.astype(np.float64))
            row_squares.set(fma(wide, wide, row_squares))
        total += row_total
        squares += row_squares
        for counts, at in zip(seen, row, strict=False):
            counts[at] += reduce_lanes(count.get())
    sums[0], sums[1] = reduce_lanes(total.get()), reduce_lanes(squares.get())


@kernel
def _fill(values: Array, filler: Value, out: Array) -> None:
    require(out.has_shape(*values.shape), "the result does not have the shape of the chunk")
    for at, mask in vectors(values.shape[0], lanes := processor().lanes(values.dtype)):
        vector = values.at(at).load(lanes, mask)
        out.at(at).store(select(vector == vector, vector, filler.astype(values.dtype)), mask)


@kernel
def _plus_residual(values: Array, modelled: Array, model_weight: Value, residual_weight: Value, out: Array) -> None:
    require(out.has_shape(*values.shape) & modelled.has_shape(*values.shape), "the model has another shape")
    for at, mask in vectors(values.shape[0], lanes := processor().lanes(np.float64)):
        own, model = (each.at(at).load(lanes, mask).astype(np.float64) for each in (values, modelled))
        residual = own - model
        result = select(residual == residual, residual_weight * residual, 0)
        out.at(at).store(select(model_weight == 0, result, fma(model_weight, model, result)), mask)
