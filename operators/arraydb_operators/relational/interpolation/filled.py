"""An array whose holes are interpolated along one mode. Holes at either end of a fibre stay."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from math import prod

import numpy as np

from arraydb_storage import Box, Grid, Page
from arraydb_storage.grid import shape_of
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, Modes, float_type, replaced
from ...kernels.interpolation import fill_holes
from ...runtime import scratch
from ...runtime.run import Run

_BOX_CELLS = 1 << 20


class HolesFilled(ChunkedArray):
    def __init__(self, source: ChunkedArray, mode: int, places: Values, *, is_nearest: bool) -> None:
        """`places` has the label of each position as a number. They ascend or descend."""
        self._source, self._mode, self._is_nearest = source, mode, is_nearest
        self._places = places if places[0] <= places[-1] else -places
        self.shape, self.dtype = source.shape, float_type(source.dtype)
        self._empty: dict[Box, Values] = {}
        """For the fibres through a box, the packed bits of those that are known to have no value, such as land."""

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        mode, own = self._mode, box[self._mode]
        if own.step != 1 and len(own) > 1:  # The positions in between may hold the nearest values.
            out, count = np.empty(shape_of(box), self.dtype), max(1, len(own) // own.step)
            for first in range(0, len(own), count):
                part = own[first : first + count]
                with self.lend(replaced(box, mode, range(part[0], part[-1] + 1)), run) as values:
                    out.swapaxes(0, mode)[first : first + count] = values.swapaxes(0, mode)[:: own.step]
            return nullcontext(out)
        out = scratch.empty(shape_of(box), self.dtype)
        if out.size:
            with self._source.lend(box, run) as values:
                out[...] = values
            flat, places = self._flat(out), self._places[own[0] : own[-1] + 1]
            fill_holes(flat, places, self._ends(box, flat, run), is_nearest=self._is_nearest)
        return nullcontext(out)

    def _flat(self, values: Values) -> Values:
        return values.reshape(prod(values.shape[: self._mode]), values.shape[self._mode], -1)

    def _ends(self, box: Box, flat: Values, run: Run) -> Values:
        """Search outwards from the box, in growing steps, for the values beyond the holes at its two ends."""
        mode, shape = self._mode, flat.shape[::2]
        ends, own, fibres = np.full((2, 2, *shape), np.nan), box[mode], replaced(box, mode, range(0))
        if len(own) == self.shape[mode]:
            return ends
        is_empty = np.unpackbits(self._empty.get(fibres, np.zeros(1, np.uint8)), count=prod(shape)).reshape(shape) > 0
        for side, beyond in enumerate((range(own[0])[::-1], range(own[-1] + 1, self.shape[mode]))):
            wanted, step = np.isnan(flat[:, -side]) & ~is_empty, 4
            while beyond and wanted.any():
                run.check()
                step = max(1, min(2 * step, run.chunk_cells // 2 // prod(shape)))
                part, beyond = beyond[:step], beyond[step:]
                with self._source.lend(replaced(box, mode, part[:: part.step]), run) as values:
                    values = self._flat(values)[:, :: part.step]
                    nearest = (values == values).argmax(1)
                    found = np.take_along_axis(values, nearest[:, None], 1)[:, 0]
                is_found = wanted & (found == found)
                ends[side][:, is_found] = self._places[part.start + part.step * nearest[is_found]], found[is_found]
                wanted &= ~is_found
        if fibres not in self._empty and (is_empty := np.isnan(ends[:, 0]).all(0) & np.isnan(flat).all(1)).any():
            self._empty[fibres] = np.packbits(is_empty)
        return ends

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        return self._source.grid(run, summed).refine(max(1, min(_BOX_CELLS, run.chunk_cells // 4)))

    def footprint(self, cells: int, run: Run) -> int:
        return 2 * self._source.footprint(cells, run) + 16 * cells

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        return self._source.pages(box, run)
