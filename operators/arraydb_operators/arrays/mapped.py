"""A lazy array whose values are a function of the values of other arrays."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from arraydb_storage import Box, Grid, Page
from arraydb_storage.schema.values import Values

from ..runtime.run import Run
from .chunked import ChunkedArray, Modes


class MappedArray(ChunkedArray):
    """`function` takes each source's values in a box and returns new values. The first source sets the chunks."""

    def __init__(self, function: Callable[..., Values], dtype: np.dtype[Any], *sources: ChunkedArray) -> None:
        self._function, self._sources, self.shape, self.dtype = function, sources, sources[0].shape, dtype

    @contextmanager
    def lend(self, box: Box, run: Run) -> Iterator[Values]:
        def compute(lent: list[Values]) -> Values:
            if len(lent) == len(self._sources):
                return self._function(*lent)
            with self._sources[len(lent)].lend(box, run) as values:
                return compute([*lent, values])

        yield compute([])

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        return self._sources[0].grid(run, summed).refine(max(1, run.chunk_cells // (1 + len(self._sources))))

    def footprint(self, cells: int, run: Run) -> int:
        return sum(each.footprint(cells, run) for each in self._sources) + cells * (self.dtype.itemsize + 2)

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        return (page for each in self._sources for page in each.pages(box, run))
