"""Linear interpolation along one axis of a chunk: onto other positions, and across holes."""

import numpy as np

from arraydb_storage.schema.values import Values

from ..compiler import Array, Value, fma, kernel, loop, processor, require, select, when
from .masked.loops import rows, vectors


def resample(values: Values, axis: int, low: Values, high: Values, share: Values, out: Values) -> None:
    """Position j of `out` lies `share[j]` of the way from position `low[j]` of `values` to `high[j]`."""
    if low.size and not 0 <= min(low.min(), high.min()) <= max(low.max(), high.max()) < values.shape[axis]:
        raise ValueError("a position lies outside the chunk")
    _resample(values, low, high, share, out, axis=axis)


@kernel
def _resample(values: Array, low: Array, high: Array, share: Array, out: Array, *, axis: int) -> None:
    count, lanes = out.shape[axis], processor().lanes(np.float64)
    agree = low.has_shape(count) & high.has_shape(count) & share.has_shape(count)
    require(agree & out.has_shape(*values.shape[:axis], count, *values.shape[axis + 1 :]), "the shapes do not agree")

    def between(first: Value, second: Value, part: Value) -> Value:
        first, second = first.astype(np.float64), second.astype(np.float64)
        return select(part == 0, first, fma(part, second, (1 - part) * first))

    for row in rows(out.shape):
        if axis == out.ndim - 1:
            for at in loop(count):
                out[(*row, at)] = between(values[(*row, low[at])], values[(*row, high[at])], share[at])
        else:
            first, second = (values.part(*row[:axis], each[row[axis]], *row[axis + 1 :]) for each in (low, high))
            part = share[row[axis]].broadcast(lanes)
            for at, mask in vectors(out.shape[-1], lanes):
                out.at(*row, at).store(
                    between(first.at(at).load(lanes, mask), second.at(at).load(lanes, mask), part), mask
                )


def fill_holes(values: Values, places: Values, ends: Values, *, is_nearest: bool) -> None:
    """Fill in place the holes of A x J x B values along the middle axis, whose positions lie at ascending `places`.

    `ends` is 2 x 2 x A x B: before the first position and after the last, the place and the value of the nearest known
    cell, or NaN.
    """
    _fill_holes(values, places, ends[0], ends[1], np.empty(values.shape[2], np.int64), is_nearest=is_nearest)


@kernel
def _fill_holes(values: Array, places: Array, before: Array, after: Array, starts: Array, *, is_nearest: bool) -> None:
    count, length, width = values.shape
    agree = before.has_shape(2, count, width) & after.has_shape(2, count, width) & starts.has_shape(width)
    require(agree & places.has_shape(length), "the shapes do not agree")

    def close_gap(outer: Value, inner: Value, stop: Value, place: Value, value: Value) -> None:
        start = starts[inner]
        with when(start < stop):
            last = select(start > 0, start - 1, 0)
            origin = select(start > 0, places[last], before[0, outer, inner])
            first = select(start > 0, values[outer, last, inner].astype(np.float64), before[1, outer, inner])
            for at in loop(start, stop):
                part = (places[at] - origin) / (place - origin)
                nearest = select(part == part, select(part <= 0.5, first, value), part)
                values[outer, at, inner] = nearest if is_nearest else fma(part, value, (1 - part) * first)

    for outer in loop(count):
        for inner in loop(width):
            starts[inner] = 0
        for at in loop(length):
            for inner in loop(width):
                value = values[outer, at, inner].astype(np.float64)
                with when(value == value):
                    close_gap(outer, inner, at, places[at], value)
                    starts[inner] = at + 1
        for inner in loop(width):
            close_gap(outer, inner, length, after[0, outer, inner], after[1, outer, inner])
