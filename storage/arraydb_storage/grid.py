"""Boxes of cells, and the grids that cut an array into chunks.

Everything here counts positions from 0, whatever a dimension's first coordinate is.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

from .errors import LimitError, PositionError

Shape = tuple[int, ...]
Key = tuple[int, ...]
Box = tuple[range, ...]
"""One ascending range of positions per dimension."""

CHUNK_CELLS = 1 << 20
"""The size of an automatic chunk: large enough to hide Python's cost per chunk, small enough for the cache."""

MAX_CHUNKS_PER_DIMENSION = 1 << 22


def whole(shape: Sequence[int]) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def slices(box: Box) -> tuple[slice, ...]:
    return tuple([slice(span.start, span.stop, span.step) for span in box])


def within(box: Box, parts: Sequence[slice]) -> Box:
    """The part of `box` that NumPy would select from its values with `parts`."""
    return tuple(span[part] for span, part in zip(box, parts, strict=True))


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def automatic_chunks(shape: Sequence[int | None], cells: int = CHUNK_CELLS) -> Shape:
    """A near-cubic chunk shape of about `cells` cells; `None` is a dimension of unknown length.

    A cube serves a contraction or a slice of any mode equally well. Sides divide their dimension
    evenly, so that no sliver is left at the edge.

    >>> automatic_chunks((400, 400, 400))
    (100, 100, 100)
    """
    lengths = [max(1, length) if length is not None else 1 << 62 for length in shape]
    sides = [1] * len(lengths)
    room = float(cells)
    for done, axis in enumerate(sorted(range(len(lengths)), key=lengths.__getitem__)):
        left = len(lengths) - done
        parts = lengths[axis] / max(1.0, room ** (1 / left))
        sides[axis] = ceil_div(lengths[axis], max(1, round(parts) if left > 1 else int(-(-parts // 1))))
        room /= sides[axis]
    return tuple(sides)


class Overlap(NamedTuple):
    """Where a box meets one chunk."""

    key: Key
    in_chunk: tuple[slice, ...]
    in_box: tuple[slice, ...]


@dataclass(frozen=True)
class Grid:
    """Chunk boundaries along each dimension, from 0 to its length. They need not be evenly spaced."""

    edges: tuple[tuple[int, ...], ...]

    @classmethod
    def regular(cls, shape: Sequence[int], chunks: Sequence[int]) -> "Grid":
        """Equal chunks, cut short at the far edge."""
        for length, side in zip(shape, chunks, strict=True):
            if length > MAX_CHUNKS_PER_DIMENSION * max(1, side):
                raise LimitError(
                    f"a dimension of {length:,} cells in chunks of {side:,} passes the limit of "
                    f"{MAX_CHUNKS_PER_DIMENSION:,} chunks along one dimension"
                )
        return cls(tuple((*range(0, length, max(1, side)), length) for length, side in zip(shape, chunks, strict=True)))

    @classmethod
    def single(cls, shape: Sequence[int]) -> "Grid":
        return cls.regular(shape, shape)

    @cached_property
    def spans(self) -> tuple[tuple[range, ...], ...]:
        """For each dimension, the positions of each chunk along it."""
        return tuple(tuple(range(*pair) for pair in pairwise(edges)) for edges in self.edges)

    @cached_property
    def largest(self) -> Shape:
        return tuple(max(map(len, spans), default=0) for spans in self.spans)

    @property
    def count(self) -> int:
        return prod(map(len, self.spans))

    def keys(self) -> Iterator[Key]:
        return product(*(range(len(spans)) for spans in self.spans))

    def boxes(self) -> Iterator[Box]:
        return product(*self.spans)

    def box(self, key: Key) -> Box:
        return tuple([spans[index] for spans, index in zip(self.spans, key, strict=True)])

    def with_edges(self, axis: int, edges: Sequence[int]) -> "Grid":
        return Grid((*self.edges[:axis], tuple(edges), *self.edges[axis + 1 :]))

    def refine(self, cells: int, axes: Sequence[int] | None = None) -> "Grid":
        """Cut chunks until none has more than `cells` cells, using up each of `axes` before the next.

        In the default order, first axis first, each piece is one contiguous run of its chunk.
        """
        grid = self
        for axis in range(len(self.edges)) if axes is None else axes:
            size = prod(grid.largest)
            if size <= cells:
                break
            side = max(1, cells // (size // grid.largest[axis]))
            edges = [0]
            for span in grid.spans[axis]:
                parts = ceil_div(len(span), side)
                edges += [span.start + len(span) * part // parts for part in range(1, parts + 1)]
            grid = grid.with_edges(axis, edges)
        return grid

    def coarsen(self, cells: int) -> "Grid":
        """Join neighbours along the shortest side that can grow, until chunks have at least `cells` cells."""
        grid = self
        while prod(grid.largest) < cells and grid.count > 1:
            axis = min((axis for axis, spans in enumerate(grid.spans) if len(spans) > 1), key=grid.largest.__getitem__)
            grid = grid.with_edges(axis, (*grid.edges[axis][:-1:2], grid.edges[axis][-1]))
        return grid

    def overlaps(self, box: Box) -> Iterator[Overlap]:
        """The chunks that hold cells of `box`, in row-major order."""
        if len(box) != len(self.edges):
            raise PositionError(f"the box has {len(box)} dimensions, but the array has {len(self.edges)}")
        for meeting in product(*(self.meet(axis, span) for axis, span in enumerate(box))):
            yield Overlap(*zip(*meeting, strict=True)) if meeting else Overlap((), (), ())

    def meet(self, axis: int, span: range) -> list[tuple[int, slice, slice]]:
        """`overlaps` along one dimension."""
        edges, found, done = self.edges[axis], [], 0
        if span and (span.step < 0 or span[0] < 0 or span[-1] >= edges[-1]):
            raise PositionError(f"{span} is not an ascending part of dimension {axis}, whose length is {edges[-1]}")
        while done < len(span):
            first = span[done]
            index = bisect_right(edges, first) - 1
            count = min(len(span) - done, ceil_div(edges[index + 1] - first, span.step))
            start = first - edges[index]
            found.append(
                (index, slice(start, start + (count - 1) * span.step + 1, span.step), slice(done, done + count))
            )
            done += count
        return found
