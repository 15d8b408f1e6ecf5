"""An array interpolated onto other positions, one mode after another. A box reads only the cells around it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage import Box, Grid, Page
from arraydb_storage.grid import shape_of, slices
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, Modes, float_type, replaced
from ...kernels.interpolation import resample
from ...runtime import scratch
from ...runtime.run import Run

_BOX_CELLS = 1 << 20


class Neighbours(NamedTuple):
    """Each new position lies `share` of the way from the old position `low` to `high`. The share NaN makes it NULL."""

    low: Values
    high: Values
    share: Values


class Resampled(ChunkedArray):
    def __init__(self, source: ChunkedArray, neighbours: Mapping[int, Neighbours]) -> None:
        self._source, self._neighbours, self.dtype = source, neighbours, float_type(source.dtype)
        self.shape = tuple(len(neighbours[n].low) if n in neighbours else side for n, side in enumerate(source.shape))

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        self._fill(out := scratch.empty(shape_of(box), self.dtype), box, run)
        return nullcontext(out)

    def copy_to(self, out: Values, run: Run, stage: str | None = None) -> None:
        if not isinstance(out, np.ndarray) or out.dtype != self.dtype:
            return super().copy_to(out, run, stage)
        return self.for_each_box(run, lambda box: self._fill(out[slices(box)], box, run), stage=stage)

    def _fill(self, out: Values, box: Box, run: Run) -> None:
        for index, part, needed in self._pieces(box, tuple(map(range, out.shape)), run) if out.size else ():
            # The modes that shrink most go first, but growing the last mode costs most, so that is done early too.
            order = sorted(self._neighbours, key=lambda n: (min(1, len(part[n]) / len(needed[n])), -n))
            with self._source.lend(needed, run) as values:
                for mode in order:
                    low, high, share = (each[slices(part)[mode]] for each in self._neighbours[mode])
                    shape = replaced(values.shape, mode, len(low))
                    result = out[slices(index)] if mode == order[-1] else scratch.empty(shape, np.float64)
                    resample(values, mode, low - needed[mode].start, high - needed[mode].start, share.copy(), result)
                    values = result

    def _pieces(self, box: Box, index: Box, run: Run) -> Iterator[tuple[Box, Box, Box]]:
        """Parts of a box that each need few enough cells: their place in the box, themselves, and what they need."""
        needed = self._needed(box)
        spread = {mode: len(needed[mode]) for mode in range(self.order) if len(box[mode]) > 1}
        if prod(map(max, shape_of(needed), shape_of(box))) <= run.chunk_cells or not spread:
            yield index, box, needed
            return
        mode = max(spread, key=spread.__getitem__)
        for half in (slice(len(box[mode]) // 2), slice(len(box[mode]) // 2, None)):
            yield from self._pieces(replaced(box, mode, box[mode][half]), replaced(index, mode, index[mode][half]), run)

    def _needed(self, box: Box) -> Box:
        spans: list[Any] = list(box)
        for mode, (low, high, _) in self._neighbours.items():
            used = [each[slices(box)[mode]] for each in (low, high)]
            spans[mode] = range(int(min(map(np.min, used))), int(max(map(np.max, used))) + 1)
        return tuple(spans)

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        """Its boxes follow the source's chunks, unless the new positions jump between those."""
        edges = list(self._source.grid(run, summed).edges)
        for mode, (low, _, _) in self._neighbours.items():
            cuts = np.flatnonzero(np.diff(np.searchsorted(edges[mode], low, "right"))) + 1
            edges[mode] = (0, *(cuts.tolist() if len(cuts) <= 2 * len(edges[mode]) else ()), len(low))
        return Grid(tuple(edges)).refine(max(1, min(_BOX_CELLS, run.chunk_cells // 2)))

    def footprint(self, cells: int, run: Run) -> int:
        read = min(run.chunk_cells, max(cells, cells * self._source.cells // max(1, self.cells)))
        return self._source.footprint(read, run) + 8 * (read + 2 * cells)

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        pieces = self._pieces(box, box, run) if all(box) else ()
        return (page for _, _, needed in pieces for page in self._source.pages(needed, run))
