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


COUNT, SUM = RunningTotal(np.add, _INT64), RunningTotal(np.add, _FLOAT64)


def count(groups: Groups, counted: Mask) -> Values:
    return groups.sizes() if counted is None else COUNT.of(groups, counted)


class Fold(ABC):
    type: Type
    totals: Sequence[RunningTotal]

    @abstractmethod
    def start(self, groups: Groups, vectors: Sequence[Vector], present: Mask) -> State:
        """The state of each group of a block, from the vector of each argument.

        It is also run on symbols, to compile it for large arrays.
        """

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
    type, totals = "int64", (COUNT,)

    def start(self, groups: Groups, vectors: Sequence[Vector], present: Mask) -> State:
        (vector,) = vectors
        return [count(groups, both(present, known(vector.nulls())))]

    def finish(self, state: State) -> Vector:
        return Vector(state[0])


def _count_and_sum(groups: Groups, vector: Vector, present: Mask) -> tuple[Mask, Values, Values]:
    """The counted cells, their number and their sum. NULLs are looked for only if the sum is NaN."""
    counted = both(present, known(vector.null))
    # Multiplying by the mask is quicker than np.where.
    total = SUM.of(groups, vector.values if counted is None else scratch.apply(np.multiply, vector.values, counted))
    if np.isnan(total).any():
        counted = both(counted, known(vector.nulls()))
        total = SUM.of(groups, vector.values, counted)
    return counted, count(groups, counted), total


@dataclass
class RealSum(Fold):
    average: bool
    type, totals = "float64", (COUNT, SUM)

    def start(self, groups: Groups, vectors: Sequence[Vector], present: Mask) -> State:
        (vector,) = vectors
        return _count_and_sum(groups, vector, present)[1:]

    def finish(self, state: State) -> Vector:
        return with_nulls(
            as_values(scratch.apply(np.divide, state[1], state[0]) if self.average else state[1]), state[0] == 0
        )


class WholeSum(Fold):
    """A sum of integers. It may wrap on the way, so a rough sum in floats detects whether the result overflowed."""

    way_out = "cast its argument to double"

    def __init__(self, source: Type) -> None:
        self.type, self._narrow = "uint64" if source == "uint64" else "int64", DTYPES[source].itemsize < 8
        self.totals = COUNT, RunningTotal(np.add, DTYPES[self.type]), SUM

    def start(self, groups: Groups, vectors: Sequence[Vector], present: Mask) -> State:
        (vector,) = vectors
        counted = both(present, known(vector.null))
        exact = self.totals[1].of(groups, vector.values, counted)
        rough = exact.astype(float) if self._narrow else SUM.of(groups, vector.values, counted)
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

    def start(self, groups: Groups, vectors: Sequence[Vector], present: Mask) -> State:
        (vector,) = vectors
        return super().start(groups, [Vector(vector.values.view(np.int64), vector.null)], present)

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
                COUNT,
                RunningTotal(np.maximum, self._held, limits.min)
                if largest
                else RunningTotal(np.minimum, self._held, limits.max),
            ]

    def start(self, groups: Groups, vectors: Sequence[Vector], present: Mask) -> State:
        (vector,) = vectors
        counted = both(present, known(vector.null))
        extreme = self.totals[-1].of(groups, vector.values.view(self._held), counted)
        return [extreme] if len(self.totals) == 1 else [count(groups, counted), extreme]

    def finish(self, state: State) -> Vector:
        if len(state) == 1:
            return Vector(state[0])
        return with_nulls(np.where(state[0], state[1], 0).astype(self._held).view(DTYPES[self.type]), state[0] == 0)


class Product(Fold):
    type, totals = "float64", (COUNT, RunningTotal(np.multiply, _FLOAT64, 1))

    def start(self, groups: Groups, vectors: Sequence[Vector], present: Mask) -> State:
        (vector,) = vectors
        counted = both(present, known(vector.nulls()))
        return count(groups, counted), self.totals[1].of(groups, vector.values, counted)

    def finish(self, state: State) -> Vector:
        return with_nulls(state[1], state[0] == 0)


class Comoments(Fold):
    """The count, each argument's mean, and for some pairs of arguments the sum of the products of their deviations.

    Deviations are from each part's own mean, and parts are merged as by Chan, Golub and LeVeque. Several arguments
    must be NULL in the same cells, or those cells must not be `present`.
    """

    type = "float64"

    def __init__(self, arguments: int, pairs: Sequence[tuple[int, int]]) -> None:
        self._pairs, self._first_sum = pairs, 1 + arguments
        self.totals = COUNT, *[SUM] * (arguments + len(pairs))

    def start(self, groups: Groups, vectors: Sequence[Vector], present: Mask) -> State:
        sums = [_count_and_sum(groups, vector, present) for vector in vectors]
        counted, number, _ = sums[0]
        means = [as_values(total / np.maximum(number, 1)) for _, _, total in sums]
        gaps = [
            scratch.apply(np.subtract, x.values, groups.spread(mean)) for x, mean in zip(vectors, means, strict=True)
        ]
        products = (as_values(scratch.apply(np.multiply, gaps[a], gaps[b])) for a, b in self._pairs)
        return number, *means, *(SUM.of(groups, each, counted) for each in products)

    def merge(self, groups: Groups, state: State) -> State:
        numbers, own_means, sums = state[0], state[1 : self._first_sum], state[self._first_sum :]
        number = COUNT.of(groups, numbers)
        shares = numbers / np.maximum(groups.spread(number), 1)
        means = [SUM.of(groups, shares * each) for each in own_means]
        gaps = [own - groups.spread(mean) for own, mean in zip(own_means, means, strict=True)]
        pairs = zip(sums, self._pairs, strict=True)
        return number, *means, *(SUM.of(groups, own + numbers * gaps[a] * gaps[b]) for own, (a, b) in pairs)

    def join(self, first: State, second: State, out: State) -> None:
        number, divisor = first[0], np.maximum(first[0] + second[0], 1)
        share, gaps = second[0] / divisor, [second[at] - first[at] for at in range(1, self._first_sum)]
        for at, (a, b) in enumerate(self._pairs, self._first_sum):
            np.add(first[at], second[at] + number * share * gaps[a] * gaps[b], out=out[at])
        for at in range(1, self._first_sum):
            np.add(number / divisor * first[at], share * second[at], out=out[at])
        np.add(number, second[0], out=out[0])

    def finish(self, state: State) -> Vector:
        """The last pair's sum."""
        return with_nulls(state[-1], state[0] == 0)


class Variance(Comoments):
    def __init__(self, sample: bool, root: bool) -> None:
        super().__init__(1, [(0, 0)])
        self._sample, self._root = sample, root

    def finish(self, state: State) -> Vector:
        variance = super().finish(state).values / (state[0] - self._sample)
        return with_nulls(as_values(np.sqrt(variance) if self._root else variance), state[0] <= self._sample)
