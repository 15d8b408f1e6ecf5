"""Picking scattered cells of a dense array, and reading them in one pass."""

from collections.abc import Sequence

import numpy as np

from arraydb_storage import Box
from arraydb_storage.schema.values import Values

from ..runtime.run import Run
from .chunked import ChunkedArray


def one_from_each_range(cells: int, count: int, random: "np.random.Generator") -> Values:
    """One random cell from each of `count` equal ranges. NumPy's draw without replacement may list every cell."""
    edges = np.linspace(0, cells, count + 1).astype(np.int64)
    return random.integers(edges[:-1], edges[1:])


def inside(positions: Sequence[Values], box: Box) -> tuple[Values, tuple[Values, ...]]:
    """Which of some cells in row-major order lie in a box without steps, and their positions in it."""
    rows = np.arange(*np.searchsorted(positions[0], [box[0].start, box[0].stop]))
    for at, span in zip(positions[1:], box[1:], strict=True):
        rows = rows[(at[rows] >= span.start) & (at[rows] < span.stop)]
    return rows, tuple([at[rows] - span.start for at, span in zip(positions, box, strict=True)])


def picked_values(array: ChunkedArray, positions: Sequence[Values], run: Run) -> Values:
    """The values of some cells, which are in row-major order."""
    values = np.empty(len(positions[0]))

    def gather(box: Box, lent: Values) -> None:
        rows, places = inside(positions, box)
        values[rows] = lent[places]

    array.scan(run, gather)
    return values
