"""Arranging a block's axes for the kernel: in the order of memory, and joined into the longest possible rows."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

AxisGrouping = bytes | bool
"""True keeps an axis and false folds it whole. Otherwise these are the bytes of each position's group, as int64."""
RowGrouping = Literal["folded", "kept", "numbered"]

_LEAST_AXES = 3
"""Axes of length 1 are added up to this number, so that most blocks share their compiled code."""
_ROWS_AT_ONCE, _PLANES_AT_ONCE = 8, 4
"""The longest run of the last axis but one, and of earlier axes. Longer runs would be too many streams to prefetch."""


class Layout(NamedTuple):
    order: tuple[int, ...]
    """The block's axes, from the outermost in memory to the innermost."""
    sides: Shape
    """The shape of the block after its axes are ordered and joined. The last of these axes runs along a row."""
    input_sides: tuple[Shape, ...]
    """The same for each input, with 1 where it broadcasts."""
    group_shape: Shape
    """The number of groups along each axis in `order`."""
    group_sides: Shape
    """The number of groups along each joined axis."""
    runs: tuple[Values, ...]
    """For each joined axis but the last, runs of positions that are in one group: their start, stop and group."""
    row_grouping: RowGrouping
    columns: Values | None
    """The group of each position in a row, if they are numbered."""


@lru_cache(64)
def layout_of(shape: Shape, groupings: tuple[AxisGrouping, ...], inputs: tuple[tuple[Shape, Shape], ...]) -> Layout:
    """Each input is given by its shape and strides, and has as many axes as the block."""
    steps = [[stride * (side > 1) for side, stride in zip(*each, strict=True)] for each in inputs]
    leading = max(steps, key=lambda own: prod(side for side, step in zip(shape, own, strict=True) if step), default=())
    order = sorted(range(len(shape)), key=lambda axis: -abs(leading[axis]) if leading and leading[axis] else -np.inf)
    groupings = tuple(map(_simplest, groupings))

    def continues(outer: int, inner: int) -> bool:
        alike = isinstance(groupings[inner], bool) and groupings[outer] is groupings[inner]
        return alike and all(own[outer] == own[inner] * shape[inner] for own in steps)

    joined: list[list[int]] = []
    for axis in (axis for axis in order if shape[axis] > 1):
        if joined and continues(joined[-1][-1], axis):
            joined[-1].append(axis)
        else:
            joined.append([axis])
    joined = [[] for _ in range(_LEAST_AXES - len(joined))] + joined

    def sides_of(own: Sequence[int]) -> Shape:
        return tuple([prod([own[axis] for axis in axes]) for axes in joined])

    sides, counts = sides_of(shape), list(map(_group_count, groupings, shape))
    *outer, last = (groupings[axes[0]] if axes else False for axes in joined)
    # A folded row has only one total to store, so it gains nothing from leaving the order of memory.
    longest = [*[_PLANES_AT_ONCE if last else 1] * (len(outer) - 1), _ROWS_AT_ONCE]
    return Layout(
        tuple(order),
        sides,
        tuple([sides_of(own) for own, _ in inputs]),
        tuple([counts[axis] for axis in order]),
        sides_of(counts),
        tuple(map(_runs, outer, sides, longest)),
        "numbered" if isinstance(last, bytes) else "kept" if last else "folded",
        np.frombuffer(last, np.int64) if isinstance(last, bytes) else None,
    )


def _simplest(grouping: AxisGrouping) -> AxisGrouping:
    return grouping == np.arange(len(grouping) // 8).tobytes() or grouping if isinstance(grouping, bytes) else grouping


def _group_count(grouping: AxisGrouping, length: int) -> int:
    return int(np.frombuffer(grouping, np.int64).max()) + 1 if isinstance(grouping, bytes) else length**grouping


def _runs(grouping: AxisGrouping, length: int, longest: int) -> Values:
    positions = np.arange(length)
    numbers = np.frombuffer(grouping, np.int64) if isinstance(grouping, bytes) else positions * grouping
    firsts = np.maximum.accumulate(positions * (np.diff(numbers, prepend=-1) != 0))
    starts = np.flatnonzero((positions - firsts) % longest == 0)
    return np.stack([starts, np.append(starts[1:], length), numbers[starts]], 1)
