"""Reducing an array to a size that a picture can show, in one pass."""

from collections.abc import Sequence

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import slices
from arraydb_storage.schema.values import Values

from ..runtime.run import Run
from .chunked import ChunkedArray


def binned(array: ChunkedArray, bins: Sequence[Values], run: Run) -> tuple[Values, Values, Values]:
    """The least, mean and greatest known value in each bin. `bins` has the bin of each position of each mode."""
    shape = [int(each.max()) + 1 for each in bins]
    totals = [np.full(shape, np.nan), np.full(shape, np.nan), np.zeros(shape), np.zeros(shape)]
    folds = np.fmin, np.fmax, np.add, np.add

    def reduce(box: Box, values: Values) -> tuple[list[Values], list[Values]]:
        is_known, places = values == values, []
        parts = [values, values, np.where(is_known, values, 0), is_known]
        for axis, (own, part) in enumerate(zip(bins, slices(box), strict=True)):
            order = np.argsort(own[part], kind="stable")
            numbers, starts = np.unique(own[part][order], return_index=True)
            parts = [
                fold.reduceat(x.take(order, axis), starts, axis, float) for fold, x in zip(folds, parts, strict=True)
            ]
            places.append(numbers)
        return places, parts

    def add(box: Box, found: tuple[list[Values], list[Values]]) -> None:
        index = np.ix_(*found[0])
        for fold, total, part in zip(folds, totals, found[1], strict=True):
            total[index] = fold(total[index], part)

    grid = array.grid(run).refine(max(1, run.chunk_cells // 8))
    array.scan(run, reduce, add, grid=grid, scratch_bytes=48 * int(np.prod(grid.largest)), stage="Reading")
    least, greatest, sums, counts = totals
    return least, sums / np.where(counts > 0, counts, np.nan), greatest
