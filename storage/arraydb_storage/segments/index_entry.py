"""The index entry of a chunk: where its streams lie, and what is known of it without reading them."""

import json
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..grid import Shape
from .stream import Stream

FENCE_CELLS = 1 << 10


class StoredColumn(NamedTuple):
    """One attribute of one chunk. The summaries leave out empty cells and NULLs, but a NaN makes the sum NaN."""

    values: Stream
    null: Stream | None
    nulls: int
    low: Any
    high: Any
    sum_of_squares: float
    default: float | None
    """The attribute's default when this was written, which decided what stands in for empty cells and NULLs."""


class Chunk(NamedTuple):
    """Dense, with a value for each cell, or sparse, with one for each that is not empty. Both are in row-major order.

    An entry with no population records that a chunk was erased.
    """

    segment: str
    population: int = 0
    shape: Shape = ()
    """The chunk's shape when it was written. An unbounded dimension may have grown since."""
    cells: Stream | None = None
    """The offsets of a sparse chunk's cells, or a presence byte for each cell of a partly filled dense one."""
    fences: tuple[int, ...] = ()
    """Every `FENCE_CELLS`th offset of a sparse chunk."""
    columns: tuple[StoredColumn, ...] = ()

    @property
    def sparse(self) -> bool:
        return bool(self.fences)

    def rows(self, first: int, last: int) -> range:
        """The rows of a sparse chunk that may have offsets from `first` to `last`."""
        start = max(0, bisect_right(self.fences, first) - 1) * FENCE_CELLS
        return range(start, min(self.population, bisect_right(self.fences, last) * FENCE_CELLS))

    def streams(self) -> Iterator[Stream]:
        return filter(None, [self.cells, *(stream for each in self.columns for stream in (each.values, each.null))])

    def encode(self) -> bytes:
        return json.dumps(self, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Chunk":
        segment, population, shape, cells, fences, columns = json.loads(data.decode())
        stored = [StoredColumn(Stream(*values), null and Stream(*null), *rest) for values, null, *rest in columns]
        return cls(segment, population, tuple(shape), cells and Stream(*cells), tuple(fences), tuple(stored))
