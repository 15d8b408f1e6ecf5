"""How the cells of a block are assigned to groups: by a group number for each row, or along the block's axes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ...kernels.folds.layout import AxisGrouping
from ...runtime import scratch

WHOLE = np.zeros(1, int)
"""The group numbers of an axis of any length that is folded whole."""


class Groups(ABC):
    shape: Shape
    """The shape of the block."""

    @abstractmethod
    def fold(self, function: np.ufunc, values: Values, dtype: np.dtype[Any], identity: Any) -> Values:
        """One new value per group, from values that broadcast to the block."""

    @abstractmethod
    def spread(self, totals: Values) -> Values:
        """Each cell's group's value, shaped to broadcast."""

    @abstractmethod
    def sizes(self) -> Values:
        """How many cells each group has."""


class RowGroups(Groups):
    """Each row has the number of its group."""

    def __init__(self, numbers: Values, count: int) -> None:
        self._numbers, self._count, self.shape = numbers, count, numbers.shape

    def fold(self, function: np.ufunc, values: Values, dtype: np.dtype[Any], identity: Any) -> Values:
        values = np.broadcast_to(values, self.shape)
        if self._count == 1:
            return np.asarray(function.reduce(values, dtype=dtype, keepdims=True, initial=identity))
        totals = np.full(self._count, identity, dtype)
        function.at(totals, self._numbers, values.astype(dtype, copy=False))
        return totals

    def spread(self, totals: Values) -> Values:
        return np.asarray(totals[self._numbers])

    def sizes(self) -> Values:
        return np.bincount(self._numbers, minlength=self._count)


class SingleRows(Groups):
    """Each row is a group of its own."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def fold(self, function: np.ufunc, values: Values, dtype: np.dtype[Any], identity: Any) -> Values:
        values = np.broadcast_to(values, self.shape)
        if function is np.add and values.dtype == dtype == np.int64:
            return values
        return np.asarray(function(np.asarray(identity, dtype), values, dtype=dtype, casting="unsafe"))

    def spread(self, totals: Values) -> Values:
        return totals

    def sizes(self) -> Values:
        return np.broadcast_to(np.int64(1), self.shape)


class AxisGroups(Groups):
    """Each axis of a dense block gives its positions numbers from 0, leaving none out. `None` keeps them all apart."""

    def __init__(self, shape: Shape, numbers: Sequence[Values | None]) -> None:
        self.shape = shape
        given = {axis: each for axis, each in enumerate(numbers) if each is not None}
        self._whole = tuple([axis for axis, each in given.items() if not np.count_nonzero(each)])
        self._numbers = {axis: each for axis, each in given.items() if axis not in self._whole}

    @property
    def groupings(self) -> tuple[AxisGrouping, ...]:
        """The same groups, as the compiled folds take them."""
        numbered = {axis: numbers.astype(np.int64).tobytes() for axis, numbers in self._numbers.items()}
        return tuple([numbered.get(axis, axis not in self._whole) for axis in range(len(self.shape))])

    def fold(self, function: np.ufunc, values: Values, dtype: np.dtype[Any], identity: Any) -> Values:
        values = np.broadcast_to(values, self.shape)
        if self._whole or not self._numbers:
            values = _reduce(function, values, self._whole, dtype)
        for axis, numbers in self._numbers.items():
            if (numbers[1:] < numbers[:-1]).any():
                values = values.take(np.argsort(numbers, kind="stable"), axis)
            values = _fold_runs(function, values, axis, np.bincount(numbers), dtype)
        return values

    def spread(self, totals: Values) -> Values:
        for axis, numbers in self._numbers.items():
            totals = totals.take(numbers, axis)
        return totals

    def sizes(self) -> Values:
        sides = [1 if axis in self._whole else side for axis, side in enumerate(self.shape)]
        sizes = np.full([1] * len(sides), prod(self.shape) // prod(sides))
        for axis, numbers in self._numbers.items():
            counts = np.bincount(numbers)
            sizes, sides[axis] = sizes * counts.reshape(-1, *[1] * (len(sides) - axis - 1)), len(counts)
        return np.broadcast_to(sizes, sides)


def _reduce(function: np.ufunc, values: Values, axes: tuple[int, ...], dtype: np.dtype[Any]) -> Values:
    if values.dtype == bool and function is np.add and len(axes) == values.ndim:
        return np.full([1] * values.ndim, np.count_nonzero(values), dtype)
    # On short rows, einsum is twice as fast as a reduction.
    if values.dtype == dtype == np.float64 and function is np.add:
        kept = [axis for axis in range(values.ndim) if axis not in axes]
        return np.expand_dims(np.einsum(values, range(values.ndim), kept), axes) if axes else scratch.copy(values)
    return np.asarray(function.reduce(values, axes, dtype, keepdims=True))


def _fold_runs(function: np.ufunc, values: Values, axis: int, lengths: Values, dtype: np.dtype[Any]) -> Values:
    before, after, ends = values.shape[:axis], values.shape[axis + 1 :], np.cumsum(lengths)
    if lengths.min() == lengths.max() and prod(after) > 1:
        return _reduce(function, values.reshape(*before, len(lengths), -1, *after), (axis + 1,), dtype).squeeze(
            axis + 1
        )
    if prod(after) < 16 or len(lengths) * 1000 > values.size:
        return np.asarray(function.reduceat(values, ends - lengths, axis, dtype))
    return np.concatenate([_reduce(function, run, (axis,), dtype) for run in np.split(values, ends[:-1], axis)], axis)
