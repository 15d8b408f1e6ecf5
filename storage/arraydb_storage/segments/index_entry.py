"""The index entry of a chunk: where its streams lie, and what is known of it without reading them."""

import json
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..grid import Box, Shape
from .stream import Stream

FENCE_CELLS = 1 << 10


class StoredColumn(NamedTuple):
    """One attribute of one chunk. The summaries leave out empty cells and NULLs, but a NaN makes the sum NaN."""

    values: Stream
    null: Stream | None
    nulls: int
    low: Any
    high: Any
    sum_of_squares: float | None
    """`None` once a layer has overwritten some values."""
    default: float | None
    """The attribute's default when this was written, which decided what stands in for empty cells and NULLs."""


class Layer(NamedTuple):
    """Cells that were written over a dense chunk, or beside it, later. Positions count from the chunk's corner."""

    segment: str
    corner: Shape
    shape: Shape
    cells: Stream | None
    """The offsets of its cells in its box, unless it has them all."""
    values: tuple[Stream, ...]

    @property
    def box(self) -> Box:
        return tuple([range(start, start + side) for start, side in zip(self.corner, self.shape, strict=True)])

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.values[0].length // self.values[0].width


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
    first_shape: Shape = ()
    """With layers, the shape of the values in `columns`. All else describes the chunk as the layers leave it."""
    layers: tuple[Layer, ...] = ()

    @property
    def sparse(self) -> bool:
        return bool(self.fences)

    def rows(self, first: int, last: int) -> range:
        """The rows of a sparse chunk that may have offsets from `first` to `last`."""
        start = max(0, bisect_right(self.fences, first) - 1) * FENCE_CELLS
        return range(start, min(self.population, bisect_right(self.fences, last) * FENCE_CELLS))

    def all_layers(self) -> tuple[Layer, ...]:
        """The values of a dense chunk as a layer, and then those over it."""
        shape, values = self.first_shape or self.shape, tuple([each.values for each in self.columns])
        return Layer(self.segment, (0,) * len(shape), shape, None, values), *self.layers

    def streams(self) -> Iterator[tuple[str, Stream]]:
        """Yield each stream with the name of its segment."""
        own = self.cells, *(stream for each in self.columns for stream in (each.values, each.null))
        for segment, streams in (self.segment, own), *((x.segment, (x.cells, *x.values)) for x in self.layers):
            yield from ((segment, stream) for stream in streams if stream)

    def encode(self) -> bytes:
        return json.dumps(self if self.layers else self[:-2], separators=(",", ":")).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Chunk":
        segment, population, shape, cells, fences, columns, *later = json.loads(data.decode())
        stored = [StoredColumn(Stream(*values), null and Stream(*null), *rest) for values, null, *rest in columns]
        chunk = cls(segment, population, tuple(shape), cells and Stream(*cells), tuple(fences), tuple(stored))
        return chunk._replace(first_shape=tuple(later[0]), layers=tuple(map(_layer, later[1]))) if later else chunk


def _layer(fields: list[Any]) -> Layer:
    segment, corner, shape, cells, values = fields
    return Layer(segment, tuple(corner), tuple(shape), cells and Stream(*cells), tuple(Stream(*x) for x in values))
