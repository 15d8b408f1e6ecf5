"""A lazy slice of an array, as in NumPy's basic indexing. Only the selected part of the source is read."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate

import numpy as np

from arraydb_storage import Box, Grid, Page
from arraydb_storage.grid import shape_of, slices
from arraydb_storage.schema.values import Values

from ..runtime.run import Run
from .chunked import ChunkedArray, Modes

Selection = tuple[range | int, ...]
"""For each mode of the source, the positions to keep in order, or one position, which drops the mode."""


def ascending(span: range | int) -> range:
    if isinstance(span, int):
        return range(span, span + 1)
    return span if span.step > 0 else span[::-1]


class Sliced(ChunkedArray):
    def __init__(self, source: ChunkedArray, selection: Selection) -> None:
        self._source, self._selection = source, selection
        self._kept = {mode: span for mode, span in enumerate(selection) if isinstance(span, range)}
        self._direction = tuple(slice(None, None, 1 if span.step > 0 else -1) for span in self._kept.values())
        self.shape, self.dtype = tuple(map(len, self._kept.values())), source.dtype
        self.computed = source.computed

    @contextmanager
    def lend(self, box: Box, run: Run) -> Iterator[Values]:
        with self._source.lend(self._in_source(box), run) as values:
            yield np.asarray(values.reshape(shape_of(box))[self._direction])

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        modes = list(self._kept)
        grid = self._source.grid(run, tuple(modes[mode] for mode in summed))
        edges = []
        for mode, span in self._kept.items():
            sides = [part.stop - part.start for _, _, part in grid.meet(mode, ascending(span))]
            edges.append((0, *accumulate(sides if span.step > 0 else reversed(sides))))
        return Grid(tuple(edges))

    def footprint(self, cells: int, run: Run) -> int:
        return self._source.footprint(cells, run)

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        return self._source.pages(self._in_source(box), run)

    def _in_source(self, box: Box) -> Box:
        parts = iter(slices(box))
        return tuple(ascending(span if isinstance(span, int) else span[next(parts)]) for span in self._selection)
