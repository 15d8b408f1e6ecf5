"""Choosing between the dense and the sparse encoding for a chunk, and writing its streams."""

from collections.abc import Iterator, Sequence
from itertools import chain
from math import inf, prod
from typing import Any

import numpy as np

from ..buffer.pool import Reservation
from ..schema.block import Block, Vector
from ..schema.definition import MAX_CHUNK_CELLS, Attribute
from ..schema.row_major import RowMajor
from ..schema.values import Values, sum_of_squares
from ..segments.index_entry import FENCE_CELLS, Chunk, StoredColumn
from ..segments.segment import SegmentWriter
from ..segments.stream import Stream, StreamWriter
from .merge import overlay
from .write_batches import Batch, check_population

_SUMMARISED_FLOAT_BYTES, _SUMMARISED_INTEGERS = 1 << 19, 1 << 18
"""Of the three passes over this much, only the first waits for memory. With less, threads would wait for the GIL."""


class ChunkEncoder:
    """Writes one chunk."""

    def __init__(
        self, layout: RowMajor, attributes: Sequence[Attribute], segment: SegmentWriter, *, compressing: bool
    ) -> None:
        self._layout, self._attributes, self._segment, self._compressing = layout, attributes, segment, compressing
        self._offset_type = np.min_scalar_type(layout.cells - 1).newbyteorder("<")
        self._columns = [_ColumnWriter(field, segment, compressing) for field in attributes]
        width = sum(field.dtype.itemsize for field in attributes)
        half = layout.cells * (width + 1) / 2 / (width + self._offset_type.itemsize)
        self.dense_from = half if layout.cells <= MAX_CHUNK_CELLS else inf
        """The population from which listing the cells would take more than half the room of a dense chunk."""

    def encode(self, batches: Iterator[Batch], reservation: Reservation, at_most: int) -> Chunk:
        """Look ahead until the encoding is certain. If memory runs out first, expect the density seen so far."""
        held: list[Batch] = []
        population = 0
        batches = (batch for batch in batches if batch.block.count)
        for batch in batches:
            population += batch.block.count
            if population >= self.dense_from or population > reservation.pool.chunk_cells:
                start = (held[0] if held else batch).first
                expected = min(at_most, population * (self._layout.cells - start) // (batch.last + 1 - start))
                batches = (each for each in chain(_emptying(held), [batch], batches))
                if max(population, expected) >= self.dense_from:
                    return self._dense(overlay(batches, self._layout, self._attributes, reservation))
                return self._sparse(batches)
            held.append(batch.kept(self._layout))
        return self._sparse(_emptying(held)) if held else Chunk(self._segment.name)

    @property
    def segment(self) -> str:
        return self._segment.name

    def layer(self, block: Block, offsets: Values | None) -> tuple[Stream | None, list[StoredColumn]]:
        """Write only some listed cells, and their offsets if they have any."""
        for number, column in enumerate(self._columns):
            column.append(block.vectors[number], block, None, last=True)
        columns = [column.finish() for column in self._columns]
        if offsets is None:
            return None, columns
        (stream := StreamWriter(self._segment, self._offset_type, compressing=self._compressing)).append(offsets)
        return stream.finish(), columns

    def _dense(self, runs: Iterator[Batch]) -> Chunk:
        presence = _MaskWriter(True, self._segment, self._compressing)
        for run in runs:
            block = run.block
            present = presence.append(block.present, block)
            for number, column in enumerate(self._columns):
                column.append(block.vectors[number], block, present, last=run.last + 1 == self._layout.cells)
        return self._chunk(self._layout.cells - presence.unusual, presence.finish(), ())

    def _sparse(self, batches: Iterator[Batch]) -> Chunk:
        offsets = StreamWriter(self._segment, self._offset_type, compressing=self._compressing)
        population, fences = 0, []
        for batch in batches:
            block, _, _, listed = batch.to_listed(self._layout)
            assert listed is not None
            fences += listed[-population % FENCE_CELLS :: FENCE_CELLS].tolist()
            population += listed.size
            check_population(population)
            offsets.append(listed)
            for number, column in enumerate(self._columns):
                column.append(block.vectors[number], block, None, last=False)
        return self._chunk(population, offsets.finish(), fences)

    def _chunk(self, population: int, cells: Stream | None, fences: Sequence[int]) -> Chunk:
        columns = tuple([column.finish() for column in self._columns])
        return Chunk(self._segment.name, population, self._layout.shape, cells, tuple(fences), columns)


def _emptying(held: list[Batch]) -> Iterator[Batch]:
    held.reverse()
    while held:
        yield held.pop()


def _flat(values: Values, block: Block) -> Values:
    return np.ascontiguousarray(values if values.shape == block.shape else np.broadcast_to(values, block.shape)).ravel()


class _MaskWriter:
    """Writes a mask with a byte for each cell, or no stream at all if every cell has the `usual` value."""

    def __init__(self, usual: bool, segment: SegmentWriter, compressing: bool) -> None:
        self.unusual = 0
        self._usual, self._segment, self._compressing = usual, segment, compressing
        self._stream: StreamWriter | None = None
        self._owed = 0

    def append(self, mask: Values | None, block: Block) -> Values | None:
        """Returns the mask as it is stored, or `None` if nothing in it is unusual."""
        if mask is None or (mask.all() if self._usual else not mask.any()):
            self._owed += prod(block.shape)
            return None
        mask = _flat(mask, block)
        true = int(np.count_nonzero(mask))
        self.unusual += mask.size - true if self._usual else true
        self._caught_up().append(mask)
        return mask

    def finish(self) -> Stream | None:
        return self._caught_up().finish() if self.unusual else None

    def _caught_up(self) -> StreamWriter:
        self._stream = self._stream or StreamWriter(self._segment, np.dtype(bool), compressing=self._compressing)
        self._stream.repeat(self._usual, self._owed)
        self._owed = 0
        return self._stream


class _ColumnWriter:
    def __init__(self, attribute: Attribute, segment: SegmentWriter, compressing: bool) -> None:
        self._attribute = attribute
        self._values = StreamWriter(segment, attribute.dtype, compressing=compressing)
        self._null = _MaskWriter(False, segment, compressing)
        self._low: Any = None
        self._high: Any = None
        self._sum_of_squares = 0.0

    def append(self, vector: Vector, block: Block, present: Values | None, *, last: bool) -> None:
        values, null = _flat(vector.values, block), vector.null
        if null is not None and block.present is not None:
            null = null & block.present
        null = self._null.append(null, block)
        real = present if null is None else ~null if present is None else present & ~null
        self._summarise(values if real is None else values.compress(real))
        self._values.append(values if real is None else np.where(real, values, self._attribute.blank(())), last=last)

    def finish(self) -> StoredColumn:
        summary = self._low, self._high, self._sum_of_squares, self._attribute.default
        return StoredColumn(self._values.finish(), self._null.finish(), self._null.unusual, *summary)

    def _summarise(self, values: Values) -> None:
        step = _SUMMARISED_FLOAT_BYTES // values.itemsize if values.dtype.kind == "f" else _SUMMARISED_INTEGERS
        for at in range(0, values.size, step):
            piece = values[at : at + step]
            low, high = np.fmin.reduce(piece).item(), np.fmax.reduce(piece).item()
            self._sum_of_squares += sum_of_squares(piece, max(-low, high))
            if low == low:
                self._low = low if self._low is None else min(self._low, low)
                self._high = high if self._high is None else max(self._high, high)
