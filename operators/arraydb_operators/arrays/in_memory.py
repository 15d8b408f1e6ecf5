"""An array that already lies in memory."""

from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from math import isqrt, prod
from typing import Any

import numpy as np

from arraydb_storage import Box, Grid
from arraydb_storage.grid import Shape, slices
from arraydb_storage.schema.definition import type_name
from arraydb_storage.schema.values import Values

from ..runtime.run import Run
from .chunked import ChunkedArray, Modes


class MemoryArray(ChunkedArray):
    """Lends views of a NumPy array in any layout and byte order."""

    computed, in_memory = False, True

    def __init__(self, values: Values) -> None:
        self.values = values
        self.shape = values.shape
        self.dtype = _lent_type(values.dtype)

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        return nullcontext(run.device.put(self.values[slices(box)], self.dtype))

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        return strided_grid(self.shape, self.values.strides, summed, run.block_cells)


@lru_cache(64)
def _lent_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(type_name(dtype))


@lru_cache(256)
def strided_grid(shape: Shape, strides: Shape, summed: Modes, cells: int) -> Grid:
    """Cut modes with long strides first, for contiguous reads, and summed modes last, for few partial sums."""
    slowest_first = sorted(range(len(shape)), key=lambda mode: -abs(strides[mode]))
    kept = [mode for mode in slowest_first if mode not in summed]
    kept_cells = max(1, prod(shape[mode] for mode in kept))
    # Summed modes are cut only as far as is needed to leave each box a few thousand cells of the kept modes.
    summed_room = max(isqrt(cells) // 2, cells // kept_cells, 1)
    grid = Grid.single(shape).refine(summed_room * kept_cells, [mode for mode in slowest_first if mode in summed])
    return grid.refine(cells, kept).refine(cells, slowest_first)
