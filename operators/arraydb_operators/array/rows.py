"""An array as rows, in row-major order whatever its chunks."""

from collections.abc import Iterator
from itertools import product
from math import prod

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import CHUNK_CELLS, shape_of
from arraydb_storage.values import Values

from ..chunked import ChunkedArray
from ..run import Run


def row_boxes(array: ChunkedArray, presence: ChunkedArray | None, run: Run) -> Iterator[Box]:
    """Boxes that follow each other in row-major order; one with no cells if the array has no rows."""
    cells = max(1, min(CHUNK_CELLS, run.chunk_cells // (array.order + 2)))
    if not array.order:
        yield ()
    elif not array.cells or (presence is not None and presence.known_sum_of_squares() == 0):
        yield (range(0),) * array.order
    else:
        cut = next(mode for mode in range(array.order) if prod(array.shape[mode + 1 :]) <= cells)
        length, after = array.shape[cut], array.shape[cut + 1 :]
        step = cells // prod(after)
        for before in product(*map(range, array.shape[:cut])):
            for start in range(0, length, step):
                yield (*(range(at, at + 1) for at in before), range(length)[start : start + step], *map(range, after))


def rows_of(array: ChunkedArray, presence: ChunkedArray | None, box: Box, run: Run) -> tuple[list[Values], Values]:
    """The positions and values of the cells in `box` that are not empty."""
    if not all(box):
        return [np.empty(0, np.int64)] * array.order, np.empty(0, array.dtype)
    present = np.ones(shape_of(box), bool)
    if presence is not None:
        with presence.lend(box, run) as lent:
            present &= lent
    with array.lend(box, run) as values:
        found = np.asarray(values)[present]
    return [at + span.start for at, span in zip(np.nonzero(present) if box else (), box, strict=True)], found
