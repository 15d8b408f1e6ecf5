"""The moments of the columns of a matrix, and its centred copy, each in one read. NaN is a hole."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from arraydb_storage.schema.values import Values

from ..compiler import Array, Value, Variable, fma, kernel, loop, processor, reduce_lanes, require, select, splat
from ..runtime import scratch
from .masked.loops import vectors

_BAND = 4
"""How many lines of memory are read side by side."""


def column_moments(matrix: Values, weights: Values | None, shift: Values | None) -> tuple[Values, Values]:
    """Count the observed cells of each row. Also return three sums for each column, as the rows of a matrix.

    They are the count of its observed cells, and the weighted sums of those cells and of their squares. Each row has a
    weight, and each column's `shift` is subtracted first.
    """
    counts, moments = np.zeros(len(matrix)), np.zeros((3, matrix.shape[1]))
    is_row_major = _is_row_major(matrix)
    _add_moments(matrix if is_row_major else matrix.T, weights, shift, counts, moments, is_row_major=is_row_major)
    return counts, moments


def centred(matrix: Values, shift: Values | None, scales: tuple[Values | None, Values | None], dtype: Any) -> Values:
    """Subtract each column's `shift`, multiply by the `scales` of the rows and the columns, and put 0 in the holes."""
    if _is_row_major(matrix):
        _centre(matrix, None, shift, *scales, out := scratch.empty(matrix.shape, dtype))
        return out
    _centre(matrix.T, shift, None, *scales[::-1], out := scratch.empty(matrix.shape[::-1], dtype))
    return out.T


def _is_row_major(matrix: Values) -> bool:
    return abs(matrix.strides[0]) >= abs(matrix.strides[1])


def _bands(count: Value) -> Iterator[list[Value]]:
    """A loop over several lines at a time, and then over each of those that are left."""
    whole = count - count % _BAND
    for first in loop(0, whole, _BAND):
        yield [first + offset for offset in range(_BAND)]
    for line in loop(whole, count):
        yield [line]


def _require_lengths(*pairs: tuple[Array | None, Value]) -> None:
    for vector, length in pairs:
        if vector is not None:
            require(vector.has_shape(length), "a vector does not have the length of the matrix's side")


@kernel
def _add_moments(
    lines: Array, weights: Array | None, shift: Array | None, counts: Array, moments: Array, *, is_row_major: bool
) -> None:
    """Sums across the lines are kept in memory, and sums along a line in registers."""
    (rows, columns), lanes = lines.shape[:: 1 if is_row_major else -1], processor().lanes(float)
    _require_lengths((weights, rows), (counts, rows), (shift, columns))
    require(moments.has_shape(3, columns), "the moments do not have the matrix's columns")
    of_rows, of_columns = [counts], [moments.part(number) for number in range(3)]
    along, across = (of_rows, of_columns) if is_row_major else (of_columns, of_rows)
    for band in _bands(lines.shape[0]):
        totals = [[Variable(splat(0, lanes, float)) for _ in along] for _ in band]
        for at, mask in vectors(lines.shape[1], lanes):
            shared = [Variable(each.at(at).load(lanes, mask)) for each in across]
            for line, own in zip(band, totals, strict=True):
                value = lines.at(line, at).load(lanes, mask).astype(float)
                is_known = value == value if mask is None else (value == value) & mask
                if shift is not None:
                    value = value - (shift.at(at).load(lanes, mask) if is_row_major else shift[line])
                weighted = value = select(is_known, value, 0)
                if weights is not None:
                    weighted = value * (weights[line] if is_row_major else weights.at(at).load(lanes, mask))
                (in_row,), (in_column, total, squares) = (own, shared) if is_row_major else (shared, own)
                for count in (in_row, in_column):
                    count.set(select(is_known, count + 1, count))
                total += weighted
                squares.set(fma(weighted, value, squares))
            for target, result in zip(across, shared, strict=True):
                target.at(at).store(result.get(), mask)
        for line, own in zip(band, totals, strict=True):
            for target, result in zip(along, own, strict=True):
                target[line] = reduce_lanes(result.get())


@kernel
def _centre(
    lines: Array,
    line_shift: Array | None,
    shift: Array | None,
    line_scale: Array | None,
    scale: Array | None,
    out: Array,
) -> None:
    (count, length), lanes = lines.shape, processor().lanes(out.dtype)
    _require_lengths((line_shift, count), (line_scale, count), (shift, length), (scale, length))
    require(out.has_shape(count, length), "the result does not have the shape of the matrix")
    for band in _bands(count):
        for at, mask in vectors(length, lanes):
            for line in band:
                value = lines.at(line, at).load(lanes, mask).astype(out.dtype)
                value = value if line_shift is None else value - line_shift[line]
                value = value if shift is None else value - shift.at(at).load(lanes, mask)
                value = value if line_scale is None else value * line_scale[line]
                value = value if scale is None else value * scale.at(at).load(lanes, mask)
                out.at(line, at).store(select(value == value, value, 0), mask)
