"""An array given by a formula of its coordinates."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from arraydb_storage import Box, Grid
from arraydb_storage.grid import Shape, shape_of, slices, within
from arraydb_storage.values import Values, cast_exactly

from ..chunked import ChunkedArray
from ..run import Run

Formula = Callable[[Sequence[Values]], Values]
"""Takes each mode's positions, shaped to broadcast against each other, so no full grid of coordinates is built."""

_TILE_CELLS = 1 << 15  # Small enough for the formula's temporaries to stay in the cache.


class Built(ChunkedArray):
    def __init__(self, shape: Shape, dtype: np.dtype[Any], formula: Formula) -> None:
        self.shape, self.dtype, self._formula = shape, dtype, formula

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        out = np.empty(shape_of(box), self.dtype)
        for tile in Grid.single(out.shape).refine(self._tile_cells(run)).boxes():
            part = slices(tile)
            positions = np.ix_(*(np.arange(span.start, span.stop, span.step) for span in within(box, part)))
            out[part] = cast_exactly(np.asarray(self._formula(positions)), self.dtype)
        return nullcontext(out)

    def footprint(self, cells: int, run: Run) -> int:
        return cells * self.dtype.itemsize + 64 * min(cells, self._tile_cells(run))

    @staticmethod
    def _tile_cells(run: Run) -> int:
        return max(1, min(_TILE_CELLS, run.chunk_cells // 8))


def uniform(seed: int, shape: Shape, positions: Sequence[Values]) -> Values:
    """A number in [0, 1) for each cell that depends only on the seed and the cell, not on chunks or threads.

    This is SplitMix64, jumped to the cell's row-major index.
    """
    state, step = np.full([1] * max(1, len(shape)), seed, np.uint64), 0x9E3779B97F4A7C15
    for length, position in reversed(list(zip(shape, positions, strict=True))):
        state = state + position.astype(np.uint64) * np.uint64(step)
        step = step * length % (1 << 64)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(multiplier)
    state ^= state >> np.uint64(31)
    state >>= np.uint64(11)
    return state.view(np.int64) * 2.0**-53
