"""Boxes of cells, and the grids that divide an array into chunks.

Everything here counts positions from 0, whatever a dimension's first coordinate is.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import ceil, prod
from operator import sub
from typing import NamedTuple, TypeVar

from .cancel import check_cancelled
from .errors import LimitError, PositionError

Item = TypeVar("Item")
Shape = tuple[int, ...]
Key = tuple[int, ...]
Box = tuple[range, ...]
"""One ascending range of positions per dimension."""

CHUNK_CELLS = 1 << 20
"""The size of an automatic chunk: large enough to hide Python's cost per chunk, small enough for the cache."""

MAX_CELLS_IN_CHUNK = 1 << 62
"""The most cells in a chunk, counting empty ones. A cell's offset in its chunk is an int64."""
MAX_CHUNKS_PER_DIMENSION = 1 << 22
_AUTOMATIC_CHUNKS_PER_DIMENSION = 1 << 18
_COARSE_BOXES_PER_DIMENSION = 1 << 16
_SPARSE_CHUNK_CELLS = 240_000
_GROWING_CHUNK_CELLS = 1 << 16
_BETWEEN_CHECKS = 1 << 10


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


def clip(box: Box, bounds: Box) -> Box:
    """The cells of `box` that lie in `bounds`, which has no steps."""
    return tuple(
        [
            span[max(0, -((span.start - own.start) // span.step)) : max(0, -((span.start - own.stop) // span.step))]
            for span, own in zip(box, bounds, strict=True)
        ]
    )


def check_box(box: Box, shape: Sequence[int]) -> None:
    _check_order(box, len(shape))
    for axis, (span, length) in enumerate(zip(box, shape, strict=True)):
        _check_span(axis, span, length)


def _check_order(box: Box, order: int) -> None:
    if len(box) != order:
        raise PositionError(f"the box has {len(box)} dimensions, but the array has {order}")


def _check_span(axis: int, span: range, length: int) -> None:
    if span and (span.step < 0 or span[0] < 0 or span[-1] >= length):
        raise PositionError(f"{span} is not an ascending part of dimension {axis}, whose length is {length}")


def chunk_box(key: Key, shape: Shape, chunks: Shape) -> Box:
    """`Grid.regular(shape, chunks).box(key)`, without the cost of listing the grid's edges."""
    sides = zip(key, shape, chunks, strict=True)
    return tuple([range(number * side, min(length, (number + 1) * side)) for number, length, side in sides])


@dataclass(frozen=True)
class _StridedChunks:
    """The numbers of the chunks that a range meets, when its step is longer than a chunk."""

    span: range
    side: int

    def __len__(self) -> int:
        return len(self.span)

    def __iter__(self) -> Iterator[int]:
        return (position // self.side for position in self.span)


def chunks_along(box: Box, shape: Shape, chunks: Shape) -> list[range | _StridedChunks]:
    """For each dimension, the numbers of the regular chunks that `box` meets. They are counted without being listed."""
    check_box(box, shape)
    if not all(box):
        return [range(0)] * len(box)
    return [
        range(span[0] // side, span[-1] // side + 1) if span.step <= side else _StridedChunks(span, side)
        for span, side in zip(box, chunks, strict=True)
    ]


def automatic_chunks(shape: Sequence[int | None], cells: int = CHUNK_CELLS, population: int | None = None) -> Shape:
    """A near-cubic chunk shape of about `cells` cells; `None` is a dimension of unknown length.

    A cube serves a contraction or a slice of any mode equally well. Sides divide their dimension evenly, so that no
    sliver is left at the edge. If the `population` of non-empty cells is thin, chunks are larger, to hold a fair number
    of them. Unbounded dimensions get what the others leave of a small chunk, since appends complete those soon.

    >>> automatic_chunks((400, 400, 400)), automatic_chunks((None, 50, 100))
    ((100, 100, 100), (13, 50, 100))
    >>> automatic_chunks((100_000, 100_000, 100_000), population=1_000_000)
    (50000, 100000, 33334)
    """
    sides = _near_cube(shape, cells, population, _AUTOMATIC_CHUNKS_PER_DIMENSION)
    return sides if prod(sides) <= MAX_CELLS_IN_CHUNK else _near_cube(shape, cells, population, MAX_CELLS_IN_CHUNK)


def bounded_chunks(shape: Sequence[int | None]) -> Shape:
    """The automatic chunks of a dense array, however many that makes along a dimension.

    >>> bounded_chunks((10**12, 10**12))
    (1024, 1024)
    """
    return _near_cube(shape, CHUNK_CELLS, None, MAX_CELLS_IN_CHUNK)


def _near_cube(shape: Sequence[int | None], cells: int, population: int | None, most_along: int) -> Shape:
    lengths = {axis: max(1, length) for axis, length in enumerate(shape) if length is not None}
    volume, density, room = prod(lengths.values()), 1.0, float(cells)
    if population is not None and population * 8 < volume:
        density = max(1, population) / volume
        room = max(room, min(min(cells, _SPARSE_CHUNK_CELLS) / density, MAX_CELLS_IN_CHUNK / 2))
    sides = [1] * len(shape)
    for done, axis in enumerate(sorted(lengths, key=lengths.__getitem__)):
        left = len(lengths) - done
        parts = lengths[axis] / max(1.0, room ** (1 / left))
        count = max(1, round(parts) if left > 1 else ceil(parts))
        sides[axis] = ceil_div(lengths[axis], min(count, most_along))
        room /= sides[axis]
    if unbounded := len(shape) - len(lengths):
        spare = min(cells, _GROWING_CHUNK_CELLS) / max(1.0, prod(sides) * density)
        side = max(1, int(spare ** (1 / unbounded) + 1e-9))
        return tuple(side if length is None else own for length, own in zip(shape, sides, strict=True))
    return tuple(sides)


def refined_sides(shape: Shape, cells: int, axes: Sequence[int] | None = None) -> Shape:
    """The longest sides that leave a box at most `cells` cells, using up each of `axes` before the next."""
    sides = list(shape)
    for axis in range(len(shape)) if axes is None else axes:
        if (size := prod(sides)) > cells:
            sides[axis] = max(1, cells // (size // sides[axis]))
    return tuple(sides)


def _check_chunk_count(length: int, side: int) -> None:
    if length > MAX_CHUNKS_PER_DIMENSION * max(1, side):
        raise LimitError(
            f"a dimension of {length:,} cells in chunks of {side:,} passes the limit of "
            f"{MAX_CHUNKS_PER_DIMENSION:,} chunks along one dimension"
        )


def _cancellable(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items, checking for cancellation now and then. Listing millions of chunks takes seconds."""
    for number, item in enumerate(items, 1):
        if not number % _BETWEEN_CHECKS:
            check_cancelled()
        yield item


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
            _check_chunk_count(length, side)
        return cls(tuple((*range(0, length, max(1, side)), length) for length, side in zip(shape, chunks, strict=True)))

    @classmethod
    def coarse(cls, shape: Sequence[int], chunks: Sequence[int]) -> "Grid":
        """For a mostly empty array: equal chunks, joined along any dimension that has too many of them to list."""
        joined = (
            ceil_div(length, side * _COARSE_BOXES_PER_DIMENSION) for length, side in zip(shape, chunks, strict=True)
        )
        return cls.regular(shape, [side * max(1, count) for side, count in zip(chunks, joined, strict=True)])

    @classmethod
    def single(cls, shape: Sequence[int]) -> "Grid":
        return cls.regular(shape, shape)

    @cached_property
    def spans(self) -> tuple[tuple[range, ...], ...]:
        """For each dimension, the positions of each chunk along it."""
        return tuple(tuple(map(range, _cancellable(edges), edges[1:])) for edges in self.edges)

    @cached_property
    def largest(self) -> Shape:
        return tuple(max(map(sub, edges[1:], edges), default=0) for edges in self.edges)

    @property
    def count(self) -> int:
        return prod([len(edges) - 1 for edges in self.edges])

    def count_in(self, box: Box) -> int:
        """Count the chunks that `box` meets, without listing them.

        With a step and uneven chunks, this may be too many.
        """
        return prod(
            min(len(span), bisect_right(edges, span[-1]) - bisect_right(edges, span[0]) + 1) if span else 0
            for span, edges in zip(box, self.edges, strict=True)
        )

    def keys(self) -> Iterator[Key]:
        return product(*(range(len(spans)) for spans in self.spans))

    def boxes(self) -> Iterator[Box]:
        return _cancellable(product(*self.spans))

    def box(self, key: Key) -> Box:
        return tuple([spans[index] for spans, index in zip(self.spans, key, strict=True)])

    def with_edges(self, axis: int, edges: Sequence[int]) -> "Grid":
        return Grid((*self.edges[:axis], tuple(edges), *self.edges[axis + 1 :]))

    def refine(self, cells: int, axes: Sequence[int] | None = None) -> "Grid":
        """Cut chunks until none has more than `cells` cells, using up each of `axes` before the next.

        In the default order, first axis first, each piece is one contiguous run of its chunk.
        """
        return self.split(refined_sides(self.largest, cells, axes))

    def split(self, sides: Shape) -> "Grid":
        """Cut each chunk evenly, into parts no longer than `sides`."""
        grid = self
        for axis, side in enumerate(sides):
            if side < self.largest[axis]:
                _check_chunk_count(self.edges[axis][-1], side)
                edges = [0]
                for span in _cancellable(self.spans[axis]):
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
        _check_order(box, len(self.edges))
        for meeting in _cancellable(product(*(self.meet(axis, span) for axis, span in enumerate(box)))):
            yield Overlap(*zip(*meeting, strict=True)) if meeting else Overlap((), (), ())

    def key_of(self, box: Box) -> Key | None:
        """The chunk that is exactly this box, if there is one."""
        key = tuple([numbers.get(span, -1) for numbers, span in zip(self._span_numbers, box, strict=False)])
        return None if -1 in key or len(box) != len(self.edges) else key

    @cached_property
    def _span_numbers(self) -> list[dict[range, int]]:
        """It is left empty for an axis of very many chunks."""
        few = (range(len(edges) - 1 if len(edges) < 1024 else 0) for edges in self.edges)
        return [{range(*edges[at : at + 2]): at for at in ats} for edges, ats in zip(self.edges, few, strict=True)]

    def locate(self, box: Box) -> tuple[Key, Key] | None:
        """For a box of one cell, return its chunk and its position in it, much faster than `overlaps`.

        Otherwise return `None`.
        """
        if len(box) != len(self.edges):
            return None
        key, inner = [], []
        for span, edges in zip(box, self.edges, strict=False):
            if len(span) != 1 or not 0 <= (position := span.start) < edges[-1]:
                return None
            key.append(index := bisect_right(edges, position) - 1)
            inner.append(position - edges[index])
        return tuple(key), tuple(inner)

    def meet(self, axis: int, span: range) -> list[tuple[int, slice, slice]]:
        """`overlaps` along one dimension."""
        edges, found, done = self.edges[axis], [], 0
        _check_span(axis, span, edges[-1])
        while done < len(span):
            first = span[done]
            index = bisect_right(edges, first) - 1
            count = min(len(span) - done, ceil_div(edges[index + 1] - first, span.step))
            start = first - edges[index]
            found.append(
                (index, slice(start, start + (count - 1) * span.step + 1, span.step), slice(done, done + count))
            )
            done += count
            if not len(found) % _BETWEEN_CHECKS:
                check_cancelled()
        return found
