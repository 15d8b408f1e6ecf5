"""Covering the rows of a matrix with vectors, without masks or padding.

A strip is as many columns as the registers hold. Its last vector ends at its last column, and may overlap the vector
before it. Widths therefore fall into a few classes, and a kernel is compiled once for each class.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ...compiler import Pointer, Value, Variable, constant, processor, require, splat

_MOST_VECTORS = 8


class Cover(NamedTuple):
    """The vectors that cover a strip."""

    lanes: tuple[int, ...]
    overlaps: bool = False


@cache
def strips(width: int) -> list[tuple[slice, Cover]]:
    """The columns of each strip of a float64 matrix, and the vectors that cover them."""
    longest = processor().lanes(np.float64)
    most = _MOST_VECTORS * longest
    return [(slice(at, at + most), _cover(min(most, width - at), longest)) for at in range(0, width, most)]


def _cover(width: int, longest: int) -> Cover:
    lanes = min(longest, 1 << (width.bit_length() - 1))
    whole, rest = divmod(width, lanes)
    if not rest:
        return Cover((lanes,) * whole)
    # In a narrow strip, a short last vector often saves reading one more cache line.
    last = 1 << (rest - 1).bit_length() if whole < 3 else lanes
    return Cover((*[lanes] * whole, last), whole >= 3 or last > rest)


class Strip:
    """Inside a kernel: loads and stores a row of `width` numbers as a list of vectors."""

    def __init__(self, cover: Cover, width: Value) -> None:
        self.lanes = lanes = cover.lanes
        least = max(sum(lanes[:-1]) + 1, lanes[-1]) if cover.overlaps else sum(lanes)
        require((width >= least) & (width <= sum(lanes)), "the strip has another width")
        self._offsets = [constant(sum(lanes[:at])) for at in range(len(lanes))]
        if cover.overlaps:
            self._offsets[-1] = width - lanes[-1]

    def zeros(self) -> list[Variable]:
        return [Variable(splat(0, lanes, np.float64)) for lanes in self.lanes]

    def load(self, row: Pointer) -> list[Value]:
        return [(row + offset).load(lanes) for offset, lanes in zip(self._offsets, self.lanes, strict=True)]

    def add_to(self, row: Pointer, vectors: Sequence[Value]) -> None:
        """All loads come before the stores, so that a column that two vectors share is added only once."""
        for offset, old, vector in zip(self._offsets, self.load(row), vectors, strict=True):
            (row + offset).store(old + vector)

    def prefetch(self, row: Pointer) -> None:
        for offset in range(0, sum(self.lanes) - 1, 8):
            (row + offset).prefetch()
        (row + self._offsets[-1] + (self.lanes[-1] - 1)).prefetch()
