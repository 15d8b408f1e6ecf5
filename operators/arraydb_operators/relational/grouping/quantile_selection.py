"""A quantile of a whole array, without sorting it: Floyd and Rivest's selection, in passes.

One pass counts the values and samples them. The sample gives two values that almost surely enclose the wanted rank,
and the next pass keeps only what lies between them. If that is still too much to keep, or the rank lies outside after
all, the same is done again on a narrower range. So the sample decides the number of passes, and never the result.
"""

from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np

from arraydb_storage import Block, DataError, Vector
from arraydb_storage.grid import ceil_div
from arraydb_storage.schema.types import DTYPES
from arraydb_storage.schema.values import Values

from ...runtime import scratch
from ...runtime.run import Run
from ..aggregates.functions import Quantile
from ..cell_array import CellArray
from .quantiles import counted_cells, extremes

_SAMPLE = 1 << 17
_GOLDEN = (5**0.5 - 1) / 2
Ends = tuple[Any, Any]


def selected_quantile(array: CellArray, attribute: int, quantile: Quantile, run: Run) -> Vector:
    """The attribute is of integers or floats."""
    selection = _Selection(array, attribute, run)
    with run.reservation.hold(selection.nbytes, "a quantile"):
        everything = selection.tally(None, array.population)
        return quantile.of(np.asarray(everything.between), lambda ranks: selection.values_at(ranks, everything))


@dataclass(frozen=True)
class _Tally:
    """What one pass found out about a range of values."""

    ends: Ends
    below: int
    at_low: int
    between: int
    at_high: int
    sample: Values
    """In order, all or some of the values between the ends."""

    def holds(self, ranks: Values) -> Values:
        return (ranks >= self.below) & (ranks < self.below + self.at_low + self.between + self.at_high)

    def bracket(self, places: Values) -> tuple[Ends, int]:
        """Narrower ends around one or two neighbours among the values between, and about how many they enclose."""
        size = len(self.sample)
        margin = min(2 * isqrt(size), size // 4)  # Four standard deviations of a place in the sample.
        first = int(places.min()) * size // self.between - margin
        last = int(places.max()) * size // self.between + margin
        ends = self.sample[first] if first >= 0 else self.ends[0], self.sample[last] if last < size else self.ends[1]
        return ends, (last - first + 1) * self.between // size


class _Selection:
    def __init__(self, array: CellArray, attribute: int, run: Run) -> None:
        self._array, self._attribute, self._run = array, attribute, run
        self._dtype = DTYPES[array.types[attribute]]
        self._capacity = max(64, min(run.chunk_cells // 2, max(4 * _SAMPLE, array.population // 8)))
        self.nbytes = 3 * self._dtype.itemsize * min(self._capacity, array.population)

    def values_at(self, ranks: Values, tally: _Tally) -> Values:
        """The tally holds the ranks, unless there are no values at all."""
        places = ranks - tally.below - tally.at_low
        found: Values = np.array(tally.ends, self._dtype)[(places >= 0).astype(int)]
        pending = (places >= 0) & (places < tally.between)
        if len(tally.sample) == tally.between:
            found[pending] = tally.sample[places[pending]]
        elif pending.any():
            (low, high), expected = tally.bracket(places[pending])
            sides = (tally.ends[0], low), (high, tally.ends[1])
            for ends in (low, high), *sides:
                part = self.tally(ends, tally.between if ends in sides else expected)
                if (held := pending & part.holds(ranks)).any():
                    found[held] = self.values_at(ranks[held], part)
                if not (pending := pending & ~held).any():
                    return found
            raise DataError("the array changed while its quantile was computed; store a copy of it first")
        return found

    def tally(self, ends: Ends | None, expected: int) -> _Tally:
        """One pass. Without `ends`, every value counts as between them."""
        size = min(_SAMPLE, self._capacity // 4)
        step = 1 if expected <= self._capacity // 2 else ceil_div(expected, size)
        counts, parts, kept, thinning = np.zeros(4, np.int64), [np.empty(0, self._dtype)], 0, 1

        def look(block: Block) -> tuple[list[int], Values]:
            found, between = _split(_known_values(block, self._attribute), ends)
            return found, _sampled(between, step)

        def add(result: tuple[list[int], Values]) -> None:
            nonlocal kept, thinning
            counts[:] += result[0]
            parts.append(_sampled(result[1], thinning))
            if (kept := kept + len(parts[-1])) > self._capacity:
                parts[:] = [_sampled(np.concatenate(parts), 2)]
                kept, thinning = len(parts[0]), 2 * thinning

        self._array.scan(self._run, [self._attribute], look, add, stage="Selecting")
        below, at_low, between, at_high = counts.tolist()
        sample = np.concatenate(parts)
        sample = sample if kept == between else _sampled(sample, ceil_div(kept, size))
        sample.sort()
        return _Tally(ends or extremes(self._dtype), below, at_low, between, at_high, sample)


def _known_values(block: Block, attribute: int) -> Values:
    values, counted = np.broadcast_to(block.vectors[attribute].values, block.shape), counted_cells(block, attribute)
    return values.ravel() if counted is None else values[np.broadcast_to(counted, block.shape)]


def _split(values: Values, ends: Ends | None) -> tuple[list[int], Values]:
    """A tally's four counts, and the values between the ends. Ties with an end are only counted, however many."""
    if ends is None:
        return [0, 0, len(values), 0], values
    low, high = ends
    below = np.less(values, low, out=scratch.empty(values.shape, bool))
    up_to = np.less_equal(values, high, out=scratch.empty(values.shape, bool))
    inside = values.compress(np.logical_xor(below, up_to, out=up_to))
    between, at_low = inside[(inside > low) & (inside < high)], int(np.count_nonzero(inside == low))
    return [int(np.count_nonzero(below)), at_low, len(between), len(inside) - len(between) - at_low], between


def _sampled(values: Values, step: int) -> Values:
    """A copy of one value in each `step`, at uneven places so that no period of the data is followed."""
    if step == 1:
        return values.copy()
    return values[(np.arange(ceil_div(len(values), step)) * _GOLDEN % 1 * len(values)).astype(np.int64)]
