"""Aggregates that need only a few running totals per group, whose partial results can be merged in any grouping."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage import DataError, Vector
from arraydb_storage.grid import Shape
from arraydb_storage.schema.types import DTYPES, Type
from arraydb_storage.schema.values import Values

from ...expressions.nodes import Mask, both, known, with_nulls
from ...kernels.folds.tracing import as_values
from ...runtime import scratch
from .groups import Groups

State = Sequence[Values]
"""One array per running total, with one value per group. The first counts the values that are not NULL."""
_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)


class RunningTotal(NamedTuple):
    function: np.ufunc
    dtype: np.dtype[Any]
    identity: Any = 0

    def of(self, groups: Groups, values: Values, counted: Mask = None) -> Values:
        if counted is not None:
            values = scratch.where(counted, values, np.asarray(self.identity, values.dtype))
        return groups.fold(self.function, values, self.dtype, self.identity)


_COUNT, _SUM = RunningTotal(np.add, _INT64), RunningTotal(np.add, _FLOAT64)


def count(groups: Groups, counted: Mask) -> Values:
    return groups.sizes() if counted is None else _COUNT.of(groups, counted)


class Fold(ABC):
    type: Type
    totals: Sequence[RunningTotal]

    @abstractmethod
    def start(self, groups: Groups, vector: Vector, present: Mask) -> State:
        """The state of each group of a block. It is also run on symbols, to compile it for large arrays."""

    @abstractmethod
    def finish(self, state: State) -> Vector: ...

    def blank(self, shape: Shape) -> State:
        return [scratch.full(shape, total.identity, total.dtype) for total in self.totals]

    def merge(self, groups: Groups, state: State) -> State:
        """Join partial results that belong together."""
        return [total.of(groups, values) for total, values in zip(self.totals, state, strict=True)]

    def add(self, state: State, index: Any, more: State) -> None:
        """Merge `more` into the groups at `index`."""
        own = [np.asarray(values[index]) for values in state]
        self.join(own, more, own)
        for values, merged in zip(state, own, strict=True):
            if not np.may_share_memory(merged, values):  # Slices give a view, which is already in place.
                values[index] = merged

    def join(self, first: State, second: State, out: State) -> None:
        """Merge two states group by group. `out` may be the first."""
        for total, own, more, merged in zip(self.totals, first, second, out, strict=True):
            total.function(own, more, out=merged)


class Count(Fold):
    type, totals = "int64", (_COUNT,)

    def start(self, groups: Groups, vector: Vector, present: Mask) -> State:
        return [count(groups, both(present, known(vector.nulls())))]

    def finish(self, state: State) -> Vector:
        return Vector(state[0])


def _count_and_sum(groups: Groups, vector: Vector, present: Mask) -> tuple[Mask, Values, Values]:
    """The counted cells, their number and their sum. NULLs are looked for only if the sum is NaN."""
    counted = both(present, known(vector.null))
    # Multiplying by the mask is quicker than np.where.
    total = _SUM.of(groups, vector.values if counted is None else scratch.apply(np.multiply, vector.values, counted))
    if np.isnan(total).any():
        counted = both(counted, known(vector.nulls()))
        total = _SUM.of(groups, vector.values, counted)
    return counted, count(groups, counted), total


@dataclass
class RealSum(Fold):
    average: bool
    type, totals = "float64", (_COUNT, _SUM)

    def start(self, groups: Groups, vector: Vector, present: Mask) -> State:
        return _count_and_sum(groups, vector, present)[1:]

    def finish(self, state: State) -> Vector:
        return with_nulls(
            np.asarray(scratch.apply(np.divide, state[1], state[0]) if self.average else state[1]), state[0] == 0
        )


class WholeSum(Fold):
    """A sum of integers. It may wrap on the way, so a rough sum in floats detects whether the result overflowed."""

    way_out = "cast its argument to double"

    def __init__(self, source: Type) -> None:
        self.type, self._narrow = "uint64" if source == "uint64" else "int64", DTYPES[source].itemsize < 8
        self.totals = _COUNT, RunningTotal(np.add, DTYPES[self.type]), _SUM

    def start(self, groups: Groups, vector: Vector, present: Mask) -> State:
        counted = both(present, known(vector.null))
        exact = self.totals[1].of(groups, vector.values, counted)
        rough = exact.astype(float) if self._narrow else _SUM.of(groups, vector.values, counted)
        return count(groups, counted), exact, rough

    def finish(self, state: State) -> Vector:
        if (np.abs(state[1] - state[2]) > 2.0**62).any():
            raise DataError(f"a sum overflows {self.type}; {self.way_out}")
        return with_nulls(state[1], state[0] == 0)


class DurationSum(WholeSum):
    way_out = "sum the epoch of the durations instead"

    def __init__(self, type: Type) -> None:
        super().__init__("int64")
        self.type = type

    def start(self, groups: Groups, vector: Vector, present: Mask) -> State:
        return super().start(groups, Vector(vector.values.view(np.int64), vector.null), present)

    def finish(self, state: State) -> Vector:
        counts, null = super().finish(state)
        return Vector(counts.view(DTYPES[self.type]), null)


class DurationMean(DurationSum):
    """Rounded to the duration's unit."""

    def finish(self, state: State) -> Vector:
        count, exact, approximate = np.maximum(state[0], 1), state[1], state[2]
        quotient, remainder = np.divmod(exact, count)
        wrapped = np.abs(exact - approximate) > 2.0**62
        mean = np.where(wrapped, np.rint(approximate / count).astype(np.int64), quotient + (2 * remainder >= count))
        return with_nulls(mean.view(DTYPES[self.type]), state[0] == 0)


class Extreme(Fold):
    def __init__(self, type: Type, largest: bool) -> None:
        self.type, dtype = type, DTYPES[type]
        self._held = _INT64 if dtype.kind in "Mm" else np.dtype(np.uint8) if dtype.kind == "b" else dtype
        if dtype.kind == "f":  # fmax and fmin ignore NaN, so no count is needed.
            self.totals = [RunningTotal(np.fmax if largest else np.fmin, dtype, np.nan)]
        else:
            limits = np.iinfo(self._held)
            self.totals = [
                _COUNT,
                RunningTotal(np.maximum, self._held, limits.min)
                if largest
                else RunningTotal(np.minimum, self._held, limits.max),
            ]

    def start(self, groups: Groups, vector: Vector, present: Mask) -> State:
        counted = both(present, known(vector.null))
        extreme = self.totals[-1].of(groups, vector.values.view(self._held), counted)
        return [extreme] if len(self.totals) == 1 else [count(groups, counted), extreme]

    def finish(self, state: State) -> Vector:
        if len(state) == 1:
            return Vector(state[0])
        return with_nulls(np.where(state[0], state[1], 0).astype(self._held).view(DTYPES[self.type]), state[0] == 0)


@dataclass
class Variance(Fold):
    """Squares are summed about each part's own mean, and parts merged as by Chan, Golub and LeVeque."""

    sample: bool
    root: bool
    type, totals = "float64", (_COUNT, _SUM, _SUM)

    def start(self, groups: Groups, vector: Vector, present: Mask) -> State:
        counted, number, total = _count_and_sum(groups, vector, present)
        mean = as_values(total / np.maximum(number, 1))
        deviations = scratch.apply(np.subtract, vector.values, groups.spread(mean))
        return number, mean, _SUM.of(groups, as_values(scratch.apply(np.square, deviations)), counted)

    def merge(self, groups: Groups, state: State) -> State:
        numbers, means, squares = state
        number = _COUNT.of(groups, numbers)
        mean = _SUM.of(groups, numbers / np.maximum(groups.spread(number), 1) * means)
        return number, mean, _SUM.of(groups, squares + numbers * (means - groups.spread(mean)) ** 2)

    def join(self, first: State, second: State, out: State) -> None:
        (number, mean, squares), (more_number, more_mean, more_squares) = first, second
        divisor, gap = np.maximum(number + more_number, 1), more_mean - mean
        share = more_number / divisor
        np.add(squares, more_squares + number * share * gap * gap, out=out[2])
        np.add(number / divisor * mean, share * more_mean, out=out[1])
        np.add(number, more_number, out=out[0])

    def finish(self, state: State) -> Vector:
        variance = state[2] / (state[0] - self.sample)
        return with_nulls(np.asarray(np.sqrt(variance) if self.root else variance), state[0] <= self.sample)
