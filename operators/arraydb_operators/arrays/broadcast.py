"""A lazy array that repeats another along new modes, as NumPy's broadcasting does."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import Shape, shape_of
from arraydb_storage.schema.values import Values

from ..runtime.run import Run
from .chunked import ChunkedArray


class Broadcast(ChunkedArray):
    """`source` is seen as `placed`, its shape with modes of length 1 added, and those are stretched to `shape`."""

    def __init__(self, source: ChunkedArray, placed: Shape, shape: Shape) -> None:
        self._source, self._placed, self.shape, self.dtype = source, placed, shape, source.dtype

    @contextmanager
    def lend(self, box: Box, run: Run) -> Iterator[Values]:
        own = tuple(range(1) if length == 1 else span for span, length in zip(box, self._placed, strict=True))
        spans = (span for span, length in zip(box, self._placed, strict=True) if length != 1)
        in_source = tuple(range(1) if length == 1 else next(spans) for length in self._source.shape)
        with self._source.lend(in_source, run) as values:
            yield np.broadcast_to(values.reshape(shape_of(own)), shape_of(box))

    def footprint(self, cells: int, run: Run) -> int:
        return self._source.footprint(cells, run)
